/* The functions that allocate and free. */
#include "journal.h"
#include "streams.h"

static int allocate_for_program(void **pointer, size_t size, Allocator allocator) {
    Block *block;
    if (size) TRY(check_context());
    TRY(allocate_block(size, allocator, &block));
    *pointer = (void *)block->start;
    return ACL_SUCCESS;
}

#define DEVICE_ALLOCATOR(name)                                               \
    aclError name(void **devPtr, size_t size, aclrtMemMallocPolicy policy) { \
        RUNTIME_CALL;                                                        \
        NEEDS(devPtr);                                                       \
        (void)policy;                                                        \
        return allocate_for_program(devPtr, size, DEVICE_MEMORY);            \
    }
DEVICE_ALLOCATOR(aclrtMalloc)
DEVICE_ALLOCATOR(aclrtMallocAlign32)

aclError aclrtMallocHost(void **hostPtr, size_t size) {
    RUNTIME_CALL;
    NEEDS(hostPtr);
    return allocate_for_program(hostPtr, size, PINNED_MEMORY);
}

static int free_for_program(void *pointer, Allocator allocator) {
    Block *block;
    TRY(find_block_to_free(pointer, allocator, &block));
    check_free_for_races(block, block->start, block->size);
    free_block(block);
    return ACL_SUCCESS;
}

aclError aclrtFree(void *devPtr) {
    RUNTIME_CALL;
    return free_for_program(devPtr, DEVICE_MEMORY);
}

aclError aclrtFreeHost(void *hostPtr) {
    RUNTIME_CALL;
    return free_for_program(hostPtr, PINNED_MEMORY);
}

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t *freeBytes, size_t *totalBytes) {
    RUNTIME_CALL;
    NEEDS(freeBytes);
    NEEDS(totalBytes);
    if ((unsigned)attr > ACL_MEM_P2P_HUGE1G)
        return refuse(ACL_ERROR_INVALID_PARAM, "attr is %d; expected an aclrtMemAttr, such as ACL_HBM_MEM.", attr);
    TRY(check_context());
    size_t total = settings.device_bytes, used = used_device_bytes();
    *totalBytes = total;
    *freeBytes = used < total ? total - used : 0;
    return ACL_SUCCESS;
}
