/* Descriptors: the tensors, scalars, arrays and lists that a program passes to an operator. */
#pragma once

#include "handles.h"
#include "memory.h"

/* The layout of `Tensor.words`. For example, a transposed 3 x 2 float32 view of six elements is
 *
 *     rank  dtype  format  placement  dims  strides  storage rank  storage dims  offset
 *     2     0      2       0          3 2   1 3      1             6             0
 *     |--------------- the plan's key ------------|
 *
 * The placement word sums up what a plan needs of the storage and the offset, so that a new offset is no new key.
 * In a private format, the key has the storage's shape too. */
enum { RANK_WORD, DTYPE_WORD, FORMAT_WORD, PLACEMENT_WORD, FIRST_DIM_WORD };
enum { BIT_OFFSET_MASK = 7, OUTSIDE_STORAGE_FLAG = 8 }; /* the placement word's fields */

typedef struct {
    uintptr_t address;
    Block *block;         /* the block that held the address when the program gave it */
    uint64_t version;     /* changes with the description */
    int64_t offset_bytes; /* the offset's whole bytes, which phase 2 adds to the address */
    bool is_malformed;    /* its numbers overflow or are negative, so its plan is never cached */
    size_t key_length, word_count;
    int64_t words[];
} Tensor;

typedef struct {
    int64_t dtype;
    char value[16];
} Scalar;

/* Any array or list. An item is an integer, a float64's bits or a member's handle. */
typedef struct {
    size_t length;
    int64_t items[];
} Array;

void point_tensor_at(Tensor *tensor, void *address);
bool destroy_tensor(const void *handle); /* false unless it was live */

/* Sets the shape of an output whose size depends on the data, if the handle is still live. */
void set_true_shape(const void *handle, const int64_t *dims, size_t rank);
