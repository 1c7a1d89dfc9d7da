/* Ending a program whose `main` calls pthread_exit.
 *
 * Such a process lasts as long as any thread, and those of NumPy's BLAS never end. They start while Python does,
 * so they inherit LIBRARY_THREAD_NAME. Once the main thread has gone, a watcher exits when only they are left.
 * The threads of the kernels' pool end by themselves, when they have been idle for a while.
 */
#include <dirent.h>
#include <sys/syscall.h>

#include "python.h"

enum { WATCH_MICROSECONDS = 20000 };

static bool is_thread_of_program(long id) {
    char path[64], name[32] = "";
    if (!id || id == getpid() || id == syscall(SYS_gettid)) return false;
    snprintf(path, sizeof path, "/proc/self/task/%ld/comm", id);
    FILE *file = fopen(path, "re");
    if (file && !fgets(name, sizeof name, file)) *name = '\0';
    if (file) fclose(file);
    return strcmp(name, LIBRARY_THREAD_NAME "\n") != 0;
}

static void *exit_after_last_thread(void *unused) {
    int quiet_scans = 0; /* a single scan could miss a thread that starts another and ends meanwhile */
    for (DIR *threads; (threads = opendir("/proc/self/task")); usleep(WATCH_MICROSECONDS)) {
        struct dirent *thread;
        while ((thread = readdir(threads)) && !is_thread_of_program(atol(thread->d_name))) continue;
        quiet_scans = thread ? 0 : quiet_scans + 1;
        closedir(threads);
        if (quiet_scans == 2) exit(0);
    }
    return unused;
}

static void start_watcher(void *unused) { start_thread(NULL, NULL, exit_after_last_thread, unused); }

/* A key's destructor runs at pthread_exit, and not at `exit` or when `main` returns. */
__attribute__((constructor)) static void watch_main_thread(void) {
    static pthread_key_t key;
    if (getpid() == syscall(SYS_gettid) && pthread_key_create(&key, start_watcher) == 0) pthread_setspecific(key, &key);
}
