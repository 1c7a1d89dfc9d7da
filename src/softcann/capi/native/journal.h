/* The journal: counts of calls and findings, and the device memory in use, for a run's summary.
 *
 * Under `softcann run` it is a file that all of the run's processes map, so it outlives a crash and needs no
 * flushing. Otherwise it is private memory. ../../runtime/journal.py reads it, and mirrors these layouts.
 */
#pragma once

#include "calls.h"

/* An event that the summary reports, such as a race, with its count. The kind and the subject identify it. The
 * detail and the place, which is a source line, are from its first time. */
typedef struct {
    _Atomic uint64_t count;
    _Atomic uint64_t hash; /* of the kind and the subject, or 0 while the entry is being written */
    char kind[16], subject[224], detail[1280], place[512];
} Finding;

void open_journal(const char *path); /* "" for none */

/* The entry for a kind and a subject, which is made if there is none. It is not counted yet. */
Finding *finding_for(const char *kind, const char *subject, const char *detail, const char *place);
void count_finding(Finding *finding);

/* Counts a finding whose subject is its message. Leave addresses and shapes out, so that a loop makes one entry. */
void report(const char *kind, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

/* If this thread has just reported a new finding, asks Python for its source line. That takes the GIL. */
void locate_new_finding(void);

/* `finding_for` and, if asked, `count_finding`, for a caller that does not hold the lock. */
Finding *record_for_python(const char *kind, const char *subject, const char *detail, const char *place, bool counts);

/* Accounting of the device's memory, which the processes of a run share. */
bool claim_device_bytes(size_t size);
void return_device_bytes(size_t size);
size_t used_device_bytes(void);
