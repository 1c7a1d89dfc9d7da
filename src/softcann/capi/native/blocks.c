/* The table of blocks. A freed block keeps its addresses for a while, so that a stale pointer is recognised, and
 * does not lead into whatever was allocated next. */
#include <search.h>
#include <sys/mman.h>

#include "journal.h"
#include "memory.h"

enum {
    BLOCK_ALIGNMENT = 128,  /* CANN documents 64, but llama.cpp's allocator aborts with less than 128 */
    MARGIN_BYTES = 64,      /* spare after each block, so that a pointer just past its end is recognised */
    DEVICE_UNIT_BYTES = 32, /* CANN rounds a device block up to this */
    PAGED_BYTES = 32 << 10, /* a block this large has pages of its own */
    REMEMBERED_BLOCKS = 1024,
};
#define LARGEST_BLOCK ((size_t)1 << 47) /* a whole address space; larger sizes are cut to it, and then fail */

const char *const allocator_names[ALLOCATORS] = {"aclrtMalloc", "aclrtMallocHost", "aclrtReserveMemAddress"};

static void *block_tree; /* live and remembered blocks, by address */
static Block *oldest_freed, *newest_freed;
static size_t freed_count, freed_bytes;
static struct {
    size_t count, bytes;
} live_totals[ALLOCATORS + 1]; /* by allocator; the last is for all blocks that have pages of their own */

/* Orders blocks by address. Overlapping ones compare equal, which is how a search finds a range's block. */
static int compare_blocks(const void *first, const void *second) {
    const Block *left = first, *right = second;
    if (left->start >= right->start + right->size + MARGIN_BYTES) return 1;
    return left->start + left->size + MARGIN_BYTES <= right->start ? -1 : 0;
}

static Block *block_overlapping(uintptr_t start, size_t size) {
    Block probe;
    probe.start = start, probe.size = size - MARGIN_BYTES; /* cancels the margin, even if this wraps round */
    Block **found = tfind(&probe, &block_tree, compare_blocks);
    return found ? *found : NULL;
}

Block *block_at(uintptr_t address) { return block_overlapping(address, 1); }

/* ---- A block's storage ---- */

static bool has_pages(const Block *block) { return block->size >= PAGED_BYTES; }

static size_t storage_bytes(const Block *block) {
    return ROUNDED_UP(block->size + MARGIN_BYTES, has_pages(block) ? (size_t)sysconf(_SC_PAGESIZE) : BLOCK_ALIGNMENT);
}

static void release_storage(Block *block) {
    size_t size = storage_bytes(block);
    if (block->start && block->start != (uintptr_t)block->bytes) munmap((void *)block->start, size);
    if (!has_pages(block)) free(block->bytes);
    else if (block->bytes) munmap(block->bytes, size);
    block->bytes = NULL;
}

static bool acquire_storage(Block *block) {
    size_t size = storage_bytes(block), alignment = block->size >= GRANULE_BYTES ? GRANULE_BYTES : 0;
    block->bytes = has_pages(block) ? reserve_pages(size, alignment) : aligned_alloc(BLOCK_ALIGNMENT, size);
    bool is_hidden = settings.is_strict && block->allocator != PINNED_MEMORY;
    block->start = (uintptr_t)(is_hidden ? reserve_pages(size, alignment) : block->bytes);
    bool is_whole = block->bytes && block->start;
    if (is_whole && !has_pages(block)) memset(block->bytes, UNWRITTEN_BYTE, size);
    else if (is_whole && block->allocator != RESERVED_ADDRESSES) is_whole = commit_lazily(block->bytes, size);
    if (!is_whole) release_storage(block);
    return is_whole;
}

/* Releases a freed block's contents once no work uses them, and its addresses once it is forgotten. */
static void shrink_freed(Block *block) {
    if (!block->is_freed || block->users) return;
    drop_logs(block);
    if (block->is_forgotten) release_storage(block);
    else if (has_pages(block)) discard_pages(block->bytes, storage_bytes(block));
}

Block *hold_block(Block *block) {
    if (block) block->references++;
    return block;
}

void release_block(Block *block) {
    if (block && !--block->references) free(block);
}

static void forget_oldest(void) {
    Block *block = oldest_freed;
    oldest_freed = block->next_freed;
    freed_count--, freed_bytes -= block->size;
    tdelete(block, &block_tree, compare_blocks);
    block->is_forgotten = true;
    shrink_freed(block);
    release_block(block);
}

/* ---- Allocating and freeing ---- */

static void add_to_totals(const Block *block, int sign) {
    live_totals[block->allocator].count += sign, live_totals[block->allocator].bytes += sign * block->size;
    if (block->allocator == RESERVED_ADDRESSES || !has_pages(block)) return;
    live_totals[ALLOCATORS].count += sign, live_totals[ALLOCATORS].bytes += sign * block->size;
}

void count_blocks(Allocator allocator, size_t *count, size_t *bytes) {
    *count = live_totals[allocator].count, *bytes = live_totals[allocator].bytes;
}

int refuse_allocation(size_t size) {
    int status = refuse(ACL_ERROR_RT_MEMORY_ALLOCATION,
                        "%zu bytes are not available: %zu of the device's %zu are in use. Free some, or ask for less.",
                        size, used_device_bytes(), (size_t)settings.device_bytes);
    count_finding(finding_for("memory", "", current_message(), ""));
    return status;
}

int allocate_block(size_t size, Allocator allocator, Block **result) {
    if (!size)
        return refuse(ACL_ERROR_INVALID_PARAM, "size is 0. Allocate only when there is at least one byte to hold.");
    size_t unit = allocator == DEVICE_MEMORY ? DEVICE_UNIT_BYTES : allocator == PINNED_MEMORY ? 1 : GRANULE_BYTES;
    size_t rounded = size < LARGEST_BLOCK ? ROUNDED_UP(size, unit) : LARGEST_BLOCK;
    if (allocator == DEVICE_MEMORY && !claim_device_bytes(rounded)) return refuse_allocation(size);
    Block *block = NEW(Block, .size = rounded, .allocator = allocator, .references = 1);
    bool fits = allocator != PINNED_MEMORY || live_totals[allocator].bytes + rounded <= (size_t)settings.host_bytes;
    while (fits && !acquire_storage(block)) { /* try once more, with the addresses that freed blocks kept */
        fits = oldest_freed != NULL;
        while (oldest_freed) forget_oldest();
    }
    if (!fits || !tsearch(block, &block_tree, compare_blocks)) {
        release_storage(block);
        free(block);
        if (allocator == DEVICE_MEMORY) return_device_bytes(rounded);
        return refuse(ACL_ERROR_RT_MEMORY_ALLOCATION,
                      "%zu bytes are not available from the host. Free some, or ask for less.", size);
    }
    add_to_totals(block, 1);
    *result = block;
    return ACL_SUCCESS;
}

#define BLOCK_FORMAT "the %zu-byte %s block at %#zx"
#define BLOCK_FIELDS(block) (block)->size, allocator_names[(block)->allocator], (block)->start

int find_block_to_free(const void *pointer, Allocator allocator, Block **result) {
    const char *name = allocator_names[allocator];
    const int code = ACL_ERROR_RT_PARAM_INVALID;
    if (!pointer) return refuse(ACL_ERROR_INVALID_PARAM, "The pointer is null. Pass one from %s.", name);
    Block *block = *result = block_at((uintptr_t)pointer);
    if (!block) return refuse(code, "%p is not a live block. Pass a pointer from %s, once.", pointer, name);
    if (block->is_freed)
        return refuse(code, BLOCK_FORMAT " was already freed. Free each block once.", BLOCK_FIELDS(block));
    if (block->start == (uintptr_t)pointer && block->allocator == allocator) return ACL_SUCCESS;
    return refuse(code, "%p lies in " BLOCK_FORMAT ". Pass the very pointer that %s gave.", pointer,
                  BLOCK_FIELDS(block), name);
}

void free_block(Block *block) {
    block->is_freed = true;
    add_to_totals(block, -1);
    if (block->allocator == DEVICE_MEMORY) return_device_bytes(block->size);
    shrink_freed(block);
    *(oldest_freed ? &newest_freed->next_freed : &oldest_freed) = block;
    newest_freed = block;
    freed_count++, freed_bytes += block->size;
    size_t remembered_bytes = settings.host_bytes + settings.device_bytes;
    while (freed_count > REMEMBERED_BLOCKS || freed_bytes > remembered_bytes) forget_oldest();
}

/* ---- Checking an access ---- */

static int check_granules(const char *name, const Block *block, size_t low, size_t high) {
    for (size_t granule = low / GRANULE_BYTES; granule * GRANULE_BYTES < high; granule++)
        if (!block->granules[granule])
            return refuse(ACL_ERROR_RT_PARAM_INVALID,
                          "%s spans bytes %zu to %zu of " BLOCK_FORMAT
                          ", which are not all mapped. Call aclrtMapMem first.",
                          name, low, high, BLOCK_FIELDS(block));
    return ACL_SUCCESS;
}

int check_access(const char *name, Block *block, uintptr_t address, int64_t low, int64_t high, Access *access) {
    const int code = ACL_ERROR_RT_PARAM_INVALID;
    uintptr_t start = address + low, end = address + high;
    bool is_range = 0 < start && start < end && end <= INT64_MAX;
    if (!block) block = block_at(address);
    if (!block && is_range) block = block_overlapping(start, end - start);
    *access = (Access){.block = block, .start = start, .end = end};
    if (!block) {
        if (is_range && is_mapped(start, end - start)) return ACL_SUCCESS;
        return refuse(
            code,
            "%s spans %#zx to %#zx, which is not all memory of this process. Pass a live pointer from aclrtMalloc.",
            name, start, end);
    }
    if (block->is_freed)
        return refuse(code, "%s lies in " BLOCK_FORMAT ", which was freed. Free memory after its last use.", name,
                      BLOCK_FIELDS(block));
    if (!is_range || start < block->start || end > block->start + block->size)
        return refuse(code,
                      "%s spans bytes %td to %td of " BLOCK_FORMAT ". Allocate more, or correct the sizes and offsets.",
                      name, (ptrdiff_t)(start - block->start), (ptrdiff_t)(end - block->start), BLOCK_FIELDS(block));
    return block->granules ? check_granules(name, block, start - block->start, end - block->start) : ACL_SUCCESS;
}

void begin_access(const Access *access) {
    if (access->block) hold_block(access->block)->users++;
}

void end_access(const Access *access) {
    Block *block = access->block;
    if (!block) return;
    block->users--;
    shrink_freed(block);
    release_block(block);
}
