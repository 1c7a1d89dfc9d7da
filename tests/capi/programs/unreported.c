/* Deferred work that fails. With an argument, the program synchronises and so hears of it. */
#include "expect.h"

#include "aclnnop/aclnn_gather_v2.h"

int main(int argc, char **argv) {
    (void)argv;
    aclrtStream stream;
    aclrtEvent event;
    begin();
    SUCCEEDS(aclrtCreateStream(&stream));
    SUCCEEDS(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    aclTensor *self = row(device(4, &(float){1}), ACL_FLOAT, 1), *out = row(device(4, NULL), ACL_FLOAT, 1);
    aclTensor *index = row(device(4, &(int32_t){5}), ACL_INT32, 1);
    SUCCEEDS(aclrtStreamWaitEvent(stream, event));
    QUEUE(stream, GatherV2, self, 0, index, out);
    SUCCEEDS(aclrtRecordEvent(event, NULL));
    if (argc > 1) FAILS(aclrtSynchronizeStream(stream), 507000, "Earlier work");
    return 0;
}
