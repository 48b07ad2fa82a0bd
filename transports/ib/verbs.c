#include "transports/ib/verbs.h"

#include <errno.h>

#include "lib/host.h"

struct verbs verbs;

#define BINDING(name) LIBRARY_BINDING(verbs, name)
static const struct binding bindings[] = {VERBS_FUNCTIONS(BINDING)};
static struct library library =
    LIBRARY("libibverbs.so.1", "verbs library", bindings, CHORALE_ERR_UNAVAILABLE, NULL);

chorale_status verbs_load(void)
{
    return library_open(&library);
}

chorale_status verbs_fail(const char *action, const char *port_name)
{
    /* Queues are locked memory too, and a limit of 0 gives EPERM. */
    bool may_be_the_limit = errno == ENOMEM || errno == EPERM;
    return fail(CHORALE_ERR_SYSTEM, "%s on %s: %m%s", action, port_name,
                may_be_the_limit ? host_advise_on_locking().text : "");
}
