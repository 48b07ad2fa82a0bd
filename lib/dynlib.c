#include "lib/dynlib.h"

#include "lib/fd.h"

#include <dlfcn.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* If a thread of the parent was loading a library, the child loads it again. */
static void enter_child(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, enter_child);
}

static chorale_status load(const struct dynlib *library)
{
    fd_fill_standard();
    void *handle = dlopen(library->file, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return fail(CHORALE_ERR_UNAVAILABLE, "no %s: %s", library->title, dlerror());
    for (size_t i = 0; i < library->symbol_count; i++) {
        const struct dynlib_symbol *binding = &library->bindings[i];
        void *function = dlsym(handle, binding->symbol);
        if (!function)
            return fail(library->if_too_old, "the %s is too old: it lacks %s", library->title,
                        binding->symbol);
        *(void **)binding->slot = function;
    }
    return library->start ? library->start() : CHORALE_OK;
}

chorale_status dynlib_open(struct dynlib *library)
{
    if (library->verdict == CHORALE_OK)
        return CHORALE_OK;
    pthread_mutex_lock(&lock);
    if (library->verdict == CHORALE_IN_PROGRESS) {
        chorale_status status = load(library);
        *library->reason = '\0';
        text_append(library->reason, sizeof library->reason, "%s", chorale_last_error());
        library->verdict = status;
    }
    pthread_mutex_unlock(&lock);
    chorale_status status = library->verdict;
    return status == CHORALE_OK ? status : fail(status, "%s", library->reason);
}
