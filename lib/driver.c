#include "lib/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define QUOTE(symbol) #symbol

struct driver driver;

static _Atomic chorale_status verdict = CHORALE_IN_PROGRESS;
static char reason[MESSAGE_BYTES];

chorale_status driver_fail(CUresult result, const char *action)
{
    const char *text = NULL;
    driver.cuGetErrorString(result, &text);
    return fail(CHORALE_ERR_CUDA, "%s: %s (CUDA error %d)", action, text ? text : "unknown error",
                (int)result);
}

static chorale_status load(void)
{
    static const struct {
        const char *symbol;
        void *slot;
    } functions[] = {
#define DRIVER_ROW(name) {QUOTE(name), &driver.name},
        DRIVER_FUNCTIONS(DRIVER_ROW)
#undef DRIVER_ROW
    };
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(CHORALE_ERR_UNAVAILABLE, "no CUDA driver: %s", dlerror());
    for (size_t i = 0; i < LENGTH(functions); i++) {
        void *function = dlsym(library, functions[i].symbol);
        if (!function)
            return fail(CHORALE_ERR_CUDA, "the CUDA driver is too old: it lacks %s",
                        functions[i].symbol);
        *(void **)functions[i].slot = function;
    }
    CUresult result = driver.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return fail(CHORALE_ERR_UNAVAILABLE, "the CUDA driver sees no GPU");
    return driver_check(result, "starting the CUDA driver");
}

static void load_once(void)
{
    chorale_status status = load();
    snprintf(reason, sizeof reason, "%s", chorale_last_error());
    verdict = status;
}

chorale_status driver_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return verdict == CHORALE_OK ? CHORALE_OK : fail(verdict, "%s", reason);
}

enum { KEEP_LOOKING, NOTHING_NEW, FOUND };

static _Atomic unsigned long long loads_searched;

static int look_for_driver(struct dl_phdr_info *library, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = library->dlpi_adds;
    if (library->dlpi_adds == loads_searched)
        return NOTHING_NEW;
    return strstr(library->dlpi_name, "/libcuda.so") ? FOUND : KEEP_LOOKING;
}

bool driver_is_in_use(void)
{
    if (verdict != CHORALE_IN_PROGRESS)
        return verdict == CHORALE_OK;
    unsigned long long loads = 0;
    if (dl_iterate_phdr(look_for_driver, &loads) == FOUND)
        return driver_open() == CHORALE_OK;
    loads_searched = loads;
    return false;
}
