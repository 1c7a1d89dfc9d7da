/* Pages from the system. They take the host's memory only once written, so a chip may be larger than its host. */
#include <sys/mman.h>
#include <sys/stat.h>

#include "memory.h"

enum { PATTERN_BYTES = 2 << 20, HUGE_BLOCK_BYTES = 4 << 20 };
enum { PATTERN_MAPPING_LIMIT = 16384 }; /* a quarter of the mappings that Linux allows a process */
#define LAZY (MAP_PRIVATE | MAP_NORESERVE)

char *reserve_pages(size_t size, size_t alignment) {
    char *wide = mmap(NULL, size + alignment, PROT_NONE, LAZY | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    if (!alignment) return wide;
    char *start = (char *)ROUNDED_UP((uintptr_t)wide, alignment);
    if (start > wide) munmap(wide, start - wide);
    munmap(start + size, wide + alignment - start);
    return start;
}

void discard_pages(char *start, size_t size) { mmap(start, size, PROT_NONE, LAZY | MAP_ANONYMOUS | MAP_FIXED, -1, 0); }

/* A file full of UNWRITTEN_BYTE, or -1. A private mapping of it shows the pattern, and costs nothing until written. */
static int pattern_file(void) {
    static int file = -1;
    static struct stat made;
    struct stat now; /* the program may have closed it, as daemons do */
    if (fstat(file, &now) == 0 && now.st_ino == made.st_ino && now.st_dev == made.st_dev) return file;
    char *pattern = memset(checked_malloc(PATTERN_BYTES), UNWRITTEN_BYTE, PATTERN_BYTES);
    file = memfd_create("softcann-unwritten", MFD_CLOEXEC);
    if (file >= 0 && (write(file, pattern, PATTERN_BYTES) != PATTERN_BYTES || fstat(file, &made) != 0)) {
        close(file);
        file = -1;
    }
    free(pattern);
    return file;
}

/* Huge pages make kernels faster, but can only start as zeros. So a large block has the pattern at its front
 * alone, except under --strict. */
bool commit_lazily(char *start, size_t size) {
    const int access = PROT_READ | PROT_WRITE;
    if (mprotect(start, size, access) != 0) return false;
    bool is_huge = size >= HUGE_BLOCK_BYTES;
    if (is_huge) madvise(start, size, MADV_HUGEPAGE);
    size_t patterned = is_huge && !settings.is_strict ? PATTERN_BYTES : size;
    size_t live_blocks, live_bytes;
    count_blocks(ALLOCATORS, &live_blocks, &live_bytes);
    /* An estimate of how many mappings the blocks have already. */
    size_t mappings = 2 * live_blocks + (settings.is_strict ? live_bytes / PATTERN_BYTES : 0);
    int file = pattern_file();
    for (size_t done = 0; file >= 0 && done < patterned && mappings++ < PATTERN_MAPPING_LIMIT; done += PATTERN_BYTES) {
        size_t length = patterned - done < PATTERN_BYTES ? patterned - done : PATTERN_BYTES;
        if (mmap(start + done, length, access, LAZY | MAP_FIXED, file, 0) == MAP_FAILED) return false;
    }
    return true;
}

bool is_mapped(uintptr_t start, size_t size) {
    unsigned char residence[1024];
    const size_t page_bytes = sysconf(_SC_PAGESIZE), step = sizeof residence * page_bytes;
    for (uintptr_t at = start - start % page_bytes, end = start + size; at < end; at += step)
        if (mincore((void *)at, end - at < step ? end - at : step, residence) != 0) return false;
    return true;
}
