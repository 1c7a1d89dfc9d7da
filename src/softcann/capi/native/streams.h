/* Contexts, streams and their work.
 *
 * Work runs on the calling thread, before the call returns. The one exception is a stream that waits, for an event
 * that is yet to be recorded or for a callback: its work is deferred, and the thread that ends the wait runs it.
 *
 * So a missing synchronisation never gives a wrong result here, and races.c finds it with vector clocks.
 */
#pragma once

#include "journal.h"
#include "memory.h"

/* A vector clock: for each stream, how many of its pieces of work are known to be done. */
typedef struct {
    size_t length;
    struct Tick {
        void *stream; /* a handle; all work of a destroyed stream is done */
        uint64_t count;
    } *ticks;
} VectorClock;

/* A point in a stream's work. Events and callbacks mark one, and other streams wait for it. */
typedef struct {
    size_t references;
    bool is_reached;
    struct timespec time;
    VectorClock clock; /* all that is done once the point is reached */
} SyncPoint;

typedef struct Stream Stream;

/* One piece of a stream's work: an operator, a copy, a fill, a wait or a marker. */
typedef struct Work {
    struct Work *next;
    const char *function;
    SyncPoint *awaited; /* if any, the work cannot start before this is reached */
    /* Does the work, and may release the lock meanwhile. NULL for a marker, which takes no time. */
    int (*run)(struct Work *);
    /* Ends the work and frees it. `stream` is NULL if the work is dropped undone. */
    void (*finish)(struct Work *, Stream *stream);
    size_t access_count;
    Access *accesses;
} Work;

typedef struct Context {
    void *handle; /* NULL while the default context is closed */
    Stream *default_stream;
    int64_t options[4]; /* by aclSysParamOpt */
} Context;

struct Stream {
    void *handle;     /* NULL once destroyed */
    Context *context; /* NULL once destroyed */
    Stream *next;     /* among all live streams */
    size_t references;
    bool is_busy; /* a thread is doing its work */
    pthread_t busy_thread;
    Work *first, *last;  /* deferred */
    char *failure;       /* the message of deferred work that failed, for the next synchronisation to return */
    Finding *unreported; /* that failure's entry in the journal, which counts it until then */
    uint64_t count;      /* the pieces of work that have started */
    uint64_t settled;    /* how many of them the host has synchronised with */
    VectorClock awaited; /* other streams' work that it has waited for, through events */
    uint64_t callback_thread;
};

/* ---- devices.c ---- */

int check_device(int32_t id);
int check_context(void);
int current_context(Context **result);
void use_device_by_default(bool does);
size_t default_context_count(void);

/* ---- streams.c ---- */

extern Stream *all_streams;
Stream *new_stream(Context *context);
int find_stream(void *handle, Stream **result);     /* of any context; NULL is the current one's default stream */
int find_own_stream(void *handle, Stream **result); /* of the current context */
int synchronize_stream(Stream *stream, int32_t milliseconds);
int synchronize_context(const void *handle); /* NULL for all contexts */
void destroy_stream(Stream *stream);         /* its deferred work is dropped */
void release_stream(Stream *stream);
void keep_failure(Stream *stream, const char *function, const char *message); /* unless it has an earlier one */

/* ---- work.c ---- */

/* Runs the work or defers it, and in either case owns it. */
int submit(Stream *stream, Work *work);
void resume_deferred_work(void);
void drop_deferred_work(Stream *stream);
void forget_other_threads(void); /* in a forked child */

SyncPoint *new_point(void);
SyncPoint *hold_point(SyncPoint *point);
void release_point(SyncPoint *point);
void reach_point(SyncPoint *point, const Stream *stream); /* NULL if no stream's work leads to it */
void submit_wait(Stream *stream, SyncPoint *point);

/* ---- races.c ---- */

void merge_clock(VectorClock *clock, const VectorClock *other);
void merge_stream(VectorClock *clock, const Stream *stream); /* all that is done once the stream's work so far is */
void settle_clock(const VectorClock *clock);                 /* the host has now synchronised with this work */
void settle_stream(Stream *stream);

/* Reports races with work that the program has not waited for. `stream` is NULL for the host's own accesses. */
void check_races(const char *function, const Access *accesses, size_t count, Stream *stream);
void check_free_for_races(Block *block, uintptr_t start, size_t size);

/* Reports an access to host memory that a device would have to make. */
void expect_on_device(const char *name, const Access *access);

/* ---- transfers.c ---- */

int copy_on_stream(void *target, const void *source, size_t size, void *stream);
