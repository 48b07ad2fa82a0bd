/* Sends and receives on the kernels of transfers.cu and stored.cu. With two blocks, a message of up
 * to 1 KiB is eager, and one of up to 16 KiB goes as packets if those are on. */
#include <stdlib.h>

#include "test/kernels/calls.h"

#define MAX_MESSAGES 160
#define STORED "(store_words )+run_transfers"

TestSuite(transfers, .timeout = TEST_SECONDS);

static const char *small_kernel(size_t bytes)
{
    return bytes <= 1024 ? "eager_transfers_4" : "(aligned_)?small_transfers_4";
}

static const size_t sizes[] = {0, 1, 24, 1024, 1025, 2049, 8200, 16384, 16385, 50001};

static void queue_ring(size_t bytes, bool is_misaligned, const char *kernels)
{
    struct message ring[MAX_RANKS];
    for (int rank = 0; rank < ranks.size; rank++)
        ring[rank] = (struct message){rank, (rank + 1) % ranks.size, bytes, is_misaligned};
    messages_queue(ring, (size_t)ranks.size, kernels);
}

/* So many messages from each rank to each other one, which take the first so many sizes in turn. */
static void queue_exchange(int rounds, size_t size_count, const char *kernels)
{
    struct message messages[MAX_MESSAGES];
    size_t count = 0;
    for (int round = 0; round < rounds; round++) {
        for (int from = 0; from < ranks.size; from++) {
            for (int to = 0; to < ranks.size; to++) {
                if (from == to)
                    continue;
                cr_assert_lt(count, MAX_MESSAGES);
                messages[count++] = (struct message){
                    from, to, sizes[(size_t)(round + 3 * from + to) % size_count], round % 3 == 1};
            }
        }
    }
    messages_queue(messages, count, kernels);
}

Test(transfers, ring_is_right_at_every_size)
{
    for (enum path path = PACKETS; path <= INTRANODE; path++) {
        ranks_join((struct setup){3, path});
        for (size_t i = 0; i < 2 * LENGTH(sizes); i++) {
            bool is_packets = path == PACKETS && sizes[i / 2] <= 16384;
            queue_ring(sizes[i / 2], i % 2,
                       is_packets ? small_kernel(sizes[i / 2]) : "transfers_16");
        }
        ranks_leave();
    }
}

Test(transfers, lone_send_meets_lone_receive)
{
    ranks_join((struct setup){2, PACKETS});
    for (size_t i = 0; i < LENGTH(sizes); i++)
        messages_queue(&(struct message){i % 2 == 1, i % 2 == 0, sizes[i]}, 1,
                       sizes[i] <= 16384 ? small_kernel(sizes[i]) : "transfers_16");
    ranks_leave();
}

Test(transfers, rank_sends_to_itself)
{
    ranks_join((struct setup){2, PACKETS});
    messages_queue((struct message[]){{0, 0, 50001}, {0, 1, 77}, {1, 1, 20000}, {1, 1, 3}}, 4,
                   "transfers_16");
    ranks_leave();
}

Test(transfers, groups_of_mixed_sizes_keep_their_order)
{
    for (int size = 2; size <= 4; size++) {
        ranks_join((struct setup){size, size == 3 ? INTRANODE : PACKETS});
        queue_exchange(2, LENGTH(sizes), "transfers_16");
        ranks_check();
        queue_exchange(9, LENGTH(sizes) - 1, "transfers_128");
        ranks_leave();
    }
}

Test(transfers, group_of_more_than_128_is_stored)
{
    for (enum path path = PACKETS; path <= INTRANODE; path++) {
        ranks_join((struct setup){2, path});
        queue_exchange(64, 5, "transfers_128");
        for (int i = 0; i < 2; i++) { /* the second group reuses the memory of the first */
            ranks_check();
            queue_exchange(65, LENGTH(sizes) - 1, STORED);
        }
        ranks_leave();
    }
}

Test(transfers, eager_sends_go_ahead_until_their_ring_is_full)
{
    for (enum path path = PACKETS; path <= INTRANODE; path++) {
        struct message messages[70];
        ranks_join((struct setup){2, path});
        for (size_t i = 0; i < LENGTH(messages); i++)
            messages[i] = (struct message){0, 1, 1024 - i};
        messages_prepare(messages, LENGTH(messages));
        messages_make(messages, 64, 0);
        ranks_finish(0);
        messages_make(messages + 64, LENGTH(messages) - 64, 0);
        ranks_run_a_while();
        cr_assert(launches_are_pending(ranks.streams[0]));
        messages_make(messages, LENGTH(messages), 1);
        ranks_expect_kernels(1, "transfers_128");
        messages_model(messages, LENGTH(messages));
        ranks_leave();
    }
}

/* Lane counters start 80 below their wrap, and the flags of packets 16. */
Test(transfers, messages_survive_the_wrap)
{
    setenv("CHORALE_COUNTERS", "wrap", 1);
    for (enum path path = PACKETS; path <= INTRANODE; path++) {
        ranks_join((struct setup){2, path, .blocks = 1});
        for (int i = 0; i < 2; i++)
            queue_exchange(50, 6, "transfers_128");
        ranks_leave();
    }
}

/* The receiver copies 256 KiB at a time. */
Test(transfers, registered_buffers_skip_staging)
{
    ranks_join((struct setup){2, PACKETS, .registers = true});
    queue_ring(40001, true, "transfers_16");
    ranks_check();
    messages_queue(&(struct message){0, 1, 600000}, 1, "transfers_16");
    ranks_check();
    cr_assert_eq(ranks_zero_copies(0), 2);
    cr_assert_eq(ranks_zero_copies(1), 1);
    ranks_leave();
}

Test(transfers, nine_ranks_exchange_messages)
{
    ranks_join((struct setup){9, PACKETS, .blocks = 1});
    queue_exchange(1, LENGTH(sizes) - 1, "transfers_16");
    ranks_leave();
}

Test(transfers, messages_cross_nodes)
{
    ranks_join((struct setup){3, PACKETS, .ranks_per_node = 2});
    queue_exchange(4, LENGTH(sizes), "transfers_128");
    ranks_check();
    /* A mapped peer still gets packets, and the largest kind of link takes both blocks. */
    messages_queue((struct message[]){{0, 1, 1000}, {2, 2, 1000}}, 2, "eager_transfers_4");
    messages_queue((struct message[]){{0, 2, 300001}, {0, 2, 8}, {2, 1, 8}}, 3, "transfers_128");
    ranks_leave();
}
