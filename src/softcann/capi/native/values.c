/* Scalars, arrays and lists. */
#include "descriptors.h"

#define NO_MEMBERS HANDLE_TYPES  /* the member type of an array, whose items are not handles */
enum { LENGTH_LIMIT = 1 << 24 }; /* far above any real array, and far below a negative number cast to uint64_t */

aclScalar *aclCreateScalar(void *value, aclDataType dataType) {
    CREATING_CALL;
    bool is_refused = !is_enumerated(dataType) || dataType == ACL_DT_UNDEFINED || dataType == ACL_STRING ||
                      dataType == ACL_INT4 || dataType == ACL_UINT1 || dataType == ACL_COMPLEX32;
    if (!value) return refuse(ACLNN_ERR_PARAM_INVALID, "value is null. Pass the address of one number."), NULL;
    if (is_refused) {
        refuse(ACLNN_ERR_PARAM_INVALID, "A scalar cannot be of dtype %d. Use another, such as ACL_FLOAT.", dataType);
        return NULL;
    }
    Scalar *scalar = NEW(Scalar, .dtype = dataType);
    memcpy(scalar->value, value, ROUNDED_UP(dtype_bits(dataType), 8) / 8);
    return new_handle(SCALAR, scalar);
}

static bool destroy_plain(const void *handle, HandleType type) {
    void *object = object_of(handle, type);
    if (object) drop_handle(handle), free(object);
    return object;
}

aclnnStatus aclDestroyScalar(const aclScalar *scalar) {
    ACLNN_CALL;
    return !scalar || destroy_plain(scalar, SCALAR) ? OK : refuse_handle(scalar, SCALAR, "scalar");
}

static Array *new_array(const void *values, uint64_t size) {
    const int code = ACLNN_ERR_PARAM_INVALID;
    if (size > LENGTH_LIMIT)
        return refuse(code, "size is %zu; the limit is %d. Pass the number of values.", size, LENGTH_LIMIT), NULL;
    if (size && !values)
        return refuse(code, "value is null, but size is %zu. Pass an array of that length.", size), NULL;
    Array *array = checked_malloc(sizeof *array + size * sizeof *array->items);
    array->length = size;
    return array;
}

static bool has_live_members(const Array *list, HandleType member_type) {
    for (size_t index = 0; index < list->length; index++) {
        const void *member = (void *)list->items[index];
        if (!member || object_of(member, member_type)) continue;
        char name[32];
        snprintf(name, sizeof name, "value[%zu]", index);
        return refuse_handle(member, member_type, name), false;
    }
    return true;
}

static int destroy_array(const void *handle, HandleType type, HandleType member_type, const char *name) {
    const Array *array = object_of(handle, type);
    if (!array) return handle ? refuse_handle(handle, type, name) : OK;
    int status = OK;
    for (size_t index = 0; member_type != NO_MEMBERS && index < array->length; index++) {
        const void *member = (void *)array->items[index];
        bool was_live =
            !member || (member_type == TENSOR ? destroy_tensor(member) : destroy_plain(member, member_type));
        if (!was_live && !status)
            status = refuse(ACLNN_ERR_PARAM_INVALID,
                            "Member %zu was already destroyed. Leave a list's members to the list.", index);
    }
    destroy_plain(handle, type);
    return status;
}

static int64_t float_word(double value) {
    int64_t word;
    return memcpy(&word, &value, sizeof word), word;
}

/* Defines the functions that create, destroy and measure one type of array or list. */
#define ARRAY_FUNCTIONS(Name, Item, as_word, type, member_type, parameter)                              \
    acl##Name *aclCreate##Name(Item const *value, uint64_t size) {                                      \
        CREATING_CALL;                                                                                  \
        Array *made = new_array(value, size);                                                           \
        if (!made) return NULL;                                                                         \
        for (size_t index = 0; index < size; index++) made->items[index] = as_word(value[index]);       \
        if (member_type != NO_MEMBERS && !has_live_members(made, member_type)) return free(made), NULL; \
        return new_handle(type, made);                                                                  \
    }                                                                                                   \
    aclnnStatus aclDestroy##Name(const acl##Name *parameter) {                                          \
        ACLNN_CALL;                                                                                     \
        return destroy_array(parameter, type, member_type, #parameter);                                 \
    }                                                                                                   \
    aclnnStatus aclGet##Name##Size(const acl##Name *parameter, uint64_t *size) {                        \
        ACLNN_CALL;                                                                                     \
        NEEDS(size);                                                                                    \
        LOOK_UP(Array, found, type, parameter);                                                         \
        *size = found->length;                                                                          \
        return OK;                                                                                      \
    }
ARRAY_FUNCTIONS(IntArray, int64_t, (int64_t), INT_ARRAY, NO_MEMBERS, array)
ARRAY_FUNCTIONS(FloatArray, float, float_word, FLOAT_ARRAY, NO_MEMBERS, array)
ARRAY_FUNCTIONS(BoolArray, bool, (int64_t), BOOL_ARRAY, NO_MEMBERS, array)
ARRAY_FUNCTIONS(TensorList, const aclTensor *, (int64_t), TENSOR_LIST, TENSOR, list)
ARRAY_FUNCTIONS(ScalarList, const aclScalar *, (int64_t), SCALAR_LIST, SCALAR, list)
