/* Reading an operator's arguments: checking their handles, and writing out the words that Python's planning.py reads.
 *
 * A NULL pointer is written as NULL_WORD. Any other starts with a word that is not negative: a tensor's rank, a
 * scalar's dtype, or the length of an array, a list or a text.
 */
#include "operators.h"

static int64_t *more_words(Words *words, size_t count) {
    if (words->length + count > words->capacity) {
        words->capacity = 2 * (words->length + count);
        words->values = checked_realloc(words->values, words->capacity * sizeof *words->values);
    }
    words->length += count;
    return words->values + words->length - count;
}

void append_words(Words *words, const int64_t *values, size_t count) {
    memcpy(more_words(words, count), values, count * sizeof *values);
}

static void append_word(Words *words, int64_t value) { *more_words(words, 1) = value; }

static Operand *add_operand(CallArguments *call, const char *name) {
    if (call->operand_count == call->operand_capacity) {
        call->operand_capacity = 2 * call->operand_capacity + 16;
        call->operands = checked_realloc(call->operands, call->operand_capacity * sizeof(Operand));
    }
    Operand *operand = &call->operands[call->operand_count++];
    *operand = (Operand){.name = name};
    return operand;
}

static int read_operand(CallArguments *call, const void *handle, HandleType type, const char *name, bool is_whole) {
    if (!handle) return append_word(&call->words, NULL_WORD), OK;
    const void *object = object_of(handle, type);
    if (!object) return refuse_handle(handle, type, name);
    Operand *operand = add_operand(call, name);
    if (type == SCALAR) {
        const Scalar *scalar = object;
        memcpy(operand->cell, scalar->value, sizeof scalar->value);
        append_word(&call->words, scalar->dtype);
    } else {
        const Tensor *tensor = object;
        operand->tensor = handle, operand->version = tensor->version;
        call->is_malformed |= tensor->is_malformed;
        append_words(&call->words, tensor->words, is_whole ? tensor->word_count : tensor->key_length);
    }
    return OK;
}

static int read_array(CallArguments *call, const void *handle, HandleType type, const char *name, bool is_whole) {
    if (!handle) return append_word(&call->words, NULL_WORD), OK;
    const Array *array = object_of(handle, type);
    if (!array) return refuse_handle(handle, type, name);
    append_word(&call->words, array->length);
    if (type != TENSOR_LIST && type != SCALAR_LIST) return append_words(&call->words, array->items, array->length), OK;
    for (size_t index = 0; index < array->length; index++)
        TRY(read_operand(call, (void *)array->items[index], type == TENSOR_LIST ? TENSOR : SCALAR, name, is_whole));
    return OK;
}

static int read_text(Words *words, const char *text) {
    if (!text) return append_word(words, NULL_WORD), OK;
    size_t size = strlen(text), count = ROUNDED_UP(size, 8) / 8;
    append_word(words, size);
    memcpy(memset(more_words(words, count), 0, 8 * count), text, size);
    return OK;
}

static int read_argument(CallArguments *call, ParameterKind kind, Argument argument, const char *name, bool is_whole) {
    switch (kind) {
    case TENSOR_KIND: return read_operand(call, argument.pointer, TENSOR, name, is_whole);
    case SCALAR_KIND: return read_operand(call, argument.pointer, SCALAR, name, is_whole);
    case TENSORS_KIND: return read_array(call, argument.pointer, TENSOR_LIST, name, is_whole);
    case SCALARS_KIND: return read_array(call, argument.pointer, SCALAR_LIST, name, is_whole);
    case INTEGERS_KIND: return read_array(call, argument.pointer, INT_ARRAY, name, is_whole);
    case FLOATS_KIND: return read_array(call, argument.pointer, FLOAT_ARRAY, name, is_whole);
    case BOOLEANS_KIND: return read_array(call, argument.pointer, BOOL_ARRAY, name, is_whole);
    case TEXT_KIND: return read_text(&call->words, argument.pointer);
    case STRUCTURAL_KIND: append_word(&call->words, argument.integer); break;
    case NUMBER_KIND: memcpy(add_operand(call, name)->cell, &argument, sizeof argument); break;
    }
    return OK;
}

int read_arguments(const Operator *operator, int64_t chip, const Argument *arguments, bool is_whole,
                   CallArguments **result) {
    static CallArguments call;
    call.words.length = call.operand_count = 0;
    call.is_malformed = false;
    *result = &call;
    append_word(&call.words, chip);
    append_word(&call.words, operator->number);
    for (size_t index = 0; operator->kinds[index]; index++)
        TRY(read_argument(&call, operator->kinds[index], arguments[index], operator->parameter_names[index], is_whole));
    return OK;
}
