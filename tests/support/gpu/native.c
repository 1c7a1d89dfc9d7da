/* The part of the stand-in that Python cannot be: a library named like NVIDIA's driver, and threads that stop
   at a barrier. */
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

/* cuda-bindings finds every other function of the driver through this one. */
void *(*find_function)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    *function = find_function ? find_function(name) : 0;
    if (!strcmp(name, "cuGetProcAddress")) *function = cuGetProcAddress_v2;
    if (status) *status = !*function;
    return 0;
}

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };

static void (*kernel)(uint64_t *);
static uint64_t *arguments;
static unsigned thread, block, finished;
static ucontext_t scheduler, contexts[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];

unsigned thread_number(void) { return thread; }
unsigned block_number(void) { return block; }
void barrier(void) { swapcontext(&contexts[thread], &scheduler); }

static void start(void) {
    kernel(arguments);
    finished++;
}

/* Each thread runs alone to its next barrier, in an order that alternates from block to block. Returns 1 if
   some of a block's threads end while others wait. */
int run_grid(void (*entry)(uint64_t *), uint64_t *words, unsigned blocks, unsigned threads, int has_barriers) {
    kernel = entry, arguments = words;
    for (block = 0; block < blocks; block++) {
        for (unsigned each = 0; has_barriers && each < threads; each++) {
            getcontext(&contexts[each]);
            contexts[each].uc_stack = (stack_t){.ss_sp = stacks[each], .ss_size = STACK_BYTES};
            contexts[each].uc_link = &scheduler;
            makecontext(&contexts[each], start, 0);
        }
        for (finished = 0; !finished;)
            for (unsigned turn = 0; turn < threads; turn++) {
                thread = block % 2 ? turn : threads - 1 - turn;
                if (has_barriers) swapcontext(&scheduler, &contexts[thread]);
                else start();
            }
        if (finished != threads) return 1;
    }
    return 0;
}
