#include "transports/ib/verbs.h"

#include <errno.h>

#include "lib/host.h"

struct verbs verbs;

#define SYMBOL(name) DYNLIB_SYMBOL(verbs, name)
static const struct dynlib_symbol symbols[] = {VERBS_FUNCTIONS(SYMBOL)};
static struct dynlib library =
    DYNLIB("libibverbs.so.1", "verbs library", symbols, CHORALE_ERR_UNAVAILABLE, NULL);

chorale_status verbs_load(void)
{
    return dynlib_open(&library);
}

chorale_status verbs_fail(const char *action, const char *port_name)
{
    /* Queues are locked memory too, and a limit of 0 gives EPERM. */
    bool may_be_the_limit = errno == ENOMEM || errno == EPERM;
    return fail(CHORALE_ERR_SYSTEM, "%s on %s: %m%s", action, port_name,
                may_be_the_limit ? host_memlock_hint().text : "");
}
