/* The race detector. It goes by what the program has synchronised, and not by timing.
 *
 * Each stream numbers its work. Each block has an access log for each stream that touched it. An access is added to
 * its own stream's log, and compared with the entries of other logs that it has not waited for. For example:
 *
 *     stream A: Ceil writes x         is A's work 1, and goes in x's log for A
 *     stream A: records an event      whose clock is {A: 1}
 *     stream A: Floor writes x        is A's work 2
 *     stream B: waits for the event   so B's `awaited` is {A: 1}
 *     stream B: Cast reads x          races with Floor, since 2 > 1
 *
 * Work that the host has synchronised with is "settled". It races with nothing, so its entries are dropped.
 */
#include "handles.h"
#include "journal.h"
#include "streams.h"

enum { LOG_LIMIT = 16384 }; /* entries in one log; past it, the older ones are dropped */

/* The latest read, or the latest write, of one range. */
typedef struct {
    uint64_t count; /* the number of its work on its stream, or 0 in an empty slot */
    uintptr_t start, end;
    const char *function;
    bool is_write;
    Footprint footprint;
} LogEntry;

/* One stream's accesses to one block. */
typedef struct AccessLog {
    struct AccessLog *next;
    void *stream;
    uint64_t latest, latest_write;
    size_t used, capacity;
    LogEntry *entries; /* a hash table, at most half full */
} AccessLog;

static AccessLog *host_logs; /* for all of the program's own memory */

/* ---- Clocks ---- */

static uint64_t count_in(const VectorClock *clock, const void *stream) {
    for (size_t index = 0; index < clock->length; index++)
        if (clock->ticks[index].stream == stream) return clock->ticks[index].count;
    return 0;
}

static bool is_settled(struct Tick tick) {
    const Stream *stream = object_of(tick.stream, STREAM);
    return !stream || tick.count <= stream->settled;
}

static void merge_tick(VectorClock *clock, struct Tick tick) {
    if (is_settled(tick) || tick.count <= count_in(clock, tick.stream)) return;
    size_t kept = 0;
    for (size_t index = 0; index < clock->length; index++) {
        struct Tick old = clock->ticks[index];
        if (old.stream != tick.stream && !is_settled(old)) clock->ticks[kept++] = old;
    }
    clock->length = kept + 1;
    clock->ticks = checked_realloc(clock->ticks, clock->length * sizeof tick);
    clock->ticks[kept] = tick;
}

void merge_clock(VectorClock *clock, const VectorClock *other) {
    for (size_t index = 0; index < other->length; index++) merge_tick(clock, other->ticks[index]);
}

void merge_stream(VectorClock *clock, const Stream *stream) {
    merge_clock(clock, &stream->awaited);
    merge_tick(clock, (struct Tick){stream->handle, stream->count});
}

void settle_clock(const VectorClock *clock) {
    for (size_t index = 0; index < clock->length; index++) {
        struct Tick tick = clock->ticks[index];
        if (!is_settled(tick)) ((Stream *)object_of(tick.stream, STREAM))->settled = tick.count;
    }
}

void settle_stream(Stream *stream) {
    settle_clock(&stream->awaited);
    stream->awaited.length = 0;
    stream->settled = stream->count;
}

/* ---- Access logs ---- */

static bool is_same_range(const LogEntry *entry, const Access *access) {
    if (entry->start != access->start || entry->end != access->end || entry->is_write != access->is_write) return false;
    if (!access->footprint) return !entry->footprint.run_bytes;
    return !memcmp(&entry->footprint, access->footprint, sizeof(Footprint));
}

static LogEntry *slot_for(const AccessLog *log, const Access *access) {
    uint64_t hash = (access->start * 31 + access->end + access->is_write) * HASH_MULTIPLIER;
    for (size_t index = hash >> 40;; index++) { /* linear probing; the capacity is a power of two */
        LogEntry *entry = &log->entries[index & (log->capacity - 1)];
        if (!entry->count || is_same_range(entry, access)) return entry;
    }
}

static Access access_of(const LogEntry *entry) {
    return (Access){NULL, entry->start, entry->end, entry->footprint.run_bytes ? &entry->footprint : NULL,
                    entry->is_write};
}

static size_t entries_after(const AccessLog *log, uint64_t count) {
    size_t found = 0;
    for (size_t index = 0; index < log->capacity; index++) found += log->entries[index].count > count;
    return found;
}

/* Resizes a log's table, and drops the entries of settled work. If too many remain, it drops the older ones too. */
static void rebuild_log(AccessLog *log, uint64_t settled) {
    const AccessLog old = *log;
    while ((log->used = entries_after(&old, settled)) > LOG_LIMIT) settled += (old.latest - settled + 1) / 2;
    for (log->capacity = 16; log->capacity < 4 * log->used;) log->capacity *= 2;
    log->entries = checked_malloc(log->capacity * sizeof(LogEntry));
    for (size_t index = 0; index < log->capacity; index++) log->entries[index].count = 0;
    for (const LogEntry *entry = old.entries; entry < old.entries + old.capacity; entry++) {
        if (entry->count <= settled) continue;
        Access access = access_of(entry);
        *slot_for(log, &access) = *entry;
    }
    free(old.entries);
}

static void add_to_log(AccessLog *log, const char *function, const Access *access, const Stream *stream) {
    if (2 * log->used >= log->capacity) rebuild_log(log, stream->settled);
    LogEntry *entry = slot_for(log, access);
    if (!entry->count) {
        log->used++;
        entry->start = access->start, entry->end = access->end, entry->is_write = access->is_write;
        entry->footprint = access->footprint ? *access->footprint : (Footprint){0};
    }
    entry->function = function;
    entry->count = log->latest = stream->count;
    if (access->is_write) log->latest_write = stream->count;
}

static void drop_log(AccessLog **link) {
    AccessLog *log = *link;
    *link = log->next;
    free(log->entries);
    free(log);
}

void drop_logs(Block *block) {
    while (block->logs) drop_log(&block->logs);
}

/* ---- Comparing ---- */

static void compare_accesses(const char *function, const char *verb, const Access *access, const char *other_function,
                             const Access *other) {
    if (!(access->is_write || other->is_write) || !accesses_overlap(access, other)) return;
    report("race",
           "%s %s memory that an unsynchronised %s still %s. Synchronise its stream, or wait for an event, first.",
           function, verb, other_function, other->is_write ? "writes" : "reads");
}

static void compare_with_log(const char *function, const char *verb, const Access *access, const AccessLog *log,
                             uint64_t done) {
    if ((access->is_write ? log->latest : log->latest_write) <= done) return;
    for (const LogEntry *entry = log->entries; entry < log->entries + log->capacity; entry++) {
        if (entry->count <= done || entry->end <= access->start || access->end <= entry->start) continue;
        Access other = access_of(entry);
        compare_accesses(function, verb, access, entry->function, &other);
    }
}

/* Deferred work is in no log yet, and the host cannot have waited for it. */
static void compare_with_deferred(const char *function, const char *verb, const Access *access) {
    for (const Stream *stream = all_streams; stream; stream = stream->next)
        for (const Work *work = stream->first; work; work = work->next)
            for (size_t index = 0; index < work->access_count; index++)
                compare_accesses(function, verb, access, work->function, &work->accesses[index]);
}

/* Compares one access with other streams' logs, drops those that are settled, and adds it to its own stream's. */
static void check_access_for_races(const char *function, const char *verb, const Access *access, Stream *stream) {
    AccessLog **link = access->block ? &access->block->logs : &host_logs, *own = NULL;
    while (*link) {
        AccessLog *log = *link;
        if (stream && log->stream == stream->handle) {
            own = log;
        } else if (is_settled((struct Tick){log->stream, log->latest})) {
            drop_log(link);
            continue;
        } else {
            uint64_t settled = ((Stream *)object_of(log->stream, STREAM))->settled;
            uint64_t awaited = stream ? count_in(&stream->awaited, log->stream) : 0;
            compare_with_log(function, verb, access, log, awaited > settled ? awaited : settled);
        }
        link = &log->next;
    }
    if (!stream) return compare_with_deferred(function, verb, access);
    add_to_log(own ? own : (*link = NEW(AccessLog, .stream = stream->handle)), function, access, stream);
}

void check_races(const char *function, const Access *accesses, size_t count, Stream *stream) {
    if (!settings.is_checking) return;
    if (stream) stream->count++;
    for (const Access *access = accesses; access < accesses + count; access++)
        check_access_for_races(function, access->is_write ? "writes" : "reads", access, stream);
}

void check_free_for_races(Block *block, uintptr_t start, size_t size) {
    if (settings.is_checking)
        check_access_for_races(current_function(), "frees", &(Access){block, start, start + size, NULL, true}, NULL);
}

void expect_on_device(const char *name, const Access *access) {
    if (settings.is_checking && !is_on_device(access))
        report("host", "%s: %s is not in memory from aclrtMalloc, which a device needs.", current_function(), name);
}
