/* Two adjustments to a process that has loaded torch_npu. Each does nothing unless it finds what it expects.
 *
 * Both reach into PyTorch's libc10.so by its C++ symbols, since there is no other way to do either.
 */
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include "python.h"

static int match_torch_npu(struct dl_phdr_info *library, size_t size, void *result) {
    (void)size;
    if (strcmp(basename(library->dlpi_name), "libtorch_npu.so") != 0) return 0;
    *(struct dl_phdr_info *)result = *library;
    return 1;
}

static bool find_torch_npu(struct dl_phdr_info *result) { return dl_iterate_phdr(match_torch_npu, result); }

static void *c10_symbol(const char *name) {
    void *c10 = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
    return c10 ? dlsym(c10, name) : NULL;
}

/* ---- Loading into PyTorch's CUDA build ----
 *
 * Each allocator registers the names of its options in one set, and a duplicate aborts the process. CUDA's and
 * torch_npu's have two names in common. So CUDA's are renamed before torch_npu's static constructors run. */

/* c10::CachingAllocator::AcceleratorAllocatorConfig::getMutableKeys() */
#define OPTION_NAMES_SYMBOL "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig14getMutableKeysB5cxx11Ev"

/* The leading fields of libstdc++'s std::unordered_set<std::string>, whose ABI the symbol's "cxx11" tag fixes.
 * A node caches its string's hash, so the set stays consistent when the text changes. */
typedef struct {
    void *buckets;
    size_t bucket_count;
    struct StringNode {
        struct StringNode *next;
        char *text;
    } *first;
} StringSet;

/* `softcann.attach` calls this itself, because it loads this library before PyTorch. */
ACL_FUNC_VISIBILITY void softcann_rename_cuda_options(void) {
    static const char *const shared_names[] = {"per_process_memory_fraction", "pinned_reserve_segment_size_mb"};
    static bool is_done; /* a second pass would rename torch_npu's */
    StringSet *(*option_names)(void) = c10_symbol(OPTION_NAMES_SYMBOL);
    if (is_done || !option_names || !dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD)) return;
    is_done = true;
    for (struct StringNode *node = option_names()->first; node; node = node->next)
        for (size_t index = 0; index < LENGTH_OF(shared_names); index++)
            if (!strcmp(node->text, shared_names[index])) node->text[0] = '-';
}

/* libtorch_npu.so depends on this library, so this constructor runs before its own. */
__attribute__((constructor)) static void prepare_for_torch_npu(void) {
    struct dl_phdr_info library;
    if (find_torch_npu(&library)) softcann_rename_cuda_options();
}

/* ---- Seeing which operators it misses ----
 *
 * When torch_npu needs an operator that is not exported, it throws without calling this library, and the program
 * may catch that. So its calls of PyTorch's function for failed checks are routed through here. */

/* c10::detail::torchCheckFail(const char *, const char *, uint32_t, const std::string &) */
#define CHECK_FAILURE_SYMBOL \
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

/* A std::string starts with the pointer to its text. */
static void (*throw_check_failure)(const char *function, const char *file, uint32_t line, const char *const *message);

static void record_missing_operator(const char *message) {
    ENTER("torch_npu", false, );
    call_python("record_missing_operator", NULL, message, strlen(message), NULL);
}

static void inspect_check_failure(const char *function, const char *file, uint32_t line, const char *const *message) {
    if (strstr(*message, "GetWorkspaceSize not ")) record_missing_operator(*message);
    throw_check_failure(function, file, line, message);
}

static void write_read_only_word(void **word, void *value) {
    const size_t page_bytes = sysconf(_SC_PAGESIZE);
    void *page = (void *)((uintptr_t)word - (uintptr_t)word % page_bytes);
    if (mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
    *word = value;
    mprotect(page, page_bytes, PROT_READ);
}

/* torch_npu binds its imports as it loads, so their addresses lie in its RELRO (relocated, then read-only) segment. */
void watch_for_missing_operators(void) {
    const size_t page_bytes = sysconf(_SC_PAGESIZE);
    struct dl_phdr_info library;
    if (!find_torch_npu(&library) || !(throw_check_failure = c10_symbol(CHECK_FAILURE_SYMBOL))) return;
    for (const ElfW(Phdr) *segment = library.dlpi_phdr; segment < library.dlpi_phdr + library.dlpi_phnum; segment++) {
        if (segment->p_type != PT_GNU_RELRO) continue;
        uintptr_t start = library.dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
        end -= end % page_bytes; /* the loader leaves a partial last page writable */
        for (void **word = (void **)ROUNDED_UP(start, sizeof *word); word < (void **)end; word++)
            if (*word == (void *)throw_check_failure) write_read_only_word(word, inspect_check_failure);
    }
}
