/* softcann: the values of aclnnStatus. As in CANN, the operators' headers leave these names free. */
#ifndef SOFTCANN_OP_ERRNO_H
#define SOFTCANN_OP_ERRNO_H

@STATUSES@

#endif
