/* The size of a weight once aclnnTransMatmulWeight has converted it to blocks. */
#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "descriptors.h"
#include "operators.h"

aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *tensorShape, aclDataType dataType,
                                             uint64_t *weightTensorSize) {
    ACLNN_CALL;
    int64_t chip;
    TRY(current_chip(&chip));
    if (strstr(soc_names[chip], "910A") || strstr(soc_names[chip], "610Lite"))
        return refuse(ACLNN_ERR_RUNTIME_ERROR, "%s lacks this function. Leave the weight in ND.", soc_names[chip]);
    if (!tensorShape || !weightTensorSize)
        return refuse(ACLNN_ERR_PARAM_NULLPTR, "tensorShape or weightTensorSize is null. Pass both.");
    LOOK_UP(Array, shape, INT_ARRAY, tensorShape);
    if (shape->length < 2 || shape->length > 6)
        return refuse(ACLNN_ERR_PARAM_INVALID, "tensorShape has %zu dims. Pass 2 to 6.", shape->length);

    /* A block has 16 rows of 32 bytes. CANN counts every dtype but these two as one byte. */
    uint64_t block_columns = dataType == ACL_FLOAT16 || dataType == ACL_BF16 ? 16 : 32, elements = 1;
    for (size_t axis = 0; axis < shape->length; axis++) {
        int64_t length = shape->items[axis];
        uint64_t block = axis + 1 == shape->length ? block_columns : axis + 2 == shape->length ? 16 : 1;
        if (length < 1 || __builtin_mul_overflow(elements, ROUNDED_UP((uint64_t)length, block), &elements))
            return refuse(ACLNN_ERR_PARAM_INVALID, "Dim %zu of tensorShape is %lld. Pass the real weight's shape.",
                          axis, (long long)length);
    }
    *weightTensorSize = elements;
    return OK;
}
