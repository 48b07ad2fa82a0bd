/* The model's device and port, and the verbs that it refuses. */
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "test/nic/state.h"

#undef ibv_get_device_list
#undef ibv_query_port

static struct ibv_device device = {.transport_type = IBV_TRANSPORT_IB, .name = "mlx5_model"};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int open_count;

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[] = {&device, NULL};
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

bool mlx5dv_is_supported(struct ibv_device *asked)
{
    return asked == &device;
}

struct ibv_context *ibv_open_device(struct ibv_device *asked)
{
    struct verbs_context *extended = object_create(sizeof *extended);
    *extended = (struct verbs_context){
        .sz = sizeof *extended,
        .context = {.device = asked,
                    .async_fd = eventfd(0, EFD_CLOEXEC),
                    .abi_compat = __VERBS_ABI_IS_EXTENDED}}; // NOLINT(performance-no-int-to-ptr)
    objects_add_verbs(extended);
    pthread_mutex_lock(&lock);
    if (!open_count++) {
        wire_start();
        engine_start();
    }
    pthread_mutex_unlock(&lock);
    return &extended->context;
}

int ibv_close_device(struct ibv_context *context)
{
    pthread_mutex_lock(&lock);
    if (!--open_count) {
        engine_stop();
        wire_stop();
    }
    pthread_mutex_unlock(&lock);
    close(context->async_fd);
    return object_destroy(verbs_get_ctx(context));
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    *attributes = (struct ibv_device_attr){.phys_port_cnt = 1, .max_cqe = 1 << 22};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out)
{
    *(struct ibv_port_attr *)out = (struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
                                                          .active_mtu = IBV_MTU_4096,
                                                          .gid_tbl_len = 1,
                                                          .max_msg_sz = MAX_MESSAGE_BYTES,
                                                          .link_layer = IBV_LINK_LAYER_ETHERNET};
    return 0;
}

/* The GID names the process. */
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t bytes)
{
    *entry = (struct ibv_gid_entry){.gid.global.interface_id = (uint64_t)wire_address()};
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

/* The model locks no memory, so the machine's limit must not keep buffers from being registered. */
int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    *limit = (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
    return resource == RLIMIT_MEMLOCK ? 0 : prlimit(0, resource, NULL, limit);
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    return status == IBV_WC_RETRY_EXC_ERR    ? "retries exceeded"
           : status == IBV_WC_REM_ACCESS_ERR ? "access refused by the peer"
                                             : "another error";
}

#define REFUSE(type, result, function, ...) \
    type function(__VA_ARGS__) \
    { \
        errno = EOPNOTSUPP; \
        return result; \
    }

REFUSE(struct ibv_mr *, NULL, ibv_reg_dmabuf_mr, struct ibv_pd *pd, uint64_t offset, size_t bytes,
       uint64_t address, int fd, int access)
REFUSE(struct ibv_srq *, NULL, ibv_create_srq, struct ibv_pd *pd, struct ibv_srq_init_attr *shape)
REFUSE(int, EOPNOTSUPP, ibv_destroy_srq, struct ibv_srq *srq)
REFUSE(int, EOPNOTSUPP, ibv_query_ece, struct ibv_qp *qp, struct ibv_ece *ece)
REFUSE(int, EOPNOTSUPP, ibv_set_ece, struct ibv_qp *qp, struct ibv_ece *ece)
REFUSE(int, -1, ibv_query_pkey, struct ibv_context *context, uint8_t port, int index, __be16 *key)
REFUSE(int, -1, ibv_get_async_event, struct ibv_context *context, struct ibv_async_event *event)
REFUSE(void, , ibv_ack_async_event, struct ibv_async_event *event)
REFUSE(const char *, "", ibv_event_type_str, enum ibv_event_type type)
