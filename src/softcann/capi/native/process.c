/* aclInit and aclFinalize, and which chip the library behaves as. */
#include <dlfcn.h>

#include "operators.h"
#include "python.h"

static bool is_initialised, is_finalised;

aclError aclInit(const char *configPath) {
    watch_for_missing_operators(); /* it takes the loader's lock, so it must not hold the library's */
    RUNTIME_CALL;
    Reply configuration = {0}; /* its one word says whether the file names a default device */
    if (!is_initialised && configPath && *configPath)
        TRY(call_python("read_configuration", NULL, configPath, strlen(configPath), &configuration));
    bool names_device = configuration.words && configuration.words[0];
    free_reply(&configuration);
    if (is_initialised) return refuse(ACL_ERROR_REPEAT_INITIALIZE, "It was already called. Call it once a process.");
    use_device_by_default(names_device);
    is_initialised = true, is_finalised = false;
    return ACL_SUCCESS;
}

static void report_leaks(void) {
    char text[1024] = "";
    size_t length = 0, count, bytes;
    for (HandleType type = 0; type < HANDLE_TYPES; type++) {
        count = live_handles(type);
        if (type == STREAM) count -= live_handles(CONTEXT); /* each has a default one */
        if (type == CONTEXT) count -= default_context_count();
        if (count) length += sprintf(text + length, ", %zu %s", count, handle_type_name(type));
    }
    for (Allocator allocator = 0; allocator < ALLOCATORS; allocator++) {
        count_blocks(allocator, &count, &bytes);
        const char *name = allocator_names[allocator];
        if (count)
            length += sprintf(text + length, ", %zu bytes in %zu %s block%s", bytes, count, name, count > 1 ? "s" : "");
    }
    if (length)
        dprintf(STDERR_FILENO, "softcann check: aclFinalize found leaks: %s. Destroy or free them.\n", text + 2);
}

aclError aclFinalize(void) {
    RUNTIME_CALL;
    if (is_finalised) return refuse(ACL_ERROR_REPEAT_FINALIZE, "It was already called. Call it once a process.");
    is_initialised = false, is_finalised = true;
    use_device_by_default(false);
    if (settings.prints_findings) report_leaks();
    return ACL_SUCCESS;
}

aclnnStatus aclnnInit(const char *configPath) {
    ACLNN_CALL;
    (void)configPath;
    return OK; /* operators need no set-up */
}

aclnnStatus aclnnFinalize(void) {
    ACLNN_CALL;
    return OK;
}

int current_chip(int64_t *number) {
    *number = settings.chip;
    if (!is_python_alive() || !*settings.has_entered_use_chip) return ACL_SUCCESS;
    Reply reply;
    TRY(call_python("chosen_chip", NULL, "", 0, &reply));
    *number = reply.words[0];
    free_reply(&reply);
    return ACL_SUCCESS;
}

const char *aclrtGetSocName(void) {
    ENTER(__func__, false, NULL);
    int64_t chip;
    if (current_chip(&chip)) return NULL;
    return chip == settings.chip ? settings.soc_name : soc_names[chip];
}

/* Makes one of CANN's library names resolve to this library, for `softcann.attach`. False if another has the name.
 * The loader finds a link of that name beside this library and remembers it, whatever LD_LIBRARY_PATH was. */
ACL_FUNC_VISIBILITY bool softcann_claim_name(const char *name) {
    void *library = dlopen(name, RTLD_LAZY);
    return library && dlsym(library, __func__) == (void *)softcann_claim_name;
}
