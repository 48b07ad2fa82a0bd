/* Turns a mismatch or a long wait that an executor has seen into a message that names the ranks. */
#ifndef COLLECTIVES_EXEC_DIAGNOSE_H
#define COLLECTIVES_EXEC_DIAGNOSE_H

#include "bootstrap/control/stall_probe.h"
#include "bootstrap/job/job.h"
#include "collectives/exec/signature.h"

/* Whether chorale_comm_status() has given this process a failure, of any communicator. */
extern atomic_bool failure_was_polled;

/* Between these two, peers' collectives are compared with those in the executor's call log. From
 * the first on, the job's last calls are logged with a failure. */
void diagnose_begin(struct job *job, const struct call_log *call_log);
void diagnose_end(struct job *job);

/* The job's last calls, one call to a line. `capacity` is not 0. */
void diagnose_list_calls(const struct job *job, const char *indent, char *text, size_t capacity);

/* Fails the job: `peer` sent `theirs` where this rank expected `mine`. */
void diagnose_mismatch(struct job *job, uint32_t peer, struct chorale_signature mine,
                       struct chorale_signature theirs);

/* Fails the job: a compound call cannot use the counts or experts that it has read. */
void diagnose_bad_data(struct job *job, struct chorale_signature call, struct bad_data bad);

/* For as long as an executor waits for peers. It warns of a late rank, and fails the job past its
 * timeout or if a peer waits in a different call of the same number. *warned_ns starts at 0 and
 * keeps one wait from being reported over and over. */
void diagnose_wait(struct job *job, const struct awaited_ranks *awaited,
                   struct chorale_signature call, uint64_t waited_ns, uint64_t *warned_ns);

#endif
