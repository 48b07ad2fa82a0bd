/* Domains, memory regions and queues, laid out as rdma-core's mlx5 provider does. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "lib/base.h"
#include "test/nic/state.h"

#define PAGE_BYTES ((size_t)getpagesize())
#define MAX_REQUEST_BYTES 256 /* that the provider allows for, on a reliable queue pair */

/* Memory cannot show every write to one register, so each queue pair gets a word of the page. */
struct thread_domain {
    struct ibv_td td;
    _Atomic uint64_t *page;
    size_t used;
    bool is_on_gpu;
    int users;
};

void *object_create(size_t bytes)
{
    void *object = calloc(1, bytes);
    REQUIRE(object);
    nic_model.live_objects++;
    return object;
}

int object_destroy(void *object)
{
    nic_model.live_objects--;
    free(object);
    return 0;
}

static struct domain *domain_of(struct ibv_pd *pd)
{
    return (struct domain *)pd;
}

static struct thread_domain *thread_domain_of(const struct domain *domain)
{
    return (struct thread_domain *)domain->parent.td;
}

/* A page that is mapped to a GPU stays, because unmapping would wait for kernels. */
static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
    struct thread_domain *domain = object_create(sizeof *domain);
    domain->td.context = context;
    domain->page =
        mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const char *ringer = getenv("NIC_MODEL_DOORBELL");
    if ((domain->is_on_gpu = ringer && strcmp(ringer, "gpu") == 0))
        memory_map_to_gpu(domain->page, PAGE_BYTES);
    return &domain->td;
}

static int dealloc_td(struct ibv_td *td)
{
    struct thread_domain *domain = (struct thread_domain *)td;
    REQUIRE(!domain->users);
    if (!domain->is_on_gpu)
        munmap(domain->page, PAGE_BYTES);
    return object_destroy(domain);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct domain *domain = object_create(sizeof *domain);
    domain->pd.context = context;
    return domain->base = &domain->pd;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *attributes)
{
    REQUIRE(attributes->td && attributes->alloc && attributes->free);
    REQUIRE(attributes->comp_mask ==
            (IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT));
    struct domain *domain = domain_of(ibv_alloc_pd(context));
    domain->base = attributes->pd;
    domain->parent = *attributes;
    domain_of(domain->base)->users++;
    thread_domain_of(domain)->users++;
    return &domain->pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    struct domain *domain = domain_of(pd);
    REQUIRE(!domain->users);
    if (domain->base != pd) {
        domain_of(domain->base)->users--;
        thread_domain_of(domain)->users--;
    }
    return object_destroy(domain);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t bytes, uint64_t iova,
                                unsigned access)
{
    REQUIRE(iova == (uintptr_t)address && bytes);
    struct region *region = object_create(sizeof *region);
    region->mr = (struct ibv_mr){pd->context, pd, address, .length = bytes};
    region->access = (int)access;
    domain_of(pd)->users++;
    memory_add_region(region);
    return &region->mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    memory_remove_region((struct region *)mr);
    domain_of(mr->pd)->users--;
    return object_destroy(mr);
}

static void *allocate_in(struct domain *domain, size_t bytes, size_t alignment, uint64_t type)
{
    void *memory =
        domain->parent.alloc(&domain->pd, domain->parent.pd_context, bytes, alignment, type);
    REQUIRE((uintptr_t)memory % alignment == 0);
    return memory ? memset(memory, 0, bytes) : (errno = ENOMEM, NULL);
}

static uint32_t round_up_to_power(uint64_t value)
{
    return (uint32_t)round_down_to_power(2 * value - 1);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int length, void *owner,
                             struct ibv_comp_channel *channel, int vector)
{
    struct completion_queue *cq = object_create(sizeof *cq);
    cq->cq.context = context;
    cq->length = round_up_to_power((uint64_t)length + 1);
    return &cq->cq;
}

/* Nobody moves a consumer index, so the queue would overrun. */
static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
                                      struct ibv_cq_init_attr_ex *shape)
{
    REQUIRE(shape->comp_mask == (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD));
    REQUIRE(shape->flags == IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
    struct completion_queue *cq = (void *)ibv_create_cq(context, (int)shape->cqe, NULL, NULL, 0);
    cq->domain = domain_of(shape->parent_domain);
    cq->domain->users++;
    cq->entries =
        allocate_in(cq->domain, cq->length * sizeof *cq->entries, PAGE_BYTES, MLX5DV_RES_TYPE_CQ);
    if (!cq->entries) {
        ibv_destroy_cq(&cq->cq);
        return NULL;
    }
    for (uint32_t i = 0; i < cq->length; i++)
        cq->entries[i].op_own = MLX5_CQE_INVALID << 4;
    return &cq->cq_ex;
}

int ibv_destroy_cq(struct ibv_cq *handle)
{
    struct completion_queue *cq = (struct completion_queue *)handle;
    REQUIRE(!cq->users);
    if (cq->domain)
        cq->domain->users--;
    return object_destroy(cq);
}

static void lock_pairs(void)
{
    engine_lock();
    pthread_mutex_lock(&memory_lock);
}

static void unlock_pairs(void)
{
    pthread_mutex_unlock(&memory_lock);
    engine_unlock();
}

static bool lay_out_queue(struct domain *domain, uint32_t requests, struct queue_pair *pair)
{
    struct thread_domain *thread_domain = thread_domain_of(domain);
    REQUIRE(thread_domain->used < PAGE_BYTES / sizeof *pair->doorbell);
    pair->doorbell = &thread_domain->page[thread_domain->used++];
    pair->length = round_up_to_power((uint64_t)requests * MAX_REQUEST_BYTES) / MLX5_SEND_WQE_BB;
    pair->entries = allocate_in(domain, (size_t)pair->length * MLX5_SEND_WQE_BB, PAGE_BYTES,
                                MLX5DV_RES_TYPE_QP);
    pair->record = allocate_in(domain, 8, 8, MLX5DV_RES_TYPE_DBR);
    pair->in_flight = calloc(pair->length, sizeof *pair->in_flight);
    return pair->entries && pair->record && pair->in_flight;
}

/* Only a queue pair of a parent domain has a queue. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *shape)
{
    static uint32_t last_number = 0xa1b2c3;
    REQUIRE(shape->qp_type == IBV_QPT_RC && shape->send_cq && shape->recv_cq && !shape->sq_sig_all);
    struct domain *domain = domain_of(pd);
    struct queue_pair *pair = object_create(sizeof *pair);
    pair->qp = (struct ibv_qp){.context = pd->context, .pd = pd, .send_cq = shape->send_cq};
    pair->max_inline_bytes = shape->cap.max_inline_data;
    domain->users++;
    ((struct completion_queue *)shape->send_cq)->users++;
    bool has_memory = domain->base == pd || lay_out_queue(domain, shape->cap.max_send_wr, pair);
    lock_pairs();
    pair->qp.qp_num = ++last_number;
    LIST_INSERT_HEAD(&queue_pairs, pair, link);
    unlock_pairs();
    if (!has_memory)
        ibv_destroy_qp(&pair->qp);
    return has_memory ? &pair->qp : NULL;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    struct queue_pair *pair = (struct queue_pair *)qp;
    REQUIRE(mask & IBV_QP_STATE && attributes->qp_state == qp->state + 1);
    lock_pairs();
    qp->state = attributes->qp_state;
    if (qp->state == IBV_QPS_INIT)
        pair->access = (int)attributes->qp_access_flags;
    if (qp->state == IBV_QPS_RTR) {
        pair->peer_pid = (pid_t)attributes->ah_attr.grh.dgid.global.interface_id;
        pair->peer_number = attributes->dest_qp_num;
    }
    unlock_pairs();
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct queue_pair *pair = (struct queue_pair *)qp;
    lock_pairs();
    LIST_REMOVE(pair, link);
    unlock_pairs();
    domain_of(qp->pd)->users--;
    ((struct completion_queue *)qp->send_cq)->users--;
    free(pair->in_flight);
    return object_destroy(pair);
}

int mlx5dv_init_obj(struct mlx5dv_obj *objects, uint64_t types)
{
    REQUIRE(types == (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ) && !objects->qp.out->comp_mask);
    const struct queue_pair *pair = (struct queue_pair *)objects->qp.in;
    const struct completion_queue *cq = (struct completion_queue *)objects->cq.in;
    *objects->qp.out = (struct mlx5dv_qp){.dbrec = pair->record,
                                          .sq = {pair->entries, pair->length, MLX5_SEND_WQE_BB},
                                          .bf.reg = pair->doorbell};
    *objects->cq.out = (struct mlx5dv_cq){
        .buf = cq->entries, .cqe_cnt = cq->length, .cqe_size = sizeof *cq->entries};
    return 0;
}

void objects_add_verbs(struct verbs_context *context)
{
    context->alloc_td = alloc_td;
    context->dealloc_td = dealloc_td;
    context->alloc_parent_domain = alloc_parent_domain;
    context->create_cq_ex = create_cq_ex;
}
