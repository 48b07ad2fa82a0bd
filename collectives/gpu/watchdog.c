#include "collectives/gpu/watchdog.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/exec/diagnose.h"
#include "lib/log.h"
#include "lib/process.h"

#define KERNEL_EXIT_NS (200 * MILLISECOND)

/* A process's sockets close a little before the driver has ended its kernels. */
#define KERNELS_END_NS (500 * MILLISECOND)

chorale_status peer_processes_open(const struct exec_context *ctx, struct peer_processes *peers)
{
    if (!ctx->links.domains_are_mapped)
        return CHORALE_OK;
    peers->count = rank_table_node_team(&ctx->planner.rank_table).count;
    memcpy(peers->tokens, ctx->layout.processes, sizeof peers->tokens);
    return process_announce();
}

static void mark_dead_peers(struct watchdog *watchdog)
{
    struct peer_processes *peers = &watchdog->peers;
    for (uint32_t rank = 0; rank < peers->count; rank++) {
        if (!peers->ended_ns[rank] && process_has_ended(peers->tokens[rank]))
            peers->ended_ns[rank] = clock_ns();
        if (peers->ended_ns[rank] && clock_ns() - peers->ended_ns[rank] > KERNELS_END_NS)
            __atomic_fetch_or(&watchdog->status->dead_peers[rank / 64], (uint64_t)1 << rank % 64,
                              __ATOMIC_RELAXED);
    }
}

void watchdog_release(const struct watchdog *watchdog)
{
    net_revoke_windows(watchdog->net);
    chorale_semaphore_set(&watchdog->status->released, 1);
    if (watchdog->release_streams)
        watchdog->release_streams(watchdog);
}

bool watchdog_has_stall(const struct watchdog *watchdog)
{
    bool sees = watchdog->had_stall;
    for (size_t i = 0; i < LENGTH(watchdog->status->stalls); i++)
        sees |= chorale_semaphore_read(&watchdog->status->stalls[i]) != 0;
    return sees;
}

void watchdog_check_mismatch(const struct watchdog *watchdog)
{
    const struct kernel_status *status = watchdog->status;
    if (chorale_semaphore_read(&status->has_mismatch))
        diagnose_mismatch(watchdog->job, (uint32_t)status->mismatched_peer, status->mine,
                          status->theirs);
    if (chorale_semaphore_read(&status->has_bad_data))
        diagnose_bad_data(watchdog->job, status->mine, status->bad_data);
}

/* Takes the stalls since the last tick, and returns the longest in milliseconds. A wait of under
 * half that length is left out of `awaited`, since its peer may be merely slow. */
static uint64_t take_stalls(const struct watchdog *watchdog, struct awaited_ranks *awaited)
{
    uint64_t stalls[LENGTH(watchdog->status->stalls)], longest = 0;
    for (size_t i = 0; i < LENGTH(stalls); i++) {
        stalls[i] = __atomic_exchange_n(&watchdog->status->stalls[i], 0, __ATOMIC_ACQUIRE);
        longest = max_u64(longest, stalls[i] >> 32);
    }
    for (size_t for_slot = 0; for_slot < 2; for_slot++)
        for (size_t i = for_slot; i < LENGTH(stalls); i += 2)
            if (stalls[i] && 2 * (stalls[i] >> 32) >= longest)
                awaited_ranks_add(awaited, (uint32_t)stalls[i]);
    return longest;
}

/* Reads the stalled call's signature. Its words can come from two different calls, so the call's
 * number is trusted only if two ticks in a row see it. */
static struct chorale_signature take_stalled_call(struct watchdog *watchdog)
{
    struct kernel_status *status = watchdog->status;
    struct chorale_signature call = {chorale_semaphore_read(&status->stalled_call.count),
                                     chorale_semaphore_read(&status->stalled_call.tag)};
    struct chorale_signature before = watchdog->seen;
    watchdog->seen = (struct chorale_signature){
        call.count, __atomic_exchange_n(&status->first_block_tag, 0, __ATOMIC_ACQUIRE)};
    return before.tag && chorale_signature_equal(before, watchdog->seen) ? before : call;
}

static bool may_exit(const struct settings *settings)
{
    return settings->on_error == ON_ERROR_EXIT ||
           (settings->on_error == ON_ERROR_EXIT_UNLESS_POLLED && !failure_was_polled);
}

static void exit_in_failure(void)
{
    _exit(1);
}

static void end_process(const struct watchdog *watchdog)
{
    const struct fault *fault = &watchdog->job->fault;
    log_line(LOG_OFF,
             "%s: exiting, because a failed call has held its stream for %g s "
             "(CHORALE_ON_ERROR=hold keeps waiting): %s",
             fault->label, (double)watchdog->job->settings.hold_timeout_ns / SECOND,
             fault->message);
    /* Ending a process while its kernel runs can break an MPS server. Otherwise the kernel is
     * better left waiting, so that the application never wakes to a wrong result. */
    if (watchdog->may_use_mps) {
        atexit(exit_in_failure); /* the released application may exit first */
        watchdog_release(watchdog);
        nanosleep(&(struct timespec){.tv_nsec = KERNEL_EXIT_NS}, NULL);
    }
    exit_in_failure();
}

void watchdog_tick(void *context)
{
    struct watchdog *watchdog = context;
    struct job *job = watchdog->job;
    watchdog_check_mismatch(watchdog);
    struct awaited_ranks awaited = {0};
    uint64_t waited_ns =
        clock_discount(&watchdog->discount, take_stalls(watchdog, &awaited) * MILLISECOND);
    struct chorale_signature call = take_stalled_call(watchdog);
    watchdog->had_stall = awaited.count;
    if (!awaited.count)
        return;
    /* Unless a failure is on its way, a peer has left in mid-call. */
    const uint32_t departed = job_departed_rank(job);
    if (chorale_semaphore_read(&watchdog->status->is_held) && departed < job->size)
        awaited = (struct awaited_ranks){1, {departed}};

    if (chorale_semaphore_read(&watchdog->status->released))
        mark_dead_peers(watchdog);
    else if (fault_status(&job->fault) == CHORALE_OK)
        diagnose_wait(job, &awaited, call, waited_ns, &watchdog->warned_ns);
    else if (!watchdog->held_since_ns)
        watchdog->held_since_ns = clock_ns();
    else if (may_exit(&job->settings) &&
             clock_ns() - watchdog->held_since_ns > job->settings.hold_timeout_ns)
        end_process(watchdog);
}

void watchdog_tick_after_close(struct watchdog *watchdog)
{
    struct awaited_ranks awaited = {0};
    take_stalls(watchdog, &awaited);
    watchdog->had_stall = awaited.count;
    if (awaited.count)
        mark_dead_peers(watchdog);
}
