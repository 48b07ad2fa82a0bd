/* The calls of chorale_channel.h, for a crew of threads; see crew.h. All its members make each call
 * with the same arguments, and what any of them wrote before a call is in place for it. Buffers are
 * in global memory.
 *
 * A call returns false, to the whole crew, if it has found that the communicator has failed. The
 * kernel should then end. A range that lies outside the peer's memory is such a failure. */
#ifndef CHORALE_DEVICE_CHANNEL_CUH
#define CHORALE_DEVICE_CHANNEL_CUH

#include "crew.h"
#include "detail/command.h"
#include "detail/lane.h"
#include "detail/spin_timer.cuh"

namespace chorale
{

using channel = chorale_channel_handle;

namespace detail
{

constexpr size_t max_copy_bytes = size_t{1} << 30, min_queue_bytes = 64 * 1024;

/* Bounds a spin wait, which calls should_abort() after each poll that fails. It reports a long wait
 * to the host, and also a wait for a store from a peer that has closed the channel. */
class spin_timeout
{
  public:
    __device__ __forceinline__ bool should_abort(const channel &on, int peer,
                                                 bool awaits_store = true)
    {
        constexpr uint64_t millisecond = 1000000;
        if (!timer.count_poll())
            return false;
        uint64_t waited_ns = timer.waited_ns();
        chorale_hub_status *status = on.hub->status;
        if (peer != on.rank && waited_ns > 10 * millisecond)
            chorale_semaphore_set(&status->stall, waited_ns / millisecond << 32 | peer);
        auto *state = reinterpret_cast<uint64_t *>(on.spare[0]);
        if (peer_has_closed)
            chorale_semaphore_set(state, CHORALE_PEER_AWAITED);
        else if (awaits_store && peer != on.rank && state)
            peer_has_closed = chorale_semaphore_read(state) != CHORALE_PEER_OPEN;
        return chorale_semaphore_peek(&status->has_failed);
    }

  private:
    bool peer_has_closed = false;
    spin_timer timer;
};

/* Spins until `poll` holds, for one thread. Returns false if the communicator has failed. */
template <typename Poll>
__device__ __forceinline__ bool await(const channel &on, int peer, Poll poll,
                                      bool awaits_store = true)
{
    for (spin_timeout timeout; !poll();)
        if (timeout.should_abort(on, peer, awaits_store))
            return false;
    return true;
}

/* A barrier that returns whether `ok` holds in every member. */
__device__ __forceinline__ bool all_ok(chorale_crew crew, bool ok)
{
    return !chorale_crew_any(crew, !ok);
}

/* Pushes a command into the channel proxy's FIFO, and returns its ticket. */
static __device__ __noinline__ uint64_t push(const chorale_hub *hub, chorale_command command)
{
    chorale_notice notice;
    memcpy(&notice, &command, sizeof notice);
    return chorale_fifo_push(&hub->fifo, notice);
}

__device__ __forceinline__ uint64_t push_command(const channel &on, chorale_command_kind kind,
                                                 uint64_t operand = 0, size_t offset = 0,
                                                 size_t bytes = 0, uint32_t queue = 0)
{
    uint32_t route = static_cast<uint32_t>(kind) << CHORALE_ROUTE_KIND_SHIFT |
                     queue << CHORALE_ROUTE_QUEUE_SHIFT | on.index;
    return push(on.hub, {operand, offset, static_cast<uint32_t>(bytes), route});
}

__device__ __forceinline__ chorale_nic_route nic_route_of(const channel &on)
{
    uint64_t keys = on.spare[CHORALE_SPARE_KEYS];
    return {reinterpret_cast<chorale_nic_queue *>(on.spare[CHORALE_SPARE_NIC_QUEUE]),
            reinterpret_cast<uintptr_t>(on.memory), on.spare[CHORALE_SPARE_PEER_START],
            static_cast<uint32_t>(keys), static_cast<uint32_t>(keys >> 32)};
}

__device__ __forceinline__ bool drives_nic(const channel &on)
{
    return on.spare[CHORALE_SPARE_NIC_QUEUE];
}

__device__ __forceinline__ nic_watch watch_of(const chorale_hub *hub)
{
    return {&hub->status->has_failed, &hub->status->stall};
}

static __device__ __noinline__ void post_to_nic(const chorale_hub *hub, chorale_nic_route route,
                                                nic_transfer transfer)
{
    nic_post(route, watch_of(hub), transfer);
}

__device__ __forceinline__ bool fits(const channel &on, size_t offset, size_t bytes)
{
    return offset <= on.peer_bytes && bytes <= on.peer_bytes - offset;
}

/* Reports a usage error to the host, and waits until the host has failed the communicator. */
static __device__ __noinline__ bool refuse(chorale_crew crew, channel on, chorale_command_kind kind,
                                           uint64_t operand, size_t offset)
{
    if (chorale_crew_leads(crew)) {
        push_command(on, kind, operand, offset);
        await(on, on.rank, [] { return false; });
    }
    return all_ok(crew, false);
}

__device__ __forceinline__ size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Copies the unaligned head and tail separately, so that they do not slow the middle. */
static __device__ __noinline__ void copy(chorale_crew crew, char *to, const char *from,
                                         size_t bytes)
{
    for (size_t span; bytes; to += span, from += span, bytes -= span) {
        size_t head = -low_bits(to) % vector_bytes;
        span = head || bytes < vector_bytes
                   ? smaller(bytes, head ? head : bytes)
                   : smaller(bytes / vector_bytes * vector_bytes, max_copy_bytes);
        chorale_crew_copy(crew, {const_cast<char *>(from), true}, {to, true},
                          static_cast<uint32_t>(span));
    }
}

/* Asks the host for a copy. On copy engines it is split among the first members, which each use a
 * different queue. The last share has the remainder. */
__device__ __forceinline__ void push_copy(chorale_crew crew, const channel &on,
                                          chorale_command_kind kind, const void *buffer,
                                          size_t offset, size_t bytes)
{
    size_t queues =
        on.path == CHORALE_PATH_COPY_ENGINE ? smaller(crew.size, CHORALE_COPY_QUEUES) : 1;
    size_t shares = bytes < min_queue_bytes ? 1 : smaller(bytes / min_queue_bytes, queues);
    if (crew.member >= shares)
        return;
    size_t share = bytes / shares / CHORALE_LINE_BYTES * CHORALE_LINE_BYTES;
    size_t at = crew.member * share, end = crew.member + 1 == shares ? bytes : at + share;
    for (; at < end; at += max_copy_bytes)
        push_command(on, kind, reinterpret_cast<uintptr_t>(buffer) + at, offset + at,
                     smaller(end - at, max_copy_bytes),
                     (on.index + crew.member) % CHORALE_COPY_QUEUES);
}

/* Waits until the channel's earlier commands have taken effect. For one thread. */
__device__ __forceinline__ bool flush_commands(const channel &on)
{
    uint64_t ticket = push_command(on, CHORALE_COMMAND_FLUSH);
    const uint64_t *flushed = &on.hub->status->flushed[on.index];
    return await(
        on, on.peer, [=] { return chorale_semaphore_read(flushed) > ticket; }, false);
}

/* The NIC has a key only for the channel's memory. The host copies any other buffer, and must have
 * done so before the NIC gets a signal. For a crew's leader. */
static __device__ __noinline__ void copy_by_nic(chorale_crew crew, channel on,
                                                chorale_command_kind kind, char *buffer,
                                                size_t offset, size_t bytes)
{
    size_t start = reinterpret_cast<uintptr_t>(buffer) - reinterpret_cast<uintptr_t>(on.memory);
    if (start > on.bytes || bytes > on.bytes - start) {
        push_copy(crew, on, kind, buffer, offset, bytes);
        flush_commands(on);
        return;
    }
    uint8_t opcode = kind == CHORALE_COMMAND_PUT ? CHORALE_NIC_WRITE : CHORALE_NIC_READ;
    for (size_t at = 0; at < bytes; at += max_copy_bytes)
        post_to_nic(on.hub, nic_route_of(on),
                    {opcode, static_cast<uint32_t>(smaller(bytes - at, max_copy_bytes)),
                     reinterpret_cast<uintptr_t>(buffer) + at, offset + at, false, 0, 0});
}

template <chorale_command_kind Kind>
__device__ __forceinline__ bool transfer(chorale_crew crew, const channel &on, char *buffer,
                                         size_t offset, size_t bytes)
{
    chorale_crew_sync(crew);
    if (!fits(on, offset, bytes))
        return refuse(crew, on, CHORALE_COMMAND_OUT_OF_RANGE, bytes, offset);
    if (on.path == CHORALE_PATH_MAPPED && Kind == CHORALE_COMMAND_PUT)
        copy(crew, on.peer_memory + offset, buffer, bytes);
    else if (on.path == CHORALE_PATH_MAPPED)
        copy(crew, buffer, on.peer_memory + offset, bytes);
    else if (!drives_nic(on))
        push_copy(crew, on, Kind, buffer, offset, bytes);
    else if (chorale_crew_leads(crew) && bytes)
        copy_by_nic(crew, on, Kind, buffer, offset, bytes);
    return true;
}

/* For one thread. */
__device__ __forceinline__ bool flush(const channel &on)
{
    if (on.path == CHORALE_PATH_MAPPED) {
        chorale_semaphore_fence();
        return true;
    }
    if (!drives_nic(on))
        return flush_commands(on);
    /* A post that the host has ended has left nothing to wait for. */
    return nic_quiet(nic_route_of(on).queue, watch_of(on.hub)) &&
           !chorale_semaphore_peek(&on.hub->status->has_failed);
}

} // namespace detail

/* Writes to the peer's memory. The source may change again after a flush, or once the peer has
 * answered a later signal. */
__device__ __forceinline__ bool put(chorale_crew crew, const channel &to, size_t offset,
                                    const void *source, size_t bytes)
{
    char *buffer = static_cast<char *>(const_cast<void *>(source));
    return detail::transfer<CHORALE_COMMAND_PUT>(crew, to, buffer, offset, bytes);
}

/* Reads from the peer's memory. The target may be read after a flush. */
__device__ __forceinline__ bool get(chorale_crew crew, const channel &from, void *target,
                                    size_t offset, size_t bytes)
{
    return detail::transfer<CHORALE_COMMAND_GET>(crew, from, static_cast<char *>(target), offset,
                                                 bytes);
}

/* Sets a semaphore at the peer. It takes effect after this crew's puts and gets, and after those of
 * any crew that it has since synchronised with. */
__device__ __forceinline__ bool signal(chorale_crew crew, const channel &to, size_t offset,
                                       uint64_t value)
{
    chorale_crew_sync(crew);
    if (!detail::fits(to, offset, sizeof value) || offset % sizeof value)
        return detail::refuse(crew, to, CHORALE_COMMAND_SIGNAL, value, offset);
    if (chorale_crew_leads(crew) && to.path == CHORALE_PATH_MAPPED) {
        chorale_semaphore_fence();
        chorale_semaphore_set(reinterpret_cast<uint64_t *>(to.peer_memory + offset), value);
    } else if (chorale_crew_leads(crew) && detail::drives_nic(to)) {
        detail::post_to_nic(to.hub, detail::nic_route_of(to), {0, 0, 0, 0, true, offset, value});
    } else if (chorale_crew_leads(crew)) {
        detail::push_command(to, CHORALE_COMMAND_SIGNAL, value, offset);
    }
    return true;
}

__device__ __forceinline__ bool put_signal(chorale_crew crew, const channel &to, size_t offset,
                                           const void *source, size_t bytes,
                                           size_t semaphore_offset, uint64_t value)
{
    return put(crew, to, offset, source, bytes) && signal(crew, to, semaphore_offset, value);
}

/* Reads a semaphore at this end, for one thread. The offset is not checked. */
__device__ __forceinline__ uint64_t poll(const channel &from, size_t offset)
{
    return chorale_semaphore_read(reinterpret_cast<const uint64_t *>(from.memory + offset));
}

__device__ __forceinline__ bool wait(chorale_crew crew, const channel &from, size_t offset,
                                     uint64_t value)
{
    return detail::all_ok(crew, !chorale_crew_leads(crew) || detail::await(from, from.peer, [&] {
                              return poll(from, offset) >= value;
                          }));
}

/* Flushes several channels in parallel. */
__device__ __forceinline__ bool quiet(chorale_crew crew, const channel *channels, uint32_t count)
{
    chorale_crew_sync(crew);
    bool ok = true;
    for (uint32_t i = crew.member; i < count && ok; i += crew.size)
        ok = detail::flush(channels[i]);
    return detail::all_ok(crew, ok);
}

__device__ __forceinline__ bool flush(chorale_crew crew, const channel &on)
{
    return quiet(crew, &on, 1);
}

} // namespace chorale

#endif
