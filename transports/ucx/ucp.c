#include "transports/ucx/ucp.h"

#include <string.h>
#include <sys/uio.h>

struct ucp ucp;

#define SYMBOL(name) DYNLIB_SYMBOL(ucp, name)
static const struct dynlib_symbol symbols[] = {UCP_FUNCTIONS(SYMBOL)};
static struct dynlib library =
    DYNLIB("libucp.so.0", "UCX library", symbols, CHORALE_ERR_UNAVAILABLE, NULL);

chorale_status ucp_load(void)
{
    return dynlib_open(&library);
}

chorale_status ucp_check(ucs_status_t result, const char *action)
{
    if (result == UCS_OK)
        return CHORALE_OK;
    bool is_local = result == UCS_ERR_NO_MEMORY || result == UCS_ERR_NO_DEVICE ||
                    result == UCS_ERR_INVALID_PARAM || result == UCS_ERR_UNSUPPORTED;
    return fail(is_local ? CHORALE_ERR_SYSTEM : CHORALE_ERR_PEER, "%s: %s", action,
                ucp.ucs_status_string(result));
}

static void *start_packing(void *context, const void *vector, size_t count)
{
    (void)context, (void)count;
    return (void *)vector;
}

static size_t count_packed(void *vector)
{
    return ((struct iovec *)vector)->iov_len;
}

static size_t pack(void *vector, size_t offset, void *to, size_t max_bytes)
{
    size_t bytes = min_u64(max_bytes, count_packed(vector) - offset);
    memcpy(to, (char *)((struct iovec *)vector)->iov_base + offset, bytes);
    return bytes;
}

static void finish_packing(void *vector)
{
    (void)vector;
}

ucs_status_t ucp_create_copied_type(ucp_datatype_t *type)
{
    static const ucp_generic_dt_ops_t ops = {.start_pack = start_packing,
                                             .packed_size = count_packed,
                                             .pack = pack,
                                             .finish = finish_packing};
    return ucp.ucp_dt_create_generic(&ops, NULL, type);
}

ucs_status_t ucp_poll(ucs_status_ptr_t *request)
{
    bool is_request = UCS_PTR_IS_PTR(*request);
    ucs_status_t result =
        is_request ? ucp.ucp_request_check_status(*request) : UCS_PTR_STATUS(*request);
    if (result == UCS_INPROGRESS)
        return result;
    if (is_request)
        ucp.ucp_request_free(*request);
    *request = NULL;
    return result;
}

void ucp_release_request(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        ucp.ucp_request_free(request);
}
