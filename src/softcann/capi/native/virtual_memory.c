/* Virtual memory: addresses that are reserved first, and mapped to physical memory as a pool grows. */
#include <sys/mman.h>

#include "handles.h"
#include "journal.h"
#include "streams.h"

/* What aclrtMallocPhysical makes. Its pages are shared, so they outlast a mapping and may be mapped twice. */
typedef struct {
    char *bytes;
    size_t size;
    size_t references; /* from its handle and its mappings */
} PhysicalMemory;

typedef struct Mapping {
    PhysicalMemory *physical;
    size_t first_granule, granule_count;
} Mapping;

static int check_properties(const aclrtPhysicalMemProp *prop) {
    NEEDS(prop);
    if (prop->handleType != ACL_MEM_HANDLE_TYPE_NONE || prop->allocationType != ACL_MEM_ALLOCATION_TYPE_PINNED)
        return refuse(ACL_ERROR_INVALID_PARAM, "prop's handleType and allocationType are %d and %d; expected 0 and 0.",
                      prop->handleType, prop->allocationType);
    if (prop->location.type != ACL_MEM_LOCATION_TYPE_DEVICE)
        return refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                      "prop's location is not the device. For the host's memory, call aclrtMallocHost.");
    return check_device(prop->location.id);
}

static int check_flags(uint64_t flags, uint64_t largest) {
    if (flags <= largest) return ACL_SUCCESS;
    return refuse(ACL_ERROR_INVALID_PARAM, "flags is %zu. Pass 0.", (size_t)flags);
}

aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp *prop, aclrtMemGranularityOptions option,
                                          size_t *granularity) {
    RUNTIME_CALL;
    NEEDS(granularity);
    TRY(check_properties(prop));
    if ((unsigned)option > ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED)
        return refuse(ACL_ERROR_INVALID_PARAM, "option is %d; expected an aclrtMemGranularityOptions.", option);
    *granularity = GRANULE_BYTES;
    return ACL_SUCCESS;
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle *handle, size_t size, const aclrtPhysicalMemProp *prop, uint64_t flags) {
    RUNTIME_CALL;
    NEEDS(handle);
    TRY(check_properties(prop));
    TRY(check_flags(flags, 0));
    if (!size) return refuse(ACL_ERROR_INVALID_PARAM, "size is 0. Ask for at least one granule.");
    size_t rounded = ROUNDED_UP(size, GRANULE_BYTES);
    if (rounded < size || !claim_device_bytes(rounded)) return refuse_allocation(size);
    char *bytes = mmap(NULL, rounded, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) return return_device_bytes(rounded), refuse_allocation(size);
    *handle = new_handle(PHYSICAL_MEMORY, NEW(PhysicalMemory, bytes, rounded, 1));
    return ACL_SUCCESS;
}

static void release_physical(PhysicalMemory *physical) {
    if (--physical->references) return;
    munmap(physical->bytes, physical->size);
    return_device_bytes(physical->size);
    free(physical);
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
    RUNTIME_CALL;
    LOOK_UP(PhysicalMemory, physical, PHYSICAL_MEMORY, handle);
    drop_handle(handle);
    release_physical(physical);
    return ACL_SUCCESS;
}

aclError aclrtReserveMemAddress(void **virPtr, size_t size, size_t alignment, void *expectPtr, uint64_t flags) {
    RUNTIME_CALL;
    NEEDS(virPtr);
    TRY(check_flags(flags, 1));
    if (expectPtr || (alignment && GRANULE_BYTES % alignment))
        return refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "The library chooses the address. Pass 0 and NULL for "
                                                        "alignment and expectPtr.");
    Block *block;
    TRY(allocate_block(size, RESERVED_ADDRESSES, &block));
    block->granules = calloc(block->size / GRANULE_BYTES, sizeof *block->granules);
    if (!block->granules) return free_block(block), refuse_allocation(size);
    *virPtr = (void *)block->start;
    return ACL_SUCCESS;
}

aclError aclrtReleaseMemAddress(void *virPtr) {
    RUNTIME_CALL;
    Block *block;
    TRY(find_block_to_free(virPtr, RESERVED_ADDRESSES, &block));
    for (size_t granule = 0; granule < block->size / GRANULE_BYTES; granule++)
        if (block->granules[granule])
            return refuse(ACL_ERROR_RT_PARAM_INVALID,
                          "Byte %zu of the range is still mapped. Call aclrtUnmapMem first.", granule * GRANULE_BYTES);
    free(block->granules);
    block->granules = NULL;
    free_block(block);
    return ACL_SUCCESS;
}

static int find_granule(const void *virPtr, Block **result, size_t *granule) {
    NEEDS(virPtr);
    Block *block = *result = block_at((uintptr_t)virPtr);
    size_t offset = block ? (uintptr_t)virPtr - block->start : 0;
    *granule = offset / GRANULE_BYTES;
    if (block && block->granules && offset < block->size && offset % GRANULE_BYTES == 0) return ACL_SUCCESS;
    return refuse(ACL_ERROR_RT_PARAM_INVALID,
                  "virPtr is %p. Pass an address from aclrtReserveMemAddress, plus a multiple of the granularity.",
                  virPtr);
}

aclError aclrtMapMem(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle, uint64_t flags) {
    RUNTIME_CALL;
    Block *block;
    size_t first;
    TRY(find_granule(virPtr, &block, &first));
    LOOK_UP(PhysicalMemory, physical, PHYSICAL_MEMORY, handle);
    TRY(check_flags(flags, 0));
    const int code = ACL_ERROR_RT_PARAM_INVALID;
    if (!size || size > physical->size || offset)
        return refuse(code, "size is %zu and offset %zu; expected 1 to the handle's %zu bytes, and 0.", size, offset,
                      physical->size);
    size_t count = ROUNDED_UP(size, GRANULE_BYTES) / GRANULE_BYTES;
    for (size_t granule = first; granule < first + count; granule++) {
        if (granule * GRANULE_BYTES >= block->size)
            return refuse(code, "The mapping leaves the %zu reserved bytes. Reserve more.", block->size);
        if (block->granules[granule]) return refuse(code, "Part of the range is mapped. Call aclrtUnmapMem first.");
    }
    /* With an old size of 0, mremap maps the same shared pages again. */
    char *target = block->bytes + first * GRANULE_BYTES;
    if (mremap(physical->bytes, 0, count * GRANULE_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED)
        return refuse(ACL_ERROR_RT_MEMORY_ALLOCATION, "The host allows no more mappings. Map fewer, larger pieces.");
    Mapping *mapping = NEW(Mapping, physical, first, count);
    physical->references++;
    while (count--) block->granules[first + count] = mapping;
    return ACL_SUCCESS;
}

aclError aclrtUnmapMem(void *virPtr) {
    RUNTIME_CALL;
    Block *block;
    size_t first;
    TRY(find_granule(virPtr, &block, &first));
    Mapping *mapping = block->granules[first];
    if (!mapping || mapping->first_granule != first)
        return refuse(ACL_ERROR_RT_PARAM_INVALID, "No mapping starts at %p. Pass the pointer that aclrtMapMem got.",
                      virPtr);
    size_t size = mapping->granule_count * GRANULE_BYTES;
    check_free_for_races(block, (uintptr_t)virPtr, size);
    /* Unfinished work must not fault. Its pages then go with the next mapping, or with the range. */
    if (!block->users) discard_pages(block->bytes + first * GRANULE_BYTES, size);
    memset(block->granules + first, 0, mapping->granule_count * sizeof *block->granules);
    release_physical(mapping->physical);
    free(mapping);
    return ACL_SUCCESS;
}
