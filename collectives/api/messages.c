/* The entry points for the application's own set-up messages. */
#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/message.h"
#include "collectives/comm/comm.h"
#include "collectives/comm/peer_wait.h"

static chorale_status check_message(const char *function, const void *data, size_t bytes)
{
    if (bytes > CHORALE_MAX_MESSAGE_BYTES)
        return fail(CHORALE_ERR_ARGUMENT, "%s: bytes is %zu, but a message has at most 1 GiB",
                    function, bytes);
    return data || !bytes ? CHORALE_OK : refuse_null(function, "data");
}

/* A call that passes this has a place in the order, which it uses up even if it is then refused. */
static chorale_status check_place(const char *function, int peer, int tag, const chorale_comm *comm)
{
    chorale_status status = comm_check(function, comm);
    if (status == CHORALE_OK)
        status = comm_check_rank(function, comm, "peer", peer);
    if (status == CHORALE_OK && tag < 0)
        return fail(CHORALE_ERR_ARGUMENT, "%s: tag is %d, but must be 0 or more", function, tag);
    return status;
}

/* It keeps chorale_last_error(). */
static void refuse_send(struct job *job, uint32_t peer, uint64_t tag)
{
    char reason[MESSAGE_BYTES] = "";
    text_append(reason, sizeof reason, "%s", chorale_last_error());
    mail_send(job->mail, peer, (struct envelope){tag, MAIL_REFUSED, 0}, NULL, NULL);
    status_describe("%s", reason);
}

static chorale_status receive(struct job *job, void *data, size_t bytes, uint32_t peer,
                              uint64_t tag)
{
    struct vigil vigil = {job, peer, signature_of_wait(WAIT_MESSAGE, tag), .warned_ns = 0};
    struct letter *letter = NULL;
    chorale_status status = fault_report(&job->fault);
    while (status == CHORALE_OK && !(letter = mail_take(job->mail, peer, tag)))
        status = vigil_pause(&vigil);
    if (letter && letter->envelope.bytes != bytes) {
        blame_mismatch(job, peer, signature_of_transfer(bytes),
                       signature_of_transfer(letter->envelope.bytes));
        status = fault_report(&job->fault);
    } else if (letter && bytes) {
        memcpy(data, letter->data, bytes);
    }
    letter_free(letter);
    return status;
}

chorale_status chorale_bootstrap_send(const void *data, size_t bytes, int peer, int tag,
                                      chorale_comm *comm)
{
    chorale_status status = check_place(__func__, peer, tag, comm);
    if (status != CHORALE_OK)
        return status;
    comm_hold(comm);
    status = check_message(__func__, data, bytes);
    if (status == CHORALE_OK)
        status = mail_send(comm->shop.job.mail, (uint32_t)peer,
                           (struct envelope){(uint64_t)tag, bytes, 0}, data, NULL);
    else
        refuse_send(&comm->shop.job, (uint32_t)peer, (uint64_t)tag);
    comm_drop(comm);
    return status;
}

chorale_status chorale_bootstrap_recv(void *data, size_t bytes, int peer, int tag,
                                      chorale_comm *comm)
{
    chorale_status status = check_place(__func__, peer, tag, comm);
    if (status != CHORALE_OK)
        return status;
    comm_hold(comm);
    status = check_message(__func__, data, bytes);
    if (status == CHORALE_OK)
        status = receive(&comm->shop.job, data, bytes, (uint32_t)peer, (uint64_t)tag);
    else
        mail_skip(comm->shop.job.mail, (uint32_t)peer, (uint64_t)tag);
    comm_drop(comm);
    return status;
}

/* `parts` runs from this rank's part on, round the ring, and doubles in each step. So a rank keeps
 * only log(size) sockets. */
static chorale_status gather(struct job *job, char *parts, size_t bytes)
{
    chorale_status status = fault_report(&job->fault);
    for (uint32_t known = 1; known < job->size && status == CHORALE_OK; known *= 2) {
        size_t step_bytes = min_u64(known, job->size - known) * bytes;
        status = mail_send(job->mail, (job->rank + job->size - known) % job->size,
                           (struct envelope){MAIL_TAG_GATHER, step_bytes, 0}, parts, NULL);
        if (status == CHORALE_OK)
            status = receive(job, parts + known * bytes, step_bytes,
                             (job->rank + known) % job->size, MAIL_TAG_GATHER);
    }
    return status;
}

/* The same steps, without a wait. */
static void refuse_gather(struct job *job)
{
    for (uint32_t known = 1; known < job->size; known *= 2) {
        refuse_send(job, (job->rank + job->size - known) % job->size, MAIL_TAG_GATHER);
        mail_skip(job->mail, (job->rank + known) % job->size, MAIL_TAG_GATHER);
    }
}

static chorale_status allgather(struct job *job, const void *data, char *all, size_t bytes)
{
    size_t before = job->rank * bytes, total = job->size * bytes;
    char *parts = malloc(total + 1);
    if (!parts)
        return job_fail(job, fail_memory("a message"));
    if (bytes)
        memcpy(parts, data, bytes);
    chorale_status status = gather(job, parts, bytes);
    if (status == CHORALE_OK && bytes) {
        memcpy(all + before, parts, total - before);
        memcpy(all, parts + total - before, before);
    }
    free(parts);
    return status;
}

chorale_status chorale_bootstrap_allgather(const void *data, void *all, size_t bytes,
                                           chorale_comm *comm)
{
    chorale_status status = comm_check(__func__, comm);
    if (status != CHORALE_OK)
        return status;
    comm_hold(comm);
    status = check_message(__func__, data, bytes);
    if (status == CHORALE_OK && bytes > CHORALE_MAX_MESSAGE_BYTES / comm->shop.job.size)
        status = fail(CHORALE_ERR_ARGUMENT,
                      "%s: bytes is %zu, but all ranks may give at most 1 GiB", __func__, bytes);
    if (status == CHORALE_OK && bytes && !all)
        status = refuse_null(__func__, "all");
    if (status == CHORALE_OK)
        status = allgather(&comm->shop.job, data, all, bytes);
    else
        refuse_gather(&comm->shop.job);
    comm_drop(comm);
    return status;
}
