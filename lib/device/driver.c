#include "lib/device/driver.h"

#include <link.h>
#include <pthread.h>
#include <string.h>

struct driver driver;

chorale_status driver_fail(CUresult result, const char *action)
{
    const char *text = NULL;
    driver.cuGetErrorString(result, &text);
    return fail(CHORALE_ERR_CUDA, "%s: %s (CUDA error %d)", action, text ? text : "unknown error",
                (int)result);
}

static chorale_status start(void)
{
    CUresult result = driver.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return fail(CHORALE_ERR_UNAVAILABLE, "the CUDA driver sees no GPU");
    return driver_check(result, "starting the CUDA driver");
}

#define SYMBOL(name) DYNLIB_SYMBOL(driver, name)
static const struct dynlib_symbol symbols[] = {DRIVER_FUNCTIONS(SYMBOL)};
static struct dynlib cuda = DYNLIB("libcuda.so.1", "CUDA driver", symbols, CHORALE_ERR_CUDA, start);

chorale_status driver_open(void)
{
    return dynlib_open(&cuda);
}

#ifdef DRIVER_HAS_MULTICAST
chorale_status driver_open_multicast(void)
{
    static const struct dynlib_symbol optional[] = {DRIVER_MULTICAST_FUNCTIONS(SYMBOL)};
    static struct dynlib multicast =
        DYNLIB("libcuda.so.1", "CUDA driver", optional, CHORALE_ERR_UNAVAILABLE, NULL);
    return dynlib_open(&multicast);
}
#endif

chorale_status driver_open_stream_waits(void)
{
    static const struct dynlib_symbol optional[] = {DRIVER_STREAM_FUNCTIONS(SYMBOL)};
    static struct dynlib waits =
        DYNLIB("libcuda.so.1", "CUDA driver", optional, CHORALE_ERR_UNAVAILABLE, NULL);
    return dynlib_open(&waits);
}

enum { CONTINUE, NOTHING_NEW, FOUND };

/* How many libraries the process had loaded at the last search that found no driver. */
static _Atomic unsigned long long loads_searched;

static int match_driver(struct dl_phdr_info *library, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = library->dlpi_adds;
    if (library->dlpi_adds == loads_searched)
        return NOTHING_NEW;
    return strstr(library->dlpi_name, "/libcuda.so") ? FOUND : CONTINUE;
}

/* dl_iterate_phdr() takes a lock that a forked child would inherit, so a fork waits for the
 * search. */
static pthread_mutex_t search_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_search(void)
{
    pthread_mutex_lock(&search_lock);
}

static void unlock_search(void)
{
    pthread_mutex_unlock(&search_lock);
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
    pthread_atfork(lock_search, unlock_search, unlock_search);
}

bool driver_is_in_use(void)
{
    if (cuda.load_status != CHORALE_IN_PROGRESS)
        return cuda.load_status == CHORALE_OK;
    unsigned long long loads = 0;
    lock_search();
    int result = dl_iterate_phdr(match_driver, &loads);
    unlock_search();
    if (result == FOUND)
        return driver_open() == CHORALE_OK;
    loads_searched = loads;
    return false;
}
