/* Contexts, streams and the work that is given to them.
 *
 * Work is done by its caller, before the call returns. The one exception is a stream that waits, for an event
 * that is yet to be recorded or for a callback: its work is parked, and done by the thread that ends the wait.
 *
 * So timing never shows a race, and clocks do. Each stream counts its work, and a clock says how much of each
 * stream's work is known to be done.
 */
#pragma once

#include "journal.h"
#include "memory.h"

typedef struct {
    size_t length;
    struct Tick {
        void *stream; /* a handle; all work of a destroyed stream is done */
        uint64_t count;
    } *ticks;
} Clock;

/* A place in a stream's work, which events and callbacks mark and other streams wait for. */
typedef struct {
    size_t references;
    bool is_reached;
    struct timespec time;
    Clock clock; /* all that is done once the point is reached */
} Point;

typedef struct Stream Stream;

typedef struct Work {
    struct Work *next;
    const char *function;
    Point *awaited; /* if any, the work cannot start before this is reached */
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
    Context *context; /* the same */
    Stream *next;     /* among all live streams */
    size_t references;
    bool is_busy; /* a thread is doing its work */
    pthread_t busy_thread;
    Work *first, *last; /* parked */
    char *failure;       /* the message of parked work that failed, for the next synchronisation to return */
    Finding *unreported; /* that failure's entry in the journal, which counts it until then */
    uint64_t count, settled; /* work that was started, and that the program has seen finish */
    Clock awaited;           /* what its events make it wait for */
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
void destroy_stream(Stream *stream);         /* its parked work is dropped */
void release_stream(Stream *stream);
void keep_failure(Stream *stream, const char *function, const char *message); /* unless it has an earlier one */

/* ---- work.c ---- */

/* Does the work or parks it, and in either case takes it over. */
int submit(Stream *stream, Work *work);
void resume_parked_work(void);
void drop_parked_work(Stream *stream);
void forget_other_threads(void); /* in a forked child */

Point *new_point(void);
Point *hold_point(Point *point);
void release_point(Point *point);
void reach_point(Point *point, const Stream *stream); /* NULL if no stream's work leads to it */
void submit_wait(Stream *stream, Point *point);

/* ---- races.c ---- */

void merge_clock(Clock *clock, const Clock *other);
void merge_stream(Clock *clock, const Stream *stream); /* all that is done once the stream's work so far is */
void settle_clock(const Clock *clock);                 /* the program has seen this work finish */
void settle_stream(Stream *stream);

/* Reports races with work that the program has not waited for. `stream` is NULL for the host's own accesses. */
void judge(const char *function, const Access *accesses, size_t count, Stream *stream);
void judge_release(Block *block, uintptr_t start, size_t size);
void expect_on_device(const char *name, const Access *access);

/* ---- transfers.c ---- */

int copy_on_stream(void *target, const void *source, size_t size, void *stream);
