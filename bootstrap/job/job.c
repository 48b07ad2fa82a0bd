#include "bootstrap/job/job.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bootstrap/control/control.h"
#include "bootstrap/control/message.h"
#include "bootstrap/control/subgroup.h"
#include "bootstrap/socket/connect.h"
#include "bootstrap/socket/listener.h"

#define LOOPBACK_NAME "lo"

_Static_assert(sizeof(struct rank_info) <= MAX_ROUND_BYTES, "a member fits in one speech");

chorale_status job_open(const struct unique_id *unique_id, uint32_t rank, uint32_t size,
                        const struct settings *settings, int cancel_fd, struct job *job)
{
    *job = (struct job){.rank = rank,
                        .size = size,
                        .secret = unique_id->secret,
                        .settings = *settings,
                        .fault.event_fd = -1,
                        .connect_timeout_ns = settings->timeout_ns,
                        .shrinks.lock = PTHREAD_MUTEX_INITIALIZER};
    stall_probe_init(&job->stall_probe);
    job->rendezvous = (struct rendezvous){
        .size = size, .timeout_ns = settings->timeout_ns, .cancel_fds = {cancel_fd, -1}};
    return rendezvous_join(unique_id, rank, &job->rendezvous);
}

static chorale_status check_settings(const struct job *job)
{
    for (uint32_t rank = 1; rank < job->size; rank++) {
        const char *name = settings_difference(&job->ranks[0].settings, &job->ranks[rank].settings);
        if (name)
            return fail(CHORALE_ERR_MISMATCH,
                        "%s and %s differ in %s, or in the config field that overrides it",
                        job_name(job, 0).text, job_name(job, rank).text, name);
        if (job->ranks[0].shrink_hash != job->ranks[rank].shrink_hash)
            return fail(CHORALE_ERR_MISMATCH, "%s and %s have shrunk by different lists of ranks",
                        job_name(job, 0).text, job_name(job, rank).text);
    }
    return CHORALE_OK;
}

static chorale_status find_topology(struct job *job)
{
    uint64_t *labels = calloc(job->size, sizeof *labels);
    if (!labels)
        return fail_memory("the topology");
    for (uint32_t rank = 0; rank < job->size; rank++)
        labels[rank] = job->ranks[rank].node;
    chorale_status status = topology_build(labels, job->size, &job->topology);
    free(labels);
    return status;
}

static chorale_status meet_members(struct job *job, struct rank_info *self)
{
    const char *node = job->settings.node;
    self->node = *node ? hash_bytes(HASH_START, node, strlen(node)) : self->listen_address.host;
    self->pid = getpid();
    self->patience_ns = job_peer_timeout_ns(job);
    host_name(self->host);
    settings_digest(&job->settings, &self->settings);
    job->ranks = calloc(job->size, sizeof *job->ranks);
    if (!job->ranks)
        return fail_memory("the list of ranks");
    chorale_status status = rendezvous_allgather(&job->rendezvous, self, sizeof *self, job->ranks);
    if (status == CHORALE_OK)
        status = check_settings(job);
    return status == CHORALE_OK ? find_topology(job) : status;
}

/* All ranks come to the same answer, as those of one host see the same interfaces. */
static bool should_move_to_loopback(const struct job *job)
{
    bool listens_beyond = false;
    for (const struct rank_info *each = job->ranks; each < job->ranks + job->size; each++) {
        if (each->listen_address.host != job->ranks->listen_address.host)
            return false;
        for (size_t i = 0; i < min_u64(each->listen_address.endpoint_count, MAX_ENDPOINTS); i++)
            listens_beyond |= !endpoint_is_loopback(&each->listen_address.endpoints[i]);
    }
    return listens_beyond &&
           listen_address_from_interfaces(LOOPBACK_NAME, &(struct listen_address){0}) == CHORALE_OK;
}

/* A job on one host needs no other interface, and neither do its splits. */
static chorale_status move_to_loopback(struct job *job, struct rank_info *self,
                                       struct listener **listener)
{
    strcpy(job->settings.ifname, LOOPBACK_NAME);
    listener_close(*listener);
    *listener = NULL;
    chorale_status status =
        listener_open(LOOPBACK_NAME, &job->secret, job->rank, &self->listen_address, listener);
    return status == CHORALE_OK
               ? rendezvous_allgather(&job->rendezvous, self, sizeof *self, job->ranks)
               : status;
}

chorale_status job_start(struct job *job, const char *name, uint64_t shrink_hash)
{
    char label[FAULT_LABEL_BYTES];
    snprintf(label, sizeof label, "%.60s%srank %u", name, *name ? ", " : "", job->rank);
    struct rank_info self = {.shrink_hash = shrink_hash};
    struct listener *listener = NULL;
    chorale_status status = fault_open(&job->fault, label);
    if (status == CHORALE_OK)
        status = listener_open(job->settings.ifname, &job->secret, job->rank, &self.listen_address,
                               &listener);
    if (status == CHORALE_OK)
        status = meet_members(job, &self);
    if (status == CHORALE_OK && should_move_to_loopback(job))
        status = move_to_loopback(job, &self, &listener);
    if (status != CHORALE_OK) {
        listener_close(listener);
        return status;
    }
    job->connect_timeout_ns = job->rendezvous.timeout_ns;
    status = control_start(job, listener, &job->control);
    if (status == CHORALE_OK)
        status = subgroup_open(job);
    return status == CHORALE_OK ? messages_open(job) : status;
}

void job_close(struct job *job)
{
    control_stop(job->control);
    subgroup_close(job->subgroup);
    messages_close(job->messages);
    stall_probe_close(&job->stall_probe);
    shrinks_close(&job->shrinks);
    fd_close(&job->rendezvous.fd);
    fault_close(&job->fault);
    topology_free(&job->topology);
    free(job->ranks);
}

struct rank_name job_name(const struct job *job, uint32_t rank)
{
    struct rank_name name;
    const struct rank_info *member = &job->ranks[rank];
    snprintf(name.text, sizeof name.text, "rank %u (%.*s, pid %d)", rank, HOST_NAME_BYTES - 1,
             member->host, (int)member->pid);
    return name;
}

chorale_status job_fail_to_connect(const struct job *job, uint32_t peer, enum service service,
                                   int cause)
{
    char where[256] = "its Unix socket";
    if (!service_needs_unix_socket(service))
        listen_address_describe(&job->ranks[peer].listen_address, where, sizeof where);
    struct rank_name from = job_name(job, job->rank), to = job_name(job, peer);
    errno = cause;
    if (cause == EMFILE || cause == ENFILE)
        return fail_errno("opening a socket to rank %u", peer);
    return fail(cause == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                "%s cannot reach %s at %s: %m", from.text, to.text, where);
}

chorale_status job_connect(const struct job *job, uint32_t peer, enum service service, int *fd)
{
    struct hello hello = job_hello(job, peer, service);
    *fd = connect_and_wait(&job->ranks[peer].listen_address, &hello,
                           deadline_after(job->connect_timeout_ns), job->fault.event_fd);
    if (*fd >= 0)
        return CHORALE_OK;
    return errno == ECANCELED ? fault_report(&job->fault)
                              : job_fail_to_connect(job, peer, service, errno);
}

void job_query(const struct job *job, uint32_t peer, uint32_t tag, uint64_t patience_ns,
               struct query *query)
{
    struct hello hello = job_hello(job, peer, SERVICE_ASK);
    hello.tag = tag;
    query_start(&job->ranks[peer].listen_address, hello, patience_ns, query);
}

chorale_status job_fail(struct job *job, chorale_status status)
{
    fault_raise(&job->fault, status, "%s failed: %s", job_name(job, job->rank).text,
                chorale_last_error());
    return fault_report(&job->fault);
}

void job_abort(struct job *job)
{
    fault_raise(&job->fault, CHORALE_ERR_ABORTED, "%s aborted the communicator",
                job_name(job, job->rank).text);
}
