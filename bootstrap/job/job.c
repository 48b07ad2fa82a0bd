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

_Static_assert(sizeof(struct member) <= MAX_SPEECH_BYTES, "a member fits in one speech");

chorale_status job_open(const struct invitation *invitation, uint32_t rank, uint32_t size,
                        const struct settings *settings, int cancel_fd, struct job *job)
{
    *job = (struct job){.rank = rank,
                        .size = size,
                        .secret = invitation->secret,
                        .settings = *settings,
                        .fault.event_fd = -1,
                        .dial_timeout_ns = settings->timeout_ns,
                        .shrinks.lock = PTHREAD_MUTEX_INITIALIZER};
    inquiry_init(&job->inquiry);
    job->meeting = (struct meeting){
        .size = size, .timeout_ns = settings->timeout_ns, .cancel_fds = {cancel_fd, -1}};
    return meeting_join(invitation, rank, &job->meeting);
}

static chorale_status check_settings(const struct job *job)
{
    for (uint32_t rank = 1; rank < job->size; rank++) {
        const char *name =
            settings_difference(&job->members[0].settings, &job->members[rank].settings);
        if (name)
            return fail(CHORALE_ERR_MISMATCH,
                        "%s and %s differ in %s, or in the config field that overrides it",
                        job_name(job, 0).text, job_name(job, rank).text, name);
        if (job->members[0].lineage != job->members[rank].lineage)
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
        labels[rank] = job->members[rank].node;
    chorale_status status = topology_build(labels, job->size, &job->topology);
    free(labels);
    return status;
}

static chorale_status meet_members(struct job *job, struct member *self)
{
    const char *node = job->settings.node;
    self->node = *node ? hash_bytes(HASH_START, node, strlen(node)) : self->contact.host;
    self->pid = getpid();
    self->patience_ns = job_patience_ns(job);
    host_name(self->host);
    settings_digest(&job->settings, &self->settings);
    job->members = calloc(job->size, sizeof *job->members);
    if (!job->members)
        return fail_memory("the list of ranks");
    chorale_status status = meeting_gather(&job->meeting, self, sizeof *self, job->members);
    if (status == CHORALE_OK)
        status = check_settings(job);
    return status == CHORALE_OK ? find_topology(job) : status;
}

/* All ranks come to the same answer, as those of one host see the same interfaces. */
static bool should_move_to_loopback(const struct job *job)
{
    bool listens_beyond = false;
    for (const struct member *each = job->members; each < job->members + job->size; each++) {
        if (each->contact.host != job->members->contact.host)
            return false;
        for (size_t i = 0; i < min_u64(each->contact.endpoint_count, MAX_ENDPOINTS); i++)
            listens_beyond |= !endpoint_is_loopback(&each->contact.endpoints[i]);
    }
    return listens_beyond &&
           contact_from_interfaces(LOOPBACK_NAME, &(struct contact){0}) == CHORALE_OK;
}

/* A job on one host needs no other interface, and neither do its splits. */
static chorale_status move_to_loopback(struct job *job, struct member *self,
                                       struct listener **listener)
{
    strcpy(job->settings.ifname, LOOPBACK_NAME);
    listener_close(*listener);
    *listener = NULL;
    chorale_status status =
        listener_open(LOOPBACK_NAME, &job->secret, job->rank, &self->contact, listener);
    return status == CHORALE_OK ? meeting_gather(&job->meeting, self, sizeof *self, job->members)
                                : status;
}

chorale_status job_start(struct job *job, const char *name, uint64_t lineage)
{
    char label[FAULT_LABEL_BYTES];
    snprintf(label, sizeof label, "%.60s%srank %u", name, *name ? ", " : "", job->rank);
    struct member self = {.lineage = lineage};
    struct listener *listener = NULL;
    chorale_status status = fault_open(&job->fault, label);
    if (status == CHORALE_OK)
        status =
            listener_open(job->settings.ifname, &job->secret, job->rank, &self.contact, &listener);
    if (status == CHORALE_OK)
        status = meet_members(job, &self);
    if (status == CHORALE_OK && should_move_to_loopback(job))
        status = move_to_loopback(job, &self, &listener);
    if (status != CHORALE_OK) {
        listener_close(listener);
        return status;
    }
    job->dial_timeout_ns = job->meeting.timeout_ns;
    status = control_start(job, listener, &job->control);
    if (status == CHORALE_OK)
        status = usher_open(job);
    return status == CHORALE_OK ? mail_open(job) : status;
}

void job_close(struct job *job)
{
    control_stop(job->control);
    usher_close(job->usher);
    mail_close(job->mail);
    inquiry_close(&job->inquiry);
    shrinks_close(&job->shrinks);
    fd_close(&job->meeting.fd);
    fault_close(&job->fault);
    topology_free(&job->topology);
    free(job->members);
}

struct rank_name job_name(const struct job *job, uint32_t rank)
{
    struct rank_name name;
    const struct member *member = &job->members[rank];
    snprintf(name.text, sizeof name.text, "rank %u (%.*s, pid %d)", rank, HOST_NAME_BYTES - 1,
             member->host, (int)member->pid);
    return name;
}

chorale_status job_fail_to_dial(const struct job *job, uint32_t peer, enum purpose purpose,
                                int cause)
{
    char where[256] = "its Unix socket";
    if (!purpose_needs_unix_socket(purpose))
        contact_describe(&job->members[peer].contact, where, sizeof where);
    struct rank_name from = job_name(job, job->rank), to = job_name(job, peer);
    errno = cause;
    if (cause == EMFILE || cause == ENFILE)
        return fail_errno("opening a socket to rank %u", peer);
    return fail(cause == ETIMEDOUT ? CHORALE_ERR_TIMEOUT : CHORALE_ERR_PEER,
                "%s cannot reach %s at %s: %m", from.text, to.text, where);
}

chorale_status job_dial(const struct job *job, uint32_t peer, enum purpose purpose, int *fd)
{
    struct hello hello = job_hello(job, peer, purpose);
    *fd = dial_and_wait(&job->members[peer].contact, &hello, deadline_after(job->dial_timeout_ns),
                        job->fault.event_fd);
    if (*fd >= 0)
        return CHORALE_OK;
    return errno == ECANCELED ? fault_report(&job->fault)
                              : job_fail_to_dial(job, peer, purpose, errno);
}

void job_query(const struct job *job, uint32_t peer, uint32_t topic, uint64_t patience_ns,
               struct query *query)
{
    struct hello hello = job_hello(job, peer, PURPOSE_ASK);
    hello.topic = topic;
    query_start(&job->members[peer].contact, hello, patience_ns, query);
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
