/* The table of handles. A handle has three fields:
 *
 *     bits 63 to 48      47 to 26                       25 to 0
 *     FIRST_TAG + type   how often the slot was freed   the slot's index
 *
 * The tag makes it an address that no process can map.
 */
#include "handles.h"

enum { SLOT_BITS = 26, TAG_SHIFT = 48, FIRST_TAG = 0x5C01 };
#define SLOT_LIMIT ((uint64_t)1 << SLOT_BITS)
#define GENERATION_LIMIT ((uint64_t)1 << (TAG_SHIFT - SLOT_BITS))

typedef struct {
    uint64_t handle; /* 0 while the slot is free */
    void *object;
    uint32_t generation, next_free;
} HandleSlot;

static HandleSlot *handle_slots;
static size_t slot_count, slot_capacity, live_counts[HANDLE_TYPES];
static uint32_t first_free; /* a slot's number plus one, or 0 */

static const char *const type_names[HANDLE_TYPES] = {
    "aclBoolArray", "aclDataBuffer", "aclFloatArray",     "aclIntArray",   "aclOpExecutor",
    "aclScalar",    "aclScalarList", "aclTensor",         "aclTensorDesc", "aclTensorList",
    "aclopAttr",    "aclrtContext",  "aclrtDrvMemHandle", "aclrtEvent",    "aclrtStream",
};

static uint64_t type_of(const void *handle) { return ((uint64_t)handle >> TAG_SHIFT) - FIRST_TAG; }

static size_t slot_of(const void *handle) { return (uint64_t)handle % SLOT_LIMIT; }

static size_t take_slot(void) {
    if (first_free) {
        size_t slot = first_free - 1;
        first_free = handle_slots[slot].next_free;
        return slot;
    }
    if (slot_count == SLOT_LIMIT) {
        fputs("softcann: 2^26 handles are alive. Destroy each tensor after its last use.\n", stderr);
        abort();
    }
    if (slot_count == slot_capacity) {
        slot_capacity = slot_capacity ? 2 * slot_capacity : 256;
        handle_slots = checked_realloc(handle_slots, slot_capacity * sizeof *handle_slots);
    }
    handle_slots[slot_count].generation = 0;
    return slot_count++;
}

void *new_handle(HandleType type, void *object) {
    size_t number = take_slot();
    HandleSlot *slot = &handle_slots[number];
    slot->handle = ((uint64_t)(FIRST_TAG + type) << TAG_SHIFT) | ((uint64_t)slot->generation << SLOT_BITS) | number;
    slot->object = object;
    live_counts[type]++;
    return (void *)slot->handle;
}

void *object_of(const void *handle, HandleType type) {
    size_t slot = slot_of(handle);
    bool is_live = type_of(handle) == type && slot < slot_count && handle_slots[slot].handle == (uint64_t)handle;
    return is_live ? handle_slots[slot].object : NULL;
}

void replace_object(const void *handle, void *object) { handle_slots[slot_of(handle)].object = object; }

void drop_handle(const void *handle) {
    HandleSlot *slot = &handle_slots[slot_of(handle)];
    live_counts[type_of(handle)]--;
    slot->handle = 0;
    slot->object = NULL;
    if (++slot->generation == GENERATION_LIMIT) return; /* the slot is never used again */
    slot->next_free = first_free;
    first_free = slot_of(handle) + 1;
}

static const char *fate_of(HandleType type) {
    if (type == EXECUTOR) return "destroyed, or spent by its one run (see aclSetAclOpExecutorRepeatable)";
    return type == STREAM ? "destroyed, or went with its context" : "destroyed";
}

int refuse_handle(const void *handle, HandleType type, const char *name) {
    const char *wanted = type_names[type];
    const int code = ACL_ERROR_RT_INVALID_HANDLE;
    uint64_t given = type_of(handle);
    if (!handle) return refuse(ACL_ERROR_INVALID_PARAM, "%s is null. Pass a live %s.", name, wanted);
    if (given == type) return refuse(code, "%s was %s. Pass a live %s.", name, fate_of(type), wanted);
    if (given < HANDLE_TYPES) return refuse(code, "%s is an %s. Pass a live %s.", name, type_names[given], wanted);
    return refuse(code, "%s is %p, which this library did not make. Pass a live %s.", name, handle, wanted);
}

const char *handle_type_name(HandleType type) { return type_names[type]; }

size_t live_handles(HandleType type) { return live_counts[type]; }
