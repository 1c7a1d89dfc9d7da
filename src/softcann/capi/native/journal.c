/* The journal's entries, and its account of device memory. Other processes use it too, so its words are atomic. */
#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "python.h"

enum { ACCOUNT_LIMIT = 1023, FINDING_LIMIT = 16384 };

/* One process's share of the device's memory. */
typedef struct {
    _Atomic int64_t process; /* its id, or 0 */
    _Atomic int64_t used_bytes;
} Account;

typedef struct {
    _Atomic uint64_t finding_count, peak_bytes;
    Account accounts[ACCOUNT_LIMIT];
    Finding python_stream_failure; /* only Python writes it */
    Finding findings[FINDING_LIMIT];
} Journal;

static Journal private_journal, *journal = &private_journal;
static _Thread_local Finding *new_finding;

void open_journal(const char *path) {
    if (!*path) return;
    int file = open(path, O_RDWR | O_CLOEXEC);
    struct stat facts;
    bool fits = fstat(file, &facts) == 0 && facts.st_size == sizeof(Journal);
    void *mapped = fits ? mmap(NULL, sizeof(Journal), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (file >= 0) close(file);
    if (mapped != MAP_FAILED) return (void)(journal = mapped);
    /* The run has ended, or belongs to another user or container, so its summary will leave this process out. */
    fputs("softcann: this process cannot reach its run's journal, so it prints its own reports.\n", stderr);
    settings.prints_findings = settings.is_checking;
}

/* ---- Findings ---- */

#define FNV_OFFSET_BASIS 0xCBF29CE484222325
#define FNV_PRIME 0x100000001B3

static uint64_t hash_text(uint64_t hash, const char *text) { /* FNV-1a */
    while (*text) hash = (hash ^ (unsigned char)*text++) * FNV_PRIME;
    return hash;
}

#define SET_TEXT(field, text) snprintf(field, sizeof field, "%.*s", (int)sizeof field - 1, text)

Finding *finding_for(const char *kind, const char *subject, const char *detail, const char *place) {
    static Finding overflow = {.count = 1}; /* stands in once the journal is full, and is never printed */
    uint64_t hash = hash_text(hash_text(FNV_OFFSET_BASIS, kind), subject) | 1; /* never 0 */
    for (uint64_t index = 0; index < journal->finding_count && index < FINDING_LIMIT; index++)
        if (journal->findings[index].hash == hash) return &journal->findings[index];
    uint64_t index = journal->finding_count++; /* two processes may add the same one; the reader merges those */
    if (index >= FINDING_LIMIT) return &overflow;
    Finding *finding = &journal->findings[index];
    SET_TEXT(finding->kind, kind);
    SET_TEXT(finding->subject, subject);
    SET_TEXT(finding->detail, detail);
    SET_TEXT(finding->place, place);
    finding->hash = hash;
    return finding;
}

void count_finding(Finding *finding) {
    if (finding->count++ || !settings.prints_findings) return;
    static const char *const printed[] = {"race", "slow", "host", "mislabelled"}; /* the other kinds fail a call */
    for (size_t index = 0; index < LENGTH_OF(printed); index++)
        if (!strcmp(finding->kind, printed[index])) dprintf(STDERR_FILENO, "softcann check: %s\n", finding->detail);
}

void report(const char *kind, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    Finding *finding = finding_for(kind, text, text, "");
    if (!finding->count && journal != &private_journal) new_finding = finding;
    count_finding(finding);
}

void locate_new_finding(void) {
    Finding *finding = new_finding;
    if (!finding) return;
    new_finding = NULL;
    char message[MESSAGE_BYTES]; /* a failure here is not the caller's */
    strcpy(message, current_message());
    Reply reply;
    if (call_python("locate", NULL, "", 0, &reply)) return set_message(message);
    SET_TEXT(finding->place, reply.text);
    free_reply(&reply);
}

Finding *record_for_python(const char *kind, const char *subject, const char *detail, const char *place, bool counts) {
    lock_runtime();
    Finding *finding = finding_for(kind, subject, detail, place);
    if (counts) count_finding(finding);
    unlock_runtime();
    return finding;
}

/* ---- Device memory ---- */

static bool has_ended(int64_t process) { return kill(process, 0) != 0 && errno == ESRCH; }

/* This process's account. It takes the first that is unused, or whose process has ended. */
static Account *own_account(void) {
    static Account spare, *own = &spare;
    int64_t process = getpid();
    if (own->process == process) return own;
    for (own = journal->accounts; own < journal->accounts + ACCOUNT_LIMIT; own++) {
        int64_t owner = own->process;
        if (owner && owner != process && !has_ended(owner)) continue;
        if (atomic_compare_exchange_strong(&own->process, &owner, process)) break;
    }
    if (own == journal->accounts + ACCOUNT_LIMIT) own = &spare;
    own->process = process;
    own->used_bytes = 0;
    return own;
}

size_t used_device_bytes(void) {
    const Account *own = own_account(), *end = journal->accounts + ACCOUNT_LIMIT;
    size_t used = own->used_bytes;
    for (const Account *other = journal->accounts; other < end && other->process; other++)
        if (other != own && other->used_bytes && !has_ended(other->process)) used += other->used_bytes;
    return used;
}

bool claim_device_bytes(size_t size) {
    if (size > (size_t)settings.device_bytes) return false;
    Account *own = own_account();
    own->used_bytes += size; /* first, so that two processes cannot both take the last bytes */
    uint64_t used = used_device_bytes(), peak = journal->peak_bytes;
    if (used > (uint64_t)settings.device_bytes) {
        own->used_bytes -= size;
        return false;
    }
    while (used > peak && !atomic_compare_exchange_weak(&journal->peak_bytes, &peak, used)) continue;
    return true;
}

void return_device_bytes(size_t size) {
    Account *own = own_account();
    int64_t left = own->used_bytes - (int64_t)size; /* a forked child may free what its parent claimed */
    own->used_bytes = left > 0 ? left : 0;
}
