#include "lib/dynlib.h"

#include "lib/fd.h"

#include <dlfcn.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A thread of the parent may have held the lock while loading. The child then loads that library
 * again. */
static void enter_child(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void register_fork_handler(void)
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
        const struct dynlib_symbol *symbol = &library->symbols[i];
        void *function = dlsym(handle, symbol->name);
        if (!function)
            return fail(library->if_too_old, "the %s is too old: it lacks %s", library->title,
                        symbol->name);
        *(void **)symbol->slot = function;
    }
    return library->start ? library->start() : CHORALE_OK;
}

chorale_status dynlib_open(struct dynlib *library)
{
    if (library->load_status == CHORALE_OK)
        return CHORALE_OK;
    pthread_mutex_lock(&lock);
    if (library->load_status == CHORALE_IN_PROGRESS) {
        chorale_status status = load(library);
        *library->reason = '\0';
        text_append(library->reason, sizeof library->reason, "%s", chorale_last_error());
        library->load_status = status;
    }
    pthread_mutex_unlock(&lock);
    chorale_status status = library->load_status;
    return status == CHORALE_OK ? status : fail(status, "%s", library->reason);
}
