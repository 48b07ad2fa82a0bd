/* libibverbs, opened at run time. Posting and polling are inline, and need no table. */
#ifndef TRANSPORTS_IB_VERBS_H
#define TRANSPORTS_IB_VERBS_H

#include <infiniband/verbs.h>

#include "lib/dynlib.h"

/* These macros choose among functions at link time. */
#undef ibv_get_device_list
#undef ibv_query_port

#define VERBS_FUNCTIONS(X) \
    X(ibv_get_device_list) \
    X(ibv_free_device_list) \
    X(ibv_open_device) \
    X(ibv_close_device) \
    X(ibv_query_device) \
    X(ibv_query_port) \
    X(_ibv_query_gid_ex) \
    X(ibv_query_pkey) \
    X(ibv_is_fork_initialized) \
    X(ibv_alloc_pd) \
    X(ibv_dealloc_pd) \
    X(ibv_reg_mr_iova2) \
    X(ibv_reg_dmabuf_mr) \
    X(ibv_dereg_mr) \
    X(ibv_create_cq) \
    X(ibv_destroy_cq) \
    X(ibv_create_srq) \
    X(ibv_destroy_srq) \
    X(ibv_create_qp) \
    X(ibv_modify_qp) \
    X(ibv_destroy_qp) \
    X(ibv_query_ece) \
    X(ibv_set_ece) \
    X(ibv_get_async_event) \
    X(ibv_ack_async_event) \
    X(ibv_event_type_str) \
    X(ibv_wc_status_str)

extern struct verbs {
    VERBS_FUNCTIONS(DYNLIB_FIELD)
} verbs;

chorale_status verbs_load(void);

/* Describes errno. `action` reads as in "creating a queue pair". */
chorale_status verbs_fail(const char *action, const char *port_name);

#endif
