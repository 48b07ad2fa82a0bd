/* The host's side of channels on GPU ranks, against the mock driver. A test stands in for a kernel
 * by pushing its commands. */
#include <chorale/device/detail/command.h>
#include <chorale/device/detail/window.h>
#include <string.h>
#include <unistd.h>

#include "test/driver/fixture.h"

enum { BYTES = 4 << 20, PART_BYTES = 700001, SOURCE = 1001, SINK = 2 << 20, POLLS = 50000 };

static struct end {
    char *memory;
    chorale_channel *channel;
    chorale_channel_handle handle;
    struct chorale_hub hub;
    uint64_t tickets;
} ends[2];

static char pattern[PART_BYTES], found[PART_BYTES + 1];

/* Copies on the default stream of the rank's context, as the library's own streams are out of
 * reach. */
static void copy(int rank, void *to, const void *from, size_t bytes)
{
    CUcontext popped;
    cuCtxPushCurrent(mock_context(rank));
    cr_assert_eq(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, NULL), CUDA_SUCCESS);
    cuCtxPopCurrent(&popped);
}

static void begin(const char *transports, unsigned flags, chorale_channel_path path)
{
    fixture_join(2, transports);
    for (size_t i = 0; i < PART_BYTES; i++)
        pattern[i] = (char)(i % 251 + 1);
    for (int rank = 0; rank < 2; rank++) {
        struct end *end = &ends[rank];
        *end = (struct end){0};
        SUCCEEDS(chorale_mem_alloc(CHORALE_MEM_DEVICE, rank, BYTES, (void **)&end->memory));
        SUCCEEDS(chorale_channel_open(end->memory, BYTES, !rank, rank ? flags : 0,
                                      fixture.comms[rank], &end->channel));
    }
    for (int rank = 0; rank < 2; rank++) {
        SUCCEEDS(chorale_channel_describe(ends[rank].channel, &ends[rank].handle));
        cr_assert_eq(ends[rank].handle.path, path);
        copy(rank, &ends[rank].hub, ends[rank].handle.hub, sizeof ends->hub);
    }
    copy(0, ends->memory + SOURCE, pattern, PART_BYTES);
}

static void finish(void (*end_comms)(void))
{
    for (int rank = 0; rank < 2; rank++) {
        chorale_channel_close(ends[rank].channel);
        SUCCEEDS(chorale_mem_free(ends[rank].memory));
    }
    end_comms();
}

static void expect_pattern(int rank, size_t offset)
{
    copy(rank, found, ends[rank].memory + offset, sizeof found);
    cr_assert(memcmp(found, pattern, PART_BYTES) == 0 && !found[PART_BYTES]);
}

static void push(enum chorale_command_kind kind, struct chorale_command command)
{
    struct chorale_fifo_host *fifo = ends->hub.fifo.host;
    size_t entry = ends->tickets++ % CHORALE_FIFO_ENTRIES;
    command.route |= (uint32_t)kind << CHORALE_ROUTE_KIND_SHIFT | ends->handle.index;
    memcpy(&fifo->entries[entry].notice, &command, sizeof command);
    chorale_semaphore_fence();
    chorale_semaphore_set(&fifo->entries[entry].turn, ends->tickets);
}

static void await_word(const uint64_t *word, uint64_t value)
{
    for (int polls = 0; polls < POLLS && chorale_semaphore_read(word) != value; polls++)
        usleep(100);
    cr_assert_eq(chorale_semaphore_read(word), value);
}

static void exchange_from_the_host(void)
{
    SUCCEEDS(chorale_put(ends->channel, SINK + 3, ends->memory + SOURCE, PART_BYTES));
    SUCCEEDS(chorale_signal(ends->channel, 8, 5));
    SUCCEEDS(chorale_wait(ends[1].channel, 8, 5));
    expect_pattern(1, SINK + 3);
    SUCCEEDS(chorale_get(ends->channel, ends->memory + SINK, SINK + 3, PART_BYTES));
    SUCCEEDS(chorale_flush(ends->channel));
    expect_pattern(0, SINK);
}

/* A notice carries the bytes after its semaphore to the same place. */
static void exchange_from_a_kernel(void)
{
    uintptr_t memory = (uintptr_t)ends->memory;
    const uint32_t half = PART_BYTES / 2, last_queue = 3u << CHORALE_ROUTE_QUEUE_SHIFT;
    push(CHORALE_COMMAND_PUT, (struct chorale_command){memory + SOURCE, 64, half, 0});
    push(CHORALE_COMMAND_PUT, (struct chorale_command){memory + SOURCE + half, 64 + half,
                                                       PART_BYTES - half, last_queue});
    push(CHORALE_COMMAND_SIGNAL, (struct chorale_command){.operand = 9, .offset = 16});
    SUCCEEDS(chorale_wait(ends[1].channel, 16, 9));
    expect_pattern(1, 64);
    push(CHORALE_COMMAND_GET, (struct chorale_command){memory + (3 << 20) + 8, 64, PART_BYTES, 0});
    push(CHORALE_COMMAND_FLUSH, (struct chorale_command){0});
    await_word(&ends->hub.status->flushed[ends->handle.index], ends->tickets);
    expect_pattern(0, (3 << 20) + 8);
    push(CHORALE_COMMAND_NOTICE, (struct chorale_command){memory + (3 << 20), 7, PART_BYTES, 0});
    SUCCEEDS(chorale_wait(ends[1].channel, 3 << 20, 7));
    expect_pattern(1, (3 << 20) + 8);
}

static void exchange(const char *transports, unsigned flags, chorale_channel_path path)
{
    begin(transports, flags, path);
    exchange_from_the_host();
    exchange_from_a_kernel();
    finish(fixture_destroy);
}

TestSuite(channels, .init = fixture_open, .timeout = 60);

Test(channels, copy_engines_serve_the_host_and_kernels)
{
    exchange("cuda_ipc", 0, CHORALE_PATH_MAPPED);
    exchange("cuda_ipc", CHORALE_CHANNEL_COPY_ENGINE, CHORALE_PATH_COPY_ENGINE);
}

Test(channels, the_relay_serves_the_host_and_kernels)
{
    exchange("staged", 0, CHORALE_PATH_RELAYED);
    exchange("tcp", CHORALE_CHANNEL_COPY_ENGINE, CHORALE_PATH_RELAYED);
}

static void expect_failure(chorale_status status, const char *words)
{
    await_word(&ends->hub.status->has_failed, 1);
    cr_assert_eq(chorale_comm_status(fixture.comms[0]), status);
    cr_assert_not_null(strstr(chorale_last_error(), words), "%s", chorale_last_error());
    finish(fixture_abort);
}

Test(channels, a_command_out_of_range_is_named_and_releases_kernels)
{
    begin("cuda_ipc", 0, CHORALE_PATH_MAPPED);
    push(CHORALE_COMMAND_OUT_OF_RANGE, (struct chorale_command){.operand = 2, .offset = BYTES - 1});
    expect_failure(CHORALE_ERR_MISMATCH, "outside the 4194304 that rank 1 has");
}

static void close_the_peer(void)
{
    SUCCEEDS(chorale_channel_close(ends[1].channel));
    ends[1].channel = NULL;
}

static void put_after_a_close(const char *transports, unsigned flags, chorale_channel_path path)
{
    begin(transports, flags, path);
    close_the_peer();
    push(CHORALE_COMMAND_PUT, (struct chorale_command){(uintptr_t)ends->memory + SOURCE, 64, 8, 0});
    await_word(&ends->hub.status->has_failed, 1);
    copy(1, found, ends[1].memory + 64, 1);
    cr_assert_eq(*found, 0);
    expect_failure(CHORALE_ERR_PEER, "has closed");
}

Test(channels, a_put_after_the_peer_has_closed_fails_without_a_write)
{
    put_after_a_close("cuda_ipc", 0, CHORALE_PATH_MAPPED);
    put_after_a_close("cuda_ipc", CHORALE_CHANNEL_COPY_ENGINE, CHORALE_PATH_COPY_ENGINE);
    put_after_a_close("staged", 0, CHORALE_PATH_RELAYED);
}

Test(channels, a_get_that_the_peer_closes_on_fails)
{
    begin("cuda_ipc", 0, CHORALE_PATH_MAPPED);
    SUCCEEDS(chorale_get(ends->channel, ends->memory + SINK, 0, PART_BYTES));
    chorale_channel_close(ends[1].channel);
    ends[1].channel = NULL;
    expect_failure(CHORALE_ERR_PEER, "was reading");
}

static void wait_after_a_close(const char *transports, chorale_channel_path path)
{
    begin(transports, 0, path);
    uint64_t *state = (uint64_t *)chorale_address(ends->handle.spare[0]);
    cr_assert_eq(chorale_semaphore_read(state), CHORALE_PEER_OPEN);
    SUCCEEDS(chorale_signal(ends[1].channel, 8, 5));
    close_the_peer();
    await_word(state, CHORALE_PEER_CLOSED);
    SUCCEEDS(chorale_wait(ends->channel, 8, 5));
    chorale_semaphore_set(state, CHORALE_PEER_AWAITED);
    expect_failure(CHORALE_ERR_PEER, "a kernel that waits");
}

Test(channels, a_kernel_sees_that_the_peer_has_closed_and_fails_if_it_still_waits)
{
    wait_after_a_close("cuda_ipc", CHORALE_PATH_MAPPED);
    wait_after_a_close("tcp", CHORALE_PATH_RELAYED);
}

Test(channels, a_kernel_that_waits_past_the_timeout_names_its_peer)
{
    begin("cuda_ipc", 0, CHORALE_PATH_MAPPED);
    chorale_semaphore_set(&ends->hub.status->stall, (uint64_t)21000 << 32 | 1);
    expect_failure(CHORALE_ERR_TIMEOUT, "21.0 s for rank 1");
}
