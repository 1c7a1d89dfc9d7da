/* aclop, CANN's older way to run an operator: by name, through its graph compiler.
 *
 * torch_npu uses it for private formats, under jit_compile, and for some operators that it cannot find as aclnn.
 * Only Identity between ordinary formats runs, as a copy. No header declares these functions.
 */
#include "handles.h"
#include "python.h"
#include "streams.h"

#define EXPORTED ACL_FUNC_VISIBILITY

typedef struct {
    aclDataType dtype;
    aclFormat format;
    size_t rank;
    int64_t dims[MAXIMUM_RANK];
} TensorDesc;

typedef struct {
    void *data;
    size_t size;
} DataBuffer;

static int set_desc_dims(TensorDesc *desc, int rank, const int64_t *dims) {
    if (rank < 0 || rank > MAXIMUM_RANK || (rank && !dims))
        return refuse(ACL_ERROR_INVALID_PARAM, "numDims is %d. Pass an array of 0 to %d dims.", rank, MAXIMUM_RANK);
    for (desc->rank = 0; desc->rank < (size_t)rank; desc->rank++) desc->dims[desc->rank] = dims[desc->rank];
    return ACL_SUCCESS;
}

EXPORTED void *aclCreateTensorDesc(aclDataType dataType, int numDims, const int64_t *dims, aclFormat format) {
    ENTER(__func__, false, NULL);
    TensorDesc *desc = NEW(TensorDesc, .dtype = dataType, .format = format);
    return set_desc_dims(desc, numDims, dims) ? (free(desc), NULL) : new_handle(TENSOR_DESC, desc);
}

EXPORTED aclError aclSetTensorShape(void *desc, int numDims, const int64_t *dims) {
    RUNTIME_CALL;
    LOOK_UP(TensorDesc, found, TENSOR_DESC, desc);
    return set_desc_dims(found, numDims, dims);
}

EXPORTED aclError aclSetTensorFormat(void *desc, aclFormat format) {
    RUNTIME_CALL;
    LOOK_UP(TensorDesc, found, TENSOR_DESC, desc);
    found->format = format;
    return ACL_SUCCESS;
}

EXPORTED aclError aclGetTensorDescDimV2(const void *desc, size_t index, int64_t *dimSize) {
    RUNTIME_CALL;
    NEEDS(dimSize);
    LOOK_UP(TensorDesc, found, TENSOR_DESC, desc);
    if (index >= found->rank)
        return refuse(ACL_ERROR_INVALID_PARAM, "index is %zu; the rank is %zu.", index, found->rank);
    *dimSize = found->dims[index];
    return ACL_SUCCESS;
}

#define DESC_GETTER(Type, name, field, failure)                 \
    EXPORTED Type name(const void *desc) {                      \
        ENTER(__func__, false, failure);                        \
        const TensorDesc *found = object_of(desc, TENSOR_DESC); \
        return found ? found->field : failure;                  \
    }
DESC_GETTER(aclFormat, aclGetTensorDescFormat, format, ACL_FORMAT_UNDEFINED)
DESC_GETTER(aclDataType, aclGetTensorDescType, dtype, ACL_DT_UNDEFINED)
DESC_GETTER(size_t, aclGetTensorDescNumDims, rank, 0)

EXPORTED void *aclCreateDataBuffer(void *data, size_t size) {
    ENTER(__func__, false, NULL);
    return new_handle(DATA_BUFFER, NEW(DataBuffer, data, size));
}

EXPORTED void *aclopCreateAttr(void) {
    ENTER(__func__, false, NULL);
    return new_handle(OP_ATTRIBUTES, checked_malloc(0)); /* Identity has none, so none are kept */
}

#define DESTROYER(name, type)                    \
    EXPORTED aclError name(const void *handle) { \
        RUNTIME_CALL;                            \
        if (!handle) return ACL_SUCCESS;         \
        LOOK_UP(void, found, type, handle);      \
        drop_handle(handle);                     \
        return free(found), ACL_SUCCESS;         \
    }
DESTROYER(aclDestroyTensorDesc, TENSOR_DESC)
DESTROYER(aclDestroyDataBuffer, DATA_BUFFER)
DESTROYER(aclopDestroyAttr, OP_ATTRIBUTES)

static bool is_plain_copy(const TensorDesc *source, const TensorDesc *target) {
    return !is_private_format(source->format) && !is_private_format(target->format) && source->dtype == target->dtype &&
           source->rank == target->rank && !memcmp(source->dims, target->dims, source->rank * sizeof *source->dims);
}

EXPORTED aclError aclopCompileAndExecute(const char *opType, int numInputs, const void *const inputDesc[],
                                         const void *const inputs[], int numOutputs, const void *const outputDesc[],
                                         void *const outputs[], const void *attr, int engineType, int compileFlag,
                                         const char *opPath, aclrtStream stream) {
    RUNTIME_CALL;
    NEEDS(opType);
    (void)attr, (void)engineType, (void)compileFlag, (void)opPath;
    if (!strcmp(opType, "Identity") && numInputs == 1 && numOutputs == 1 && inputDesc && inputs && outputDesc &&
        outputs) {
        LOOK_UP(TensorDesc, source, TENSOR_DESC, inputDesc[0]);
        LOOK_UP(TensorDesc, target, TENSOR_DESC, outputDesc[0]);
        LOOK_UP(DataBuffer, from, DATA_BUFFER, inputs[0]);
        LOOK_UP(DataBuffer, to, DATA_BUFFER, outputs[0]);
        if (is_plain_copy(source, target) && from->size == to->size)
            return copy_on_stream(to->data, from->data, to->size, stream);
    }
    return call_python("refuse_aclop", NULL, opType, strlen(opType), NULL);
}

/* The form for outputs whose shapes are found at run time. */
EXPORTED extern __typeof__(aclopCompileAndExecute) aclopCompileAndExecuteV2
    __attribute__((alias("aclopCompileAndExecute")));
