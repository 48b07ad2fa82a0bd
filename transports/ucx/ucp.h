/* UCP, opened at run time. */
#ifndef TRANSPORTS_UCX_UCP_H
#define TRANSPORTS_UCX_UCP_H

#include <ucp/api/ucp.h>

#include "lib/dynlib.h"

#define UCP_FUNCTIONS(X) \
    X(ucs_status_string) \
    X(ucp_config_read) \
    X(ucp_config_modify) \
    X(ucp_config_release) \
    X(ucp_init_version) \
    X(ucp_cleanup) \
    X(ucp_worker_create) \
    X(ucp_worker_destroy) \
    X(ucp_worker_get_address) \
    X(ucp_worker_release_address) \
    X(ucp_worker_set_am_recv_handler) \
    X(ucp_worker_progress) \
    X(ucp_dt_create_generic) \
    X(ucp_dt_destroy) \
    X(ucp_mem_map) \
    X(ucp_mem_unmap) \
    X(ucp_rkey_pack) \
    X(ucp_rkey_buffer_release) \
    X(ucp_rkey_destroy) \
    X(ucp_ep_create) \
    X(ucp_ep_print_info) \
    X(ucp_ep_rkey_unpack) \
    X(ucp_ep_flush_nbx) \
    X(ucp_ep_close_nbx) \
    X(ucp_put_nbx) \
    X(ucp_am_send_nbx) \
    X(ucp_request_check_status) \
    X(ucp_request_free)

extern struct ucp {
    UCP_FUNCTIONS(DYNLIB_FIELD)
} ucp;

chorale_status ucp_load(void);

/* Creates a datatype that sends the bytes of one `struct iovec`. UCX always copies them, and reads
 * the vector until the send completes. */
ucs_status_t ucp_create_copied_type(ucp_datatype_t *type);

/* Both take the result of a call that may start a request. ucp_poll() frees the request, and sets
 * it to NULL, unless it returns UCS_INPROGRESS. */
ucs_status_t ucp_poll(ucs_status_ptr_t *request);
void ucp_release_request(ucs_status_ptr_t request);

/* Turns a result into a status. `action` reads as in "creating a worker". */
chorale_status ucp_check(ucs_status_t result, const char *action);

#endif
