/* The thread that serves doorbells: it fetches requests, performs them, and writes completions. */
#include <endian.h>
#include <sched.h>
#include <string.h>

#include "test/nic/state.h"

#define MAX_STEPS 32       /* of one queue pair in a row */
#define START_UP_WRITES 40 /* of the trials, which are spared */
#define MAX_DELAY_US 200
#define IDLE_PASSES 2000 /* before it sleeps between passes */

struct nic_model nic_model;
struct queue_pairs queue_pairs;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int waiters;
static atomic_bool is_running;
static pthread_t thread;

void engine_lock(void)
{
    waiters++;
    pthread_mutex_lock(&lock);
    waiters--;
}

void engine_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static uint64_t random_below(uint64_t end)
{
    static unsigned seed;
    return (uint64_t)rand_r(&seed) % end;
}

static uint8_t opcode_of(const struct request *request)
{
    return (uint8_t)be32toh(request->control.opmod_idx_opcode);
}

static const char *entry_of(const struct queue_pair *pair, uint64_t index)
{
    return pair->entries + index % pair->length * MLX5_SEND_WQE_BB;
}

/* The doorbell is a copy of a request's first 8 bytes. The record must be there before it. */
static void take_doorbell(struct queue_pair *pair)
{
    uint64_t word = *pair->doorbell ? atomic_exchange(pair->doorbell, 0) : 0;
    if (!word)
        return;
    uint16_t index = (uint16_t)(be32toh((uint32_t)word) >> 8);
    uint64_t count = pair->rung + (uint16_t)(index + 1 - pair->rung);
    uint32_t record = be32toh(__atomic_load_n(&pair->record[MLX5_SND_DBR], __ATOMIC_ACQUIRE));
    REQUIRE(pair->qp.state == IBV_QPS_RTS);
    REQUIRE(count > pair->rung && count - pair->completed <= pair->length);
    REQUIRE(record <= UINT16_MAX && (uint16_t)(record - count) <= pair->length);
    REQUIRE(!pair->record[MLX5_RCV_DBR]);
    REQUIRE(memcmp(&word, entry_of(pair, count - 1), sizeof word) == 0);
    nic_model.full_queues +=
        count - pair->completed + 2 > ((struct completion_queue *)pair->qp.send_cq)->length;
    pair->rung = count;
}

static void check_format(const struct queue_pair *pair, const struct request *request)
{
    uint8_t opcode = opcode_of(request), flags = request->control.fm_ce_se;
    REQUIRE(opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_READ);
    REQUIRE(!(flags & ~(MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_FENCE)));
    struct mlx5_wqe_ctrl_seg control = {0};
    mlx5dv_set_ctrl_seg(&control, (uint16_t)pair->fetched, opcode, 0, pair->qp.qp_num, flags,
                        sizeof *request / 16, 0, 0);
    REQUIRE(memcmp(&control, &request->control, sizeof control) == 0 && !request->remote.reserved);
    uint32_t bytes = be32toh(request->local.byte_count);
    if (bytes & MLX5_INLINE_SEG)
        REQUIRE(opcode == MLX5_OPCODE_RDMA_WRITE &&
                bytes - MLX5_INLINE_SEG <= pair->max_inline_bytes &&
                bytes - MLX5_INLINE_SEG <= sizeof request->inlined.bytes);
    else
        REQUIRE(bytes && bytes <= MAX_MESSAGE_BYTES); /* to the NIC, 0 is 2 GiB */
}

static bool access_locally(const struct queue_pair *pair, const struct request *request, int access,
                           char *buffer)
{
    const struct mlx5_wqe_data_seg *local = &request->local;
    struct range range = {be64toh(local->addr), be32toh(local->byte_count), be32toh(local->lkey)};
    pthread_mutex_lock(&memory_lock);
    bool is_allowed = memory_access(&pair->qp, range, access, buffer);
    pthread_mutex_unlock(&memory_lock);
    return is_allowed;
}

/* Returns the syndrome, or 0. */
static uint8_t perform(const struct queue_pair *pair, const struct request *request)
{
    uint64_t fails_in = nic_model.fails_in;
    if (fails_in && nic_model.writes > START_UP_WRITES && !random_below(fails_in))
        return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    uint32_t length = be32toh(request->local.byte_count);
    struct range remote = {be64toh(request->remote.raddr), length & ~MLX5_INLINE_SEG,
                           be32toh(request->remote.rkey)};
    bool writes = opcode_of(request) == MLX5_OPCODE_RDMA_WRITE;
    char *buffer = malloc(remote.bytes);
    REQUIRE(buffer);
    uint8_t syndrome = 0;
    if (length & MLX5_INLINE_SEG)
        memcpy(buffer, request->inlined.bytes, remote.bytes);
    else if (writes && !access_locally(pair, request, 0, buffer))
        syndrome = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    if (!syndrome)
        syndrome = wire_transfer(pair, remote, writes, buffer);
    if (!syndrome && !writes && !access_locally(pair, request, IBV_ACCESS_LOCAL_WRITE, buffer))
        syndrome = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    free(buffer);
    ++*(writes ? &nic_model.writes : &nic_model.reads);
    return syndrome;
}

static bool has_read_in_flight(const struct queue_pair *pair)
{
    for (uint64_t index = pair->completed; index < pair->fetched; index++)
        if (opcode_of(&pair->in_flight[index % pair->length].request) == MLX5_OPCODE_RDMA_READ)
            return true;
    return false;
}

/* A write is performed when it is fetched, and a read when it completes. */
static bool fetch(struct queue_pair *pair)
{
    struct fetched *next = &pair->in_flight[pair->fetched % pair->length];
    if (pair->fetched == pair->rung)
        return false;
    memcpy(&next->request, entry_of(pair, pair->fetched), sizeof next->request);
    check_format(pair, &next->request);
    if (next->request.control.fm_ce_se & MLX5_WQE_CTRL_FENCE && has_read_in_flight(pair))
        return false;
    next->syndrome = pair->has_failed ? MLX5_CQE_SYNDROME_WR_FLUSH_ERR
                     : opcode_of(&next->request) == MLX5_OPCODE_RDMA_WRITE
                         ? perform(pair, &next->request)
                         : 0;
    pair->has_failed |= next->syndrome;
    pair->fetched++;
    return true;
}

static void write_completion(const struct queue_pair *pair, const struct fetched *done)
{
    struct completion_queue *cq = (struct completion_queue *)pair->qp.send_cq;
    union {
        struct mlx5_cqe64 fields;
        struct mlx5_err_cqe error;
        uint64_t words[8];
    } entry = {.error = {.syndrome = done->syndrome}};
    entry.fields.sop_drop_qpn =
        htobe32((uint32_t)opcode_of(&done->request) << 24 | pair->qp.qp_num);
    entry.fields.wqe_counter = htobe16((uint16_t)pair->completed);
    entry.fields.signature = (uint8_t)random_below(256);
    entry.fields.op_own = (uint8_t)((done->syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ) << 4);
    mlx5dv_set_cqe_owner(&entry.fields, cq->produced / cq->length % 2);
    uint64_t *words = (uint64_t *)&cq->entries[cq->produced++ % cq->length];
    for (size_t i = 0; i < 8; i++)
        __atomic_store_n(&words[i], entry.words[i], __ATOMIC_RELEASE);
}

static void complete(struct queue_pair *pair)
{
    struct fetched *done = &pair->in_flight[pair->completed % pair->length];
    /* The NIC may fetch a request again until it has completed. */
    REQUIRE(memcmp(&done->request, entry_of(pair, pair->completed), sizeof done->request) == 0);
    if (pair->is_flushing)
        done->syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    else if (!done->syndrome && opcode_of(&done->request) == MLX5_OPCODE_RDMA_READ)
        done->syndrome = perform(pair, &done->request);
    pair->has_failed |= pair->is_flushing |= done->syndrome != 0;
    if (done->syndrome || done->request.control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE)
        write_completion(pair, done);
    if (++pair->completed > nic_model.longest_queue)
        nic_model.longest_queue = pair->completed;
}

static bool serve_pair(struct queue_pair *pair)
{
    take_doorbell(pair);
    bool has_work = pair->completed < pair->rung;
    for (uint64_t steps = random_below(MAX_STEPS); steps && pair->completed < pair->rung; steps--)
        if ((pair->fetched > pair->completed && random_below(2)) || !fetch(pair))
            complete(pair);
    return has_work;
}

static void *run(void *unused)
{
    for (unsigned idle_passes = 0; is_running; idle_passes++) {
        pthread_mutex_lock(&lock);
        struct queue_pair *pair;
        LIST_FOREACH (pair, &queue_pairs, link)
            if (pair->doorbell && !nic_model.is_paused && serve_pair(pair))
                idle_passes = 0;
        pthread_mutex_unlock(&lock);
        if (waiters || idle_passes > IDLE_PASSES || !random_below(64))
            usleep((useconds_t)random_below(MAX_DELAY_US));
        else
            sched_yield();
    }
    return unused;
}

void engine_start(void)
{
    const char *fails_in = getenv("NIC_MODEL_FAILS_IN");
    if (fails_in)
        nic_model.fails_in = strtoull(fails_in, NULL, 10);
    is_running = true;
    REQUIRE(pthread_create(&thread, NULL, run, NULL) == 0);
}

void engine_stop(void)
{
    is_running = false;
    REQUIRE(pthread_join(thread, NULL) == 0);
}
