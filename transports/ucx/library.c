#include "transports/ucx/library.h"

struct ucp ucp;

#define BINDING(name) LIBRARY_BINDING(ucp, name)
static const struct binding bindings[] = {UCP_FUNCTIONS(BINDING)};
static struct library library =
    LIBRARY("libucp.so.0", "UCX library", bindings, CHORALE_ERR_UNAVAILABLE, NULL);

chorale_status ucp_load(void)
{
    return library_open(&library);
}

chorale_status ucp_check(ucs_status_t result, const char *action)
{
    if (result == UCS_OK)
        return CHORALE_OK;
    bool is_ours = result == UCS_ERR_NO_MEMORY || result == UCS_ERR_NO_DEVICE ||
                   result == UCS_ERR_INVALID_PARAM || result == UCS_ERR_UNSUPPORTED;
    return fail(is_ours ? CHORALE_ERR_SYSTEM : CHORALE_ERR_PEER, "%s: %s", action,
                ucp.ucs_status_string(result));
}
