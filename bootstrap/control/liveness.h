/* Finds the ranks of a job that are lost, and whether the rest may go on without them. It works
 * after a failure. If several groups of survivors each shrink by such a list, at most one gets a
 * communicator.
 *
 * A quorum is more than half of the job's ranks, or half with rank 0 among them. Any two overlap.
 *
 *   C1 A rank asks every rank for a report. Each answers, is silent, or is gone: it has left the
 *      job, or is in doubt. The check fails if an answer says that the asker has been dropped.
 *   C2 If those that answer are a quorum, they may go on. If not, a silent rank fails the check.
 *   C3 A shrink needs all its ranks to come, with one list. Before its last round, each of them
 *      tells the ranks on either side of it, over the ring, if the list drops them.
 *   C4 Ranks that are gone may have died, or be a group that has dropped the asker and moved on.
 *      A rank is known not to have moved on if a ring neighbour saw its messages end without the
 *      notice of C3. The rest may go on if the other gone ranks are fewer than a quorum.
 *   C5 They may also go on if that is known of every gone rank next to one of them, and nobody can
 *      have found them silent: none of them has been suspended for long, or seen a rank leave after
 *      a failure, as those next to a cut in the network do.
 *   C6 A rank that has sent its part of a shrink's last round, and lost the server before the
 *      answer, is in doubt: the others may have succeeded. It counts as gone, and its check fails.
 *
 * By C6 no rank is in two groups, so no two groups are quorums. By C2, a group smaller than a
 * quorum has found all others gone, and by C3 to C5 those had not formed a quorum before. Only C5
 * takes something on trust: that the network was not cut while the ranks next to the cut were
 * killed. test/model/recovery.pml checks this. */
#ifndef BOOTSTRAP_CONTROL_LIVENESS_H
#define BOOTSTRAP_CONTROL_LIVENESS_H

#include "bootstrap/job/job.h"

/* Lists the lost ranks in order, or none if it fails. `lost` has room for all. */
chorale_status liveness_find_lost(struct job *job, int *lost, int *count);

#endif
