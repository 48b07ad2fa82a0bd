/* The order in which a batch lists a group's sends and receives. */
#include <criterion/criterion.h>

#include "collectives/comm/pending_ops.h"

enum { RANKS = 5, PEERS = RANKS - 1, CALLS_PER_PEER = 2 };

/* As applications write an exchange: every rank starts with peer 0. A size names its call. */
static void add_exchange(uint32_t rank, struct pending_ops *ops)
{
    static char buffer[CALLS_PER_PEER];
    for (uint32_t call = 0; call < CALLS_PER_PEER; call++)
        for (uint32_t i = 0; i < 2 * RANKS; i++) {
            struct transfer_call transfer = {buffer, call + 1, .peer = i / 2, .sends = i % 2};
            if (transfer.peer != rank)
                cr_assert_eq(pending_ops_add_transfer(ops, &transfer), CHORALE_OK);
        }
    cr_assert_eq(pending_ops_make_batch(ops, &(struct job){.rank = rank, .size = RANKS}),
                 CHORALE_OK);
    cr_assert_eq(ops->batch.send_count, PEERS * CALLS_PER_PEER);
}

Test(pending_ops, each_send_of_an_exchange_meets_its_receive_at_the_same_step)
{
    struct pending_ops ops[RANKS] = {0};
    for (uint32_t rank = 0; rank < RANKS; rank++)
        add_exchange(rank, &ops[rank]);
    for (uint32_t step = 0; step < PEERS * CALLS_PER_PEER; step++)
        for (uint32_t rank = 0; rank < RANKS; rank++) {
            const struct transfer *send = &ops[rank].batch.transfers[step];
            const struct batch *peers = &ops[send->peer].batch;
            const struct transfer *receive = &peers->transfers[peers->send_count + step];
            cr_assert_eq((uint32_t)receive->peer, rank, "at step %u", step);
            cr_assert_eq(send->bytes, step % CALLS_PER_PEER + 1);
            cr_assert_eq(receive->bytes, send->bytes);
        }
    for (uint32_t rank = 0; rank < RANKS; rank++)
        pending_ops_free(&ops[rank]);
}
