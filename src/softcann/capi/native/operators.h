/* The two phases of every operator. Python checks and plans a call once; C caches that plan, and replays it.
 *
 * For example, aclnnAddsGetWorkspaceSize(self, other, alpha, out, ...) and then aclnnAdds(workspace, ...) use
 *
 *     key      chip, operator, self's layout, other's dtype, alpha's dtype, out's layout
 *     frame    the addresses of self's data, other's value, alpha's value, out's data and the workspace
 *
 * Phase 1 looks the plan up by its key (arguments.c, plans.c), which holds no value and no address. Phase 2 fills
 * in the frame, and runs the plan's table of kernel launches on it (executors.c).
 */
#pragma once

#include "descriptors.h"
#include "journal.h"
#include "streams.h"

/* The kinds of parameter. ../planning.py has the same letters. */
typedef enum {
    TENSOR_KIND = 't',
    TENSORS_KIND = 'T',
    SCALAR_KIND = 's',
    SCALARS_KIND = 'S',
    INTEGERS_KIND = 'I',
    FLOATS_KIND = 'F',
    BOOLEANS_KIND = 'B',
    TEXT_KIND = 'x',
    STRUCTURAL_KIND = 'a', /* a number that is passed by value, and is part of the key */
    NUMBER_KIND = 'n',     /* the same, but passed in the frame */
} ParameterKind;

typedef struct {
    const char *name;  /* of phase 2's function */
    const char *kinds; /* a letter for each parameter */
    const char *const *parameter_names;
    int64_t number; /* its index in Python's NUMBERED_OPERATORS */
    Finding *calls;
} Operator;

typedef union {
    const void *pointer;
    int64_t integer;
    double real;
} Argument;

/* What the generated functions call. */
aclnnStatus first_phase(const char *function, Operator *operator, const Argument * arguments, uint64_t *workspaceSize,
                        aclOpExecutor **executor);
aclnnStatus second_phase(const char *function, void *workspace, uint64_t workspaceSize, aclOpExecutor *executor,
                         aclrtStream stream);

/* ---- arguments.c ---- */

enum { NULL_WORD = -1 };

/* A growable array of words. */
typedef struct {
    int64_t *values;
    size_t length, capacity;
} Words;

void append_words(Words *words, const int64_t *values, size_t count);

/* An argument that has a slot in the frame: a tensor's handle, or else a copy of a scalar or a number in `cell`. */
typedef struct {
    _Alignas(16) char cell[16];
    const void *tensor;
    uint64_t version;
    const char *name;
} Operand;

/* One call's arguments. The next `read_arguments` overwrites it, so it lasts only while the lock is held. */
typedef struct {
    Words words;
    Operand *operands;
    size_t operand_count, operand_capacity;
    bool is_malformed; /* some tensor is, so the key must not be used */
} CallArguments;

/* With `is_whole`, the words hold each tensor's whole description, for Python. Otherwise they are the key. */
int read_arguments(const Operator *operator, int64_t chip, const Argument *arguments, bool is_whole,
                   CallArguments **result);

/* ---- plans.c ---- */

/* The bytes of an operand that a plan touches, counted from its address in the frame. The range may be empty. */
typedef struct {
    int64_t low, high, is_written;
    Footprint footprint;
} OperandUse;

/* All that C needs to run a plan. Python sends it as words. */
typedef struct {
    int64_t (*run)(const int64_t *table, const int64_t *frame); /* other than 0 means that Python must take over */
    const int64_t *table;                                       /* the launches of phase 2 */
    const int64_t *checks; /* those of phase 1, which check scalars' values; or NULL */
    uint64_t workspace_bytes;
    Finding *slow_steps; /* NULL if there are none */
    OperandUse uses[];
} Replay;

typedef struct Plan {
    struct Plan *next_in_bucket, *next_by_age;
    size_t references;
    bool was_used; /* since `evict_one` last passed over it */
    void *object;  /* Python's plan, which keeps the tables and the code */
    Replay *replay;
    uint64_t hash;
    size_t key_length;
    int64_t key[];
} Plan;

/* The caller owns a reference to the plan that these two return. */
Plan *cached_plan(const Words *key);
Plan *new_plan(const Words *key);

void cache_plan(Plan *plan);
void release_plan(Plan *plan);
void forget_plans(void);

/* ---- process.c ---- */

/* The chip of the calling Python code's `use_chip` block, or else the library's. It may release the lock. */
int current_chip(int64_t *number);
