/* Handles: the opaque pointers that a program holds. None is issued twice, so a stale one is always recognised. */
#pragma once

#include "calls.h"

typedef enum {
    BOOL_ARRAY,
    DATA_BUFFER,
    FLOAT_ARRAY,
    INT_ARRAY,
    EXECUTOR,
    SCALAR,
    SCALAR_LIST,
    TENSOR,
    TENSOR_DESC,
    TENSOR_LIST,
    OP_ATTRIBUTES,
    CONTEXT,
    PHYSICAL_MEMORY,
    EVENT,
    STREAM,
    HANDLE_TYPES
} HandleType;

void *new_handle(HandleType type, void *object);
void *object_of(const void *handle, HandleType type); /* NULL unless the handle is live and of this type */
void replace_object(const void *handle, void *object);
void drop_handle(const void *handle);

/* Refuses the parameter of this name, and says why `object_of` gave NULL for it. */
int refuse_handle(const void *handle, HandleType type, const char *name);

/* Declares `variable` as the object behind a parameter, or returns the refusal. */
#define LOOK_UP(Type, variable, type, handle) \
    Type *variable = object_of(handle, type); \
    if (!variable) return refuse_handle(handle, type, #handle)

const char *handle_type_name(HandleType type);
size_t live_handles(HandleType type);
