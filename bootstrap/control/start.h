/* Starts and ends a job. Start-up has three parts: the ranks learn of each other, by job_join() or
 * by split.h; they take the steps of rounds.h; and they call job_finish_start() or job_quit(). */
#ifndef BOOTSTRAP_CONTROL_START_H
#define BOOTSTRAP_CONTROL_START_H

#include "bootstrap/job/job.h"

/* The job may be closed from then on. Start-up ends early once *cancel is set; it may be NULL. */
void job_init(const struct settings *settings, const atomic_bool *cancel, struct job *job);

/* Enters the rendezvous. A rank that cannot start does so too, to tell the others. */
chorale_status job_enter(struct job *job, const struct unique_id *id, uint32_t rank, uint32_t size);

/* The rendezvous's first rounds. `name` may be empty. `shrink_hash` stands for the ranks that a
 * shrink has left out, and must be the same on all. */
chorale_status job_join(struct job *job, const char *name, uint64_t shrink_hash);

chorale_status job_finish_start(struct job *job);

/* Tells the other ranks chorale_last_error(). It keeps that and returns `status`, unless it learns
 * of an earlier cause. */
chorale_status job_quit(struct job *job, chorale_status status);

/* Says goodbye, after passing on the failure if there is one. */
void job_close(struct job *job);

/* ---- For split.c ---- */

/* What a rank sends in the first round. */
struct rank_record {
    struct rank_info info;
    struct settings_digest settings;
    uint64_t shrink_hash;
    int color, key;
};

/* Opens the job's mailbox, and fills in the record but for its last three fields. */
chorale_status job_describe_self(struct job *job, const struct job *parent,
                                 struct rank_record *self);

/* Takes the records of the job's ranks in their order, and starts its services. */
chorale_status job_take_records(struct job *job, const struct rank_record *records,
                                const char *name);

#endif
