/* softcann: the mark on each operator's functions. */
#ifndef SOFTCANN_ACLNN_UTIL_H
#define SOFTCANN_ACLNN_UTIL_H

#define ACLNN_API __attribute__((visibility("default")))

#endif
