#include "test/kernels/scenarios.h"

#include <stdlib.h>
#include <string.h>

#include "lib/names.h"

static const char *const kernels_of[] = {[PACKETS] = ANY_PACKETS,
                                         [INTRANODE] = "(shifting_)?intranode_[0-9]+",
                                         [PIPELINE] = "(wide_)?pipeline"};

const chorale_type common_types[] = {CHORALE_FLOAT32, CHORALE_BFLOAT16, CHORALE_FLOAT16};

void run_collectives(enum collective end, size_t count, const char *kernels)
{
    static int turn;
    for (enum collective collective = 0; collective < end; collective++) {
        for (int is_in_place = 0; is_in_place < 2; is_in_place++, turn++) {
            bool is_misaligned = (is_in_place + collective + ranks.size) % 2;
            /* The intranode kernel cannot wait for a part to leave before it is overwritten. */
            bool overwrites = is_in_place && collective == ALLTOALL && strstr(kernels, "intranode");
            /* Between nodes, these have no level for the stepwise kernel to go by. */
            bool is_flat = (collective == GATHER || collective == SCATTER ||
                            (collective == ALLTOALL && !ranks.is_grid)) &&
                           strcmp(kernels, "stepwise") == 0;
            /* These share most of their code with others, so one placement will do. */
            bool scans = collective == SCAN || collective == EXSCAN;
            if ((scans || collective >= GATHERV) &&
                is_in_place == (int)(collective + ranks.size / 2) % 2)
                continue;
            call_queue((struct call){collective, is_misaligned ? count | 1 : count,
                                     common_types[turn % LENGTH(common_types)],
                                     turn % 5 || scans ? CHORALE_SUM : CHORALE_AVG,
                                     turn / 2 % ranks.size, is_in_place, is_misaligned},
                       scans                   ? "[a-z_0-9]+"
                       : overwrites || is_flat ? kernels_of[PIPELINE]
                                               : kernels);
        }
        if (collective % 3 == 2)
            ranks_check();
    }
    ranks_check();
}

void run_barrier(const char *kernels)
{
    for (int rank = 0; rank < ranks.size; rank++) {
        if (rank == ranks.size - 1) {
            ranks_run_a_while();
            for (int early = 0; early < rank; early++)
                cr_assert(launches_are_pending(ranks.streams[early]), "rank %d has passed", early);
        }
        ASSERT_OK(chorale_barrier(ranks.comms[rank], ranks.streams[rank]));
        ranks_expect_kernels(rank, kernels);
    }
    ranks_check();
}

void run_types_and_operators(size_t bytes, const char *kernels)
{
    int turn = 0;
    for (chorale_type type = 0; chorale_type_name(type); type++) {
        for (chorale_op op = 0; op <= REFERENCE_PREMUL_SUM; op++) {
            if (!reference_takes(type, op) || reduction_is_elementwise(type, op))
                continue;
            bool is_misaligned = turn++ % 4 == 3;
            call_queue((struct call){ALLREDUCE, bytes / chorale_type_bytes(type) + is_misaligned,
                                     type, op, .is_misaligned = is_misaligned},
                       op == REFERENCE_PREMUL_SUM && ranks.is_grid ? "pipeline" : kernels);
        }
        ranks_check();
    }
}

/* Each integer type gets one logical operator. A rank that only copies may take another kernel. */
void run_elementwise_reductions(size_t bytes)
{
    static const enum collective collectives[] = {ALLREDUCE, REDUCE_SCATTER,  SCAN,     REDUCE,
                                                  EXSCAN,    REDUCE_SCATTERV, ALLREDUCE};
    int turn = ranks.size;
    for (chorale_type type = 0; type < REFERENCE_TYPES; type++) {
        for (chorale_op op = 0; op <= CHORALE_MAXLOC; op++) {
            if (!reference_takes(type, op) || !reduction_is_elementwise(type, op))
                continue;
            if (type_is_integer(type) && (type + op + ranks.size) % 3)
                continue;
            turn++;
            call_queue((struct call){collectives[turn % LENGTH(collectives)],
                                     bytes / chorale_type_bytes(type) + turn % 2, type, op,
                                     turn % ranks.size, turn % 3 == 0, turn % 4 < 2},
                       "pipeline|(shifting_)?intranode_[0-9]+");
        }
        ranks_check();
    }
}

void run_chain(enum path path, size_t count, int calls)
{
    struct call call = call_prepare(
        (struct call){ALLREDUCE, count, CHORALE_FLOAT32, CHORALE_SUM, .is_in_place = true});
    for (int i = 0; i < calls; i++)
        call_repeat(&call, kernels_of[path]);
    ranks_check();
}

void run_across_the_wrap(enum path path, size_t count)
{
    setenv("CHORALE_COUNTERS", "wrap", 1);
    ranks_join((struct setup){2, path, .blocks = 1});
    run_chain(path, count, 42);
    ranks_leave();
}

void run_with_late_rank(enum path path, size_t count)
{
    ranks_join((struct setup){3, path, .blocks = 1});
    struct call call = call_prepare((struct call){ALLREDUCE, count, CHORALE_FLOAT32, CHORALE_SUM});
    for (int rank = 0; rank < ranks.size; rank++) {
        if (rank == ranks.size - 1)
            ranks_run_a_while();
        ASSERT_OK(call_make(&call, rank));
        ranks_expect_kernels(rank, kernels_of[path]);
    }
    call_model(&call);
    ranks_leave();
}

void run_registered(enum path path)
{
    static const enum collective symmetric[] = {ALLREDUCE, REDUCE_SCATTER, ALLGATHER, ALLTOALL};
    ranks_join((struct setup){3, path, .registers = true});
    size_t calls = 0;
    for (size_t i = 0; i < LENGTH(symmetric); i++) {
        for (int variant = 0; variant < 2; variant++, calls++)
            call_queue((struct call){symmetric[i], 6000 + variant, common_types[calls % 3],
                                     path == PIPELINE && i < 2 && variant ? REFERENCE_PREMUL_SUM
                                                                          : CHORALE_SUM,
                                     .is_in_place = variant && symmetric[i] != ALLTOALL,
                                     .is_misaligned = variant},
                       kernels_of[path]);
    }
    ranks_check();
    for (int rank = 0; rank < ranks.size; rank++)
        cr_assert_eq(ranks_zero_copies(rank), calls);
    ranks_leave();
}

char *use_managed_buffer(int rank)
{
    char *before = ranks.buffers[rank];
    int gpu;
    ASSERT_OK(chorale_comm_device(ranks.comms[rank], &gpu));
    ASSERT_OK(
        chorale_mem_alloc(CHORALE_MEM_MANAGED, gpu, BUFFER_BYTES, (void **)&ranks.buffers[rank]));
    return before;
}

void restore_buffer(int rank, char *before)
{
    ASSERT_OK(chorale_mem_free(ranks.buffers[rank]));
    ranks.buffers[rank] = before;
}

void run_with_one_rank_unregistered(enum path path)
{
    ranks_join((struct setup){3, path, .registers = true});
    char *registered = use_managed_buffer(1);
    run_chain(path, 6001, 3);
    cr_assert_eq(ranks_zero_copies(0), 0);
    restore_buffer(1, registered);
    run_chain(path, 6001, 1);
    cr_assert_eq(ranks_zero_copies(0), 1);
    ranks_leave();
}

struct ml_rank ml_rank_at(int rank)
{
    return (struct ml_rank){rank, ranks.size, ranks.nodes};
}

size_t ml_queue(struct ml_call call, const char *kernels)
{
    const size_t at = ranks_reserve(ml_bytes(&call, ranks.size), "call %d of %zu rows of %zu %s",
                                    call.kind, call.rows, call.width, chorale_type_name(call.type));
    for (int rank = 0; rank < ranks.size; rank++) {
        ml_make_images(&call, ml_rank_at(rank), ranks.buffers[rank] + at,
                       ranks.expected[rank] + at);
        ASSERT_OK(ml_launch(&call, ml_rank_at(rank), ranks.buffers[rank] + at, ranks.comms[rank],
                            ranks.streams[rank]));
        ranks_expect_kernels(rank, kernels);
    }
    return at;
}

void run_long_norms(const char *kernels)
{
    ml_queue((struct ml_call){ML_NORM, CHORALE_FLOAT32, 101, .width = 524}, kernels);
    ml_queue((struct ml_call){ML_NORM, CHORALE_BFLOAT16, 37, 2888, .is_in_place = true}, kernels);
}
