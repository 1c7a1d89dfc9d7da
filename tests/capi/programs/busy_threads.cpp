// Threads that still plan and compile when the process exits. It is a program, and a library for Python.
#include "expect.h"

#include <unistd.h>

#include <atomic>
#include <thread>

#include "aclnnop/aclnn_cast.h"

static std::atomic<int> calls;

// Nearly each call needs a new kernel. Being noexcept, this aborts if its thread is ended inside the library.
extern "C" void cast_for_ever(unsigned seed) noexcept {
    const aclDataType dtypes[] = {ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_INT8, ACL_INT16, ACL_INT32, ACL_INT64, ACL_UINT8};
    SUCCEEDS(aclrtSetDevice(0));
    void *source = device(1 << 16, nullptr), *target = device(1 << 16, nullptr);
    for (;; calls++) {
        int64_t length = 1 + rand_r(&seed) % 8192;
        aclDataType dtype = dtypes[rand_r(&seed) % 8];
        aclTensor *self = row(source, dtypes[rand_r(&seed) % 8], length), *out = row(target, dtype, length);
        uint64_t size;
        aclOpExecutor *executor;
        if (!aclnnCastGetWorkspaceSize(self, dtype, out, &size, &executor)) aclnnCast(nullptr, size, executor, nullptr);
        aclDestroyTensor(self), aclDestroyTensor(out);
    }
}

extern "C" void wait_for_calls(int count) {
    while (calls < count) usleep(100);
}

// Made before the library starts, so destroyed after LLVM's statics. It gives a thread that uses them time to crash.
static struct Linger {
    ~Linger() { usleep(50000); }
} linger;

int main(int, char **argv) {
    begin();
    for (unsigned seed = 1; seed <= 3; seed++) std::thread(cast_for_ever, seed).detach();
    wait_for_calls(3);
    usleep(atoi(argv[1]));
}
