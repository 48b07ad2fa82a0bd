#include "collectives/comm/exit.h"

#include "bootstrap/control/failure_ring.h"
#include "collectives/comm/async.h"
#include "collectives/comm/progress.h"
#include "lib/backoff.h"
#include "lib/log.h"
#include "transports/channel/channel_proxy.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, chorale_comm) comms;

void exit_list_add(chorale_comm *comm)
{
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&comms, comm, in_exit_list);
    pthread_mutex_unlock(&lock);
}

void exit_list_remove(chorale_comm *comm)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(comm, in_exit_list);
    pthread_mutex_unlock(&lock);
}

/* Each call in progress holds a reference beside the handle's. */
static bool has_finished(chorale_comm *comm)
{
    return comm->state == COMM_BUILT && comm->references <= 1 && !async_is_busy(comm);
}

/* Nobody is left to take an error, so it waits only until a peer counts as silent. */
static void deliver(chorale_comm *comm, uint64_t start_ns)
{
    const struct job *job = &comm->ctx.job;
    uint64_t deadline_ns = start_ns + min_u64(job_peer_timeout_ns(job), NEVER - start_ns);
    if (!links_flush(&comm->ctx.links, deadline_ns) && fault_status(&job->fault) == CHORALE_OK)
        log_line(LOG_WARN, "%s: exits with sends that a silent peer has yet to take in",
                 job->fault.label);
    if (!comm->channel_proxy || device_is_gpu(&comm->ctx.device))
        return;
    for (struct backoff backoff = {0};
         channel_proxy_find_unflushed(comm->channel_proxy, &(uint64_t){0}) != NO_PEER &&
         fault_status(&comm->ctx.job.fault) == CHORALE_OK && clock_ns() < deadline_ns;)
        backoff_pause(&backoff);
    channel_proxy_say_goodbye(comm->channel_proxy);
}

/* The goodbye comes first, so that the peers hear of no failure in a transport whose library has
 * ended. With this priority it runs last in a statically linked program too. */
__attribute__((destructor(101))) static void leave_all(void)
{
    uint64_t check_deadline_ns = deadline_after(CHECK_NS);
    chorale_comm *comm;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (comm, &comms, in_exit_list) {
        if (has_finished(comm)) {
            comm_log_end(comm, false);
            if (!links_are_unused(&comm->ctx.links))
                ring_check_calls(comm->ctx.job.ring, check_deadline_ns);
            ring_leave(comm->ctx.job.ring);
        }
    }
    uint64_t start_ns = clock_ns();
    LIST_FOREACH (comm, &comms, in_exit_list)
        if (has_finished(comm))
            deliver(comm, start_ns);
    pthread_mutex_unlock(&lock);
}

static void forget_parents_comms(void)
{
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&comms);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_comms);
}
