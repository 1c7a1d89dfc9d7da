/* aclTensor. As in CANN, creation accepts almost any description, and it is the operator that refuses a bad one. */
#include "descriptors.h"

typedef struct {
    const int64_t *values;
    size_t count;
} Dims;

typedef struct {
    Dims shape, storage;
    const int64_t *strides; /* NULL for row-major */
    int64_t dtype, format, offset;
} Description;

static Description description_of(const Tensor *tensor) {
    const int64_t *words = tensor->words, *dims = words + FIRST_DIM_WORD;
    size_t rank = words[RANK_WORD];
    return (Description){
        .shape = {dims, rank},
        .strides = dims + rank,
        .storage = {dims + 2 * rank + 1, dims[2 * rank]},
        .dtype = words[DTYPE_WORD],
        .format = words[FORMAT_WORD],
        .offset = words[tensor->word_count - 1],
    };
}

/* Sets `offset_bytes`, `is_malformed` and the placement word: the offset's bits within a byte, and whether the view
 * reaches outside its storage. */
static void place_tensor(Tensor *tensor) {
    const Description view = description_of(tensor);
    const int64_t bits = dtype_bits(view.dtype);
    int64_t low = view.offset, high = view.offset; /* the first and last elements that the view reaches */
    int64_t stored = 1, offset_bits, span, low_bits, high_bits;
    bool is_empty = false, is_negative = false;
    bool overflows = __builtin_mul_overflow(view.offset, bits, &offset_bits);
    for (size_t axis = 0; axis < view.shape.count; axis++) {
        int64_t length = view.shape.values[axis];
        is_empty |= length <= 0;
        if (length <= 1) continue;
        overflows |= __builtin_mul_overflow(length - 1, view.strides[axis], &span);
        int64_t *end = span < 0 ? &low : &high;
        overflows |= __builtin_add_overflow(*end, span, end);
    }
    for (size_t axis = 0; axis < view.storage.count; axis++) {
        is_negative |= view.storage.values[axis] < 0;
        if (__builtin_mul_overflow(stored, view.storage.values[axis], &stored)) stored = INT64_MAX;
    }
    overflows |= __builtin_mul_overflow(low, bits, &low_bits);
    overflows |= __builtin_mul_overflow(high, bits, &high_bits);
    bool is_outside = !is_empty && (low < 0 || high >= stored);
    tensor->is_malformed =
        overflows || low_bits < -MAXIMUM_BITS / 2 || high_bits > MAXIMUM_BITS / 2 || (is_negative && !is_empty);
    tensor->offset_bytes = offset_bits >> 3; /* rounds down, where division would round towards zero */
    tensor->words[PLACEMENT_WORD] = (offset_bits & BIT_OFFSET_MASK) | (is_outside ? OUTSIDE_STORAGE_FLAG : 0);
}

static Tensor *new_tensor(const Description *view) {
    static uint64_t versions;
    size_t rank = view->shape.count, view_words = FIRST_DIM_WORD + 2 * rank;
    size_t word_count = view_words + 1 + view->storage.count + 1;
    Tensor *tensor = checked_malloc(sizeof *tensor + word_count * sizeof(int64_t));
    int64_t format = is_known_format(view->format) ? view->format : ACL_FORMAT_UNDEFINED;
    *tensor = (Tensor){
        .version = ++versions,
        .key_length = is_private_format(format) ? word_count - 1 : view_words,
        .word_count = word_count,
    };
    int64_t *words = tensor->words, *dims = words + FIRST_DIM_WORD;
    words[RANK_WORD] = rank, words[DTYPE_WORD] = view->dtype, words[FORMAT_WORD] = format;
    uint64_t dense = 1; /* the row-major stride */
    for (size_t axis = rank; axis--;) {
        dims[axis] = view->shape.values[axis];
        dims[rank + axis] = view->strides ? view->strides[axis] : (int64_t)dense;
        if (dims[axis] > 1) dense *= dims[axis];
    }
    words[view_words] = view->storage.count;
    for (size_t axis = 0; axis < view->storage.count; axis++) words[view_words + 1 + axis] = view->storage.values[axis];
    words[word_count - 1] = view->offset;
    place_tensor(tensor);
    return tensor;
}

/* Replaces the tensor behind a handle. Its version changes only if its description does. */
static Tensor *redescribe(const void *handle, Tensor *old, const Description *view) {
    Tensor *tensor = new_tensor(view);
    tensor->address = old->address, tensor->block = old->block;
    if (tensor->word_count == old->word_count && !memcmp(tensor->words, old->words, old->word_count * sizeof(int64_t)))
        tensor->version = old->version;
    replace_object(handle, tensor);
    free(old);
    return tensor;
}

void point_tensor_at(Tensor *tensor, void *address) {
    release_block(tensor->block);
    tensor->address = (uintptr_t)address;
    tensor->block = hold_block(block_at(tensor->address));
}

void set_true_shape(const void *handle, const int64_t *dims, size_t rank) {
    Tensor *tensor = object_of(handle, TENSOR);
    if (!tensor) return;
    uint64_t version = tensor->version; /* a repeatable executor may run again */
    Description view = description_of(tensor);
    view.shape = (Dims){dims, rank}, view.strides = NULL;
    redescribe(handle, tensor, &view)->version = version;
}

static int check_dims(const char *name, Dims dims) {
    const int code = ACLNN_ERR_PARAM_INVALID;
    if (dims.count > MAXIMUM_RANK)
        return refuse(code, "%sNum is %zu; the limit is %d. Pass the number of dims.", name, dims.count, MAXIMUM_RANK);
    if (dims.count && !dims.values)
        return refuse(code, "%s is null, but %sNum is %zu. Pass an array of that length.", name, name, dims.count);
    return OK;
}

aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum, aclDataType dataType, const int64_t *stride,
                           int64_t offset, aclFormat format, const int64_t *storageDims, uint64_t storageDimsNum,
                           void *tensorData) {
    CREATING_CALL;
    Description view = {{viewDims, viewDimsNum}, {storageDims, storageDimsNum}, stride, dataType, format, offset};
    if (check_dims("viewDims", view.shape) || check_dims("storageDims", view.storage)) return NULL;
    Tensor *tensor = new_tensor(&view);
    point_tensor_at(tensor, tensorData);
    return new_handle(TENSOR, tensor);
}

aclnnStatus aclInitTensor(aclTensor *tensor, const int64_t *viewDims, uint64_t viewDimsNum, aclDataType dataType,
                          const int64_t *stride, int64_t offset, aclFormat format, const int64_t *storageDims,
                          uint64_t storageDimsNum, void *tensorData) {
    ACLNN_CALL;
    LOOK_UP(Tensor, found, TENSOR, tensor);
    Description view = description_of(found);
    if (viewDims && viewDimsNum) view.shape = (Dims){viewDims, viewDimsNum};
    if (storageDims && storageDimsNum) view.storage = (Dims){storageDims, storageDimsNum};
    TRY(check_dims("viewDims", view.shape));
    TRY(check_dims("storageDims", view.storage));
    if (!stride || viewDimsNum == view.shape.count) view.strides = stride;
    view.dtype = dataType, view.format = format, view.offset = offset;
    found = redescribe(tensor, found, &view);
    if (tensorData) point_tensor_at(found, tensorData);
    return OK;
}

bool destroy_tensor(const void *handle) {
    Tensor *tensor = object_of(handle, TENSOR);
    if (!tensor) return false;
    drop_handle(handle);
    release_block(tensor->block);
    free(tensor);
    return true;
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor) {
    ACLNN_CALL;
    return !tensor || destroy_tensor(tensor) ? OK : refuse_handle(tensor, TENSOR, "tensor");
}

/* C++'s operator new[], if the program has one. */
extern void *operator_new_array(size_t size) __asm__("_Znam") __attribute__((weak));

/* The program's operator new[] may call the library, so it runs without the lock. */
static int copy_dims_for_caller(const int64_t *dims, size_t length, int64_t **values, uint64_t *count) {
    int64_t copy[MAXIMUM_RANK];
    size_t size = length * sizeof *copy;
    memcpy(copy, dims, size);
    unlock_runtime();
    *values = memcpy(operator_new_array ? operator_new_array(size) : checked_malloc(size), copy, size);
    *count = length;
    lock_runtime();
    return OK;
}

#define DIMS_GETTER(name, dims, length)                                            \
    aclnnStatus name(const aclTensor *tensor, int64_t **values, uint64_t *count) { \
        ACLNN_CALL;                                                                \
        NEEDS(values);                                                             \
        NEEDS(count);                                                              \
        LOOK_UP(Tensor, found, TENSOR, tensor);                                    \
        const Description view = description_of(found);                            \
        return copy_dims_for_caller(dims, length, values, count);                  \
    }
DIMS_GETTER(aclGetViewShape, view.shape.values, view.shape.count)
DIMS_GETTER(aclGetViewStrides, view.strides, view.shape.count)
DIMS_GETTER(aclGetStorageShape, view.storage.values, view.storage.count)

#define GETTER(name, Type, result, value)                     \
    aclnnStatus name(const aclTensor *tensor, Type *result) { \
        ACLNN_CALL;                                           \
        NEEDS(result);                                        \
        LOOK_UP(Tensor, found, TENSOR, tensor);               \
        *result = value;                                      \
        return OK;                                            \
    }
GETTER(aclGetViewOffset, int64_t, offset, description_of(found).offset)
GETTER(aclGetFormat, aclFormat, format, found->words[FORMAT_WORD])
GETTER(aclGetRawTensorAddr, void *, addr, (void *)found->address)
GETTER(aclGetDataType, aclDataType, dataType, is_enumerated(found->words[DTYPE_WORD]) ? found->words[DTYPE_WORD] : -1)

aclnnStatus aclSetRawTensorAddr(aclTensor *tensor, void *addr) {
    ACLNN_CALL;
    LOOK_UP(Tensor, found, TENSOR, tensor);
    point_tensor_at(found, addr);
    return OK;
}
