/* Blocks, which are the program's allocations, and checks that a range of bytes is safe to touch. */
#pragma once

#include "calls.h"

typedef enum { DEVICE_MEMORY, PINNED_MEMORY, RESERVED_ADDRESSES, ALLOCATORS } Allocator;
extern const char *const allocator_names[ALLOCATORS];

enum { GRANULE_BYTES = 2 << 20 }; /* the unit in which reserved addresses are mapped */

typedef struct Block {
    uintptr_t start; /* as the program sees it */
    size_t size;
    /* Where the contents are. Under --strict that is not `start`, whose pages fault when the host touches them. */
    char *bytes;
    Allocator allocator;
    bool is_freed;
    bool is_forgotten; /* freed so long ago that it has left the table of blocks */
    size_t references; /* from the table of blocks, from tensors and from work */
    size_t users;      /* unfinished work, which keeps the contents even if the block is freed */
    struct Block *next_freed;
    struct AccessLog *logs;    /* accesses that the program has not waited for */
    struct Mapping **granules; /* of reserved addresses: what each is mapped to */
} Block;

/* The bytes that a strided view touches: a run of `run_bytes` at each index, from 0 to `last`, along each axis.
 * The left half of a 3 x 4 matrix of bytes is {run_bytes = 2, axes = {{last = 2, stride_bytes = 4}}}:
 *
 *     XX..XX..XX
 */
enum { FOOTPRINT_AXES = 4 };
typedef struct {
    int64_t run_bytes; /* 0 means all of the view's range */
    struct {
        int64_t last, stride_bytes;
    } axes[FOOTPRINT_AXES];
} Footprint;

/* One range that a piece of work reads or writes. */
typedef struct {
    Block *block; /* NULL for the program's own memory */
    uintptr_t start, end;
    const Footprint *footprint; /* NULL for every byte */
    bool is_write;
} Access;

int allocate_block(size_t size, Allocator allocator, Block **result);
int find_block_to_free(const void *pointer, Allocator allocator, Block **result);
void free_block(Block *block);
int refuse_allocation(size_t size);
void count_blocks(Allocator allocator, size_t *count, size_t *bytes);

Block *block_at(uintptr_t address); /* live or lately freed, or NULL */
Block *hold_block(Block *block);
void release_block(Block *block);

/* Checks the bytes from `address + low` up to `address + high`, and describes them. `block` is the one that
 * held the address when the program gave it, if that is known. */
int check_access(const char *name, Block *block, uintptr_t address, int64_t low, int64_t high, Access *access);

/* These bracket work on a block, and keep its contents meanwhile. */
void begin_access(const Access *access);
void end_access(const Access *access);

static inline bool is_on_device(const Access *access) {
    return access->block && access->block->allocator != PINNED_MEMORY;
}

/* Where the contents of an address are, which under --strict is not the address itself. */
static inline char *real_address(const Access *access, uintptr_t address) {
    const Block *block = access->block;
    return (char *)(block ? address - block->start + (uintptr_t)block->bytes : address);
}

/* ---- pages.c ---- */

char *reserve_pages(size_t size, size_t alignment); /* inaccessible pages, or NULL */
bool commit_lazily(char *start, size_t size);       /* makes them accessible; they take memory once written */
void discard_pages(char *start, size_t size);       /* makes them inaccessible again */
bool is_mapped(uintptr_t start, size_t size);
enum { UNWRITTEN_BYTE = 0xA5 }; /* what new memory holds; a device does not promise zeros */

/* ---- races.c and overlap.c ---- */

void drop_logs(Block *block);
bool accesses_overlap(const Access *first, const Access *second);
