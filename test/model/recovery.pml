/* The liveness check and the shrink of bootstrap/control/liveness.h, in the loop of docs/failures.md, on RANKS ranks.
 * At most KILLS of them die, at any step. Claims:
 *
 *   - All ranks that get a communicator get the same one.
 *   - With deaths alone, no check fails unless a rank is in doubt, and no wait needs a timeout.
 *
 * SILENCE lets any rank find any other silent, one-sidedly and at any step, because that one is
 * suspended. With CUT the network is the cause, so nobody is marked as suspended. SIDE keeps
 * larger jobs within reach: that set of ranks and the others are silent to each other as a whole,
 * and only the two at its ends die, before their check. STEPWISE lets things happen between the
 * answers of one check, and needs SILENCE. */

#define ALL ((1 << RANKS) - 1)
#define BIT(r) (1 << (r))
#define HAS(set, r) (((set) >> (r)) & 1)
#define BESIDE(set) (((set) << 1 | (set) >> 1 | (set) << (RANKS - 1) | (set) >> (RANKS - 1)) & ALL)
#define COUNT(s) (HAS(s, 0) + HAS(s, 1) + HAS(s, 2) + HAS(s, 3) + HAS(s, 4) + HAS(s, 5))
#ifdef BUG_ANY_HALF_IS_A_QUORUM
#define IS_QUORUM(set) (2 * COUNT(set) >= RANKS)
#else
#define IS_QUORUM(set) (2 * COUNT(set) + HAS(set, 0) > RANKS)
#endif
#define ME BIT(_pid)
#ifdef SILENCE
#define MAY_BE_SILENT true
#else
#define MAY_BE_SILENT false
#endif

/* Sets of ranks. The last four are about a rank's present shrink. */
byte gone, killed, in_doubt, has_shrunk, was_dropped, may_have_been_silent;
byte gathering, has_spoken, is_complete, is_broken;

byte list[RANKS]; /* the ranks that its shrink keeps */
byte group;       /* the first to get a communicator */
bool saw_doubt;
hidden byte i;

/* The server ends a rendezvous that a rank leaves before all have sent their part. */
inline leave_meeting()
{
    if
    :: list[_pid] && !HAS(gathering | has_spoken | is_complete | is_broken, _pid) ->
       is_broken = is_broken | list[_pid] & ~gone
    :: else
    fi;
    gathering = gathering & ~ME;
    is_broken = is_broken & ~ME
}

/* Forgetting what no longer matters saves states. */
inline end_rank()
{
    gone = gone | ME;
    in_doubt = in_doubt & ~gone;
    has_shrunk = has_shrunk & ~gone;
    was_dropped = was_dropped & ~gone;
    may_have_been_silent = may_have_been_silent & ~gone;
    is_complete = is_complete & ~gone;
    is_broken = is_broken & ~gone;
    list[_pid] = 0;
    tries = 0; answers = 0; seen = 0; silent = 0; next = 0; is_unsure = false; is_refused = false
}

inline note_silence(ranks)
{
#if !defined CUT && RANKS > 5 /* with fewer, C4 holds whenever C5 does */
    may_have_been_silent = may_have_been_silent | ranks
#else
    skip
#endif
}

/* C1, for one rank that is not silent. */
inline ask(rank)
{
    if
    :: HAS(gone | in_doubt, rank)
    :: else ->
       is_refused = is_refused || HAS(has_shrunk, rank) && !HAS(list[rank], _pid);
       answers = answers | BIT(rank);
       is_unsure = is_unsure || HAS(may_have_been_silent, rank);
       seen = seen | (HAS(was_dropped, rank) -> 0 : BESIDE(BIT(rank)) & gone)
    fi
}

#if defined BUG_NO_QUORUM
#define MAY_GO_ON true
#elif defined BUG_REFUSAL_IS_DEATH
#define MAY_GO_ON (IS_QUORUM(answers) || !silent)
#else
#ifdef BUG_NO_C5_CONDITION
#define IS_SURE true
#else
#define IS_SURE !is_unsure
#endif
#define C4 !IS_QUORUM(ALL & ~answers & ~seen)
#define C5 (!(BESIDE(answers) & ~answers & ~seen) && IS_SURE)
#define MAY_GO_ON (IS_QUORUM(answers) || !silent && (C4 || C5))
#endif

/* A program that ignores a failed check goes on to shrink by the empty list. */
inline conclude_check()
{
    if
    :: !is_refused && MAY_GO_ON -> list[_pid] = answers
    :: else -> assert(MAY_BE_SILENT || saw_doubt); list[_pid] = ALL
    fi;
    gathering = gathering | ME;
    answers = 0; seen = 0; silent = 0; is_unsure = false; is_refused = false
}

inline tell_dropped_neighbours() /* C3 */
{
    was_dropped = was_dropped | BESIDE(ME) & ~list[_pid] & ~gone
}

#define MEMBER(r) (r < RANKS && HAS(list[_pid], r))
#define LIST_OF(r) list[r % RANKS]
#define IS_WITH_ME(r) (!MEMBER(r) || HAS(gathering, r) && LIST_OF(r) == list[_pid])
#define IS_RIVAL(r) (MEMBER(r) && HAS(gathering, r) && LIST_OF(r) != list[_pid] && HAS(LIST_OF(r), _pid))
#define FOR_ALL(is) (is(0) && is(1) && is(2) && is(3) && is(4) && is(5))
#define FOR_ANY(is) (is(0) || is(1) || is(2) || is(3) || is(4) || is(5))
#define HOST (list[_pid] & -list[_pid])
#ifdef SIDE
#define MAY_DIE (COUNT(killed) < KILLS && HAS(SIDE & BESIDE(ALL & ~SIDE), _pid) && !tries)
#else
#define MAY_DIE (COUNT(killed) < KILLS)
#endif

active [RANKS] proctype rank()
{
    byte tries, answers, seen, silent, next;
    bool is_unsure, is_refused;

check:
    if
    :: atomic { MAY_DIE -> goto die }
#ifdef STEPWISE
    :: atomic {
           tries < TRIES && next < RANKS ->
           if
           :: ask(next)
           :: MAY_BE_SILENT && next != _pid && !HAS(gone, next) ->
              silent = 1;
              note_silence(BIT(next))
           fi;
           next++;
           goto check
       }
    :: d_step { next == RANKS -> next = 0; tries++; conclude_check() }
#else
    :: atomic {
           tries < TRIES ->
#ifdef SIDE
           if
           :: skip
           :: silent = (HAS(SIDE, _pid) -> ALL & ~SIDE : SIDE) & ~gone
           fi;
#elif defined SILENCE
           select (silent : 0 .. ALL);
           silent = silent & ~ME & ~gone;
#endif
           d_step {
               if
               :: silent -> note_silence(silent)
               :: else
               fi;
               for (i : 0 .. RANKS - 1) {
                   if
                   :: !HAS(silent, i) -> ask(i)
                   :: else
                   fi
               }
               tries++;
               conclude_check()
           }
       }
#endif
    :: tries == TRIES -> goto abort
    fi;

    if /* the first round */
    :: atomic { MAY_DIE -> goto die }
    :: d_step { HAS(gathering, _pid) && FOR_ALL(IS_WITH_ME) -> gathering = gathering & ~list[_pid] }
    :: !HAS(gathering, _pid)
#ifndef BUG_NO_WATCH
    :: atomic {
           HAS(gathering, _pid) && (list[_pid] & (gone | in_doubt | has_shrunk) || FOR_ANY(IS_RIVAL)) ->
           goto retry
       }
#endif
    :: atomic { HAS(gathering, _pid) && MAY_BE_SILENT && timeout -> goto retry }
    fi;

    if /* up to this rank's part of the last round */
    :: atomic { MAY_DIE -> goto die }
    :: atomic { HAS(is_broken, _pid) -> goto retry }
    :: d_step {
           !HAS(is_broken, _pid) ->
#if !defined BUG_NO_C3 && !defined BUG_C3_AFTER_LAST_ROUND
           tell_dropped_neighbours();
#endif
           has_spoken = has_spoken | ME;
           if
           :: list[_pid] & ~has_spoken
           :: else ->
              is_complete = is_complete | list[_pid];
              has_spoken = has_spoken & ~list[_pid]
           fi
       }
    fi;

    if /* the root's answer */
    :: atomic { MAY_DIE -> goto die }
    :: atomic { HAS(is_broken, _pid) -> goto retry }
    :: d_step {
           HAS(is_complete, _pid) ->
           assert(!group || group == list[_pid]);
           group = list[_pid];
           has_shrunk = has_shrunk | ME;
#ifdef BUG_C3_AFTER_LAST_ROUND
           tell_dropped_neighbours()
#endif
       }
    :: atomic {
           HOST != ME && (HOST & killed || MAY_BE_SILENT) ->
           saw_doubt = !MAY_BE_SILENT;
#ifdef BUG_NO_C6
           HAS(is_complete, _pid) -> is_complete = is_complete & ~ME;
           list[_pid] = 0;
           goto check
#else
           in_doubt = in_doubt | ME
#endif
       }
    fi;

abort:
    if
    :: atomic { MAY_DIE -> goto die }
    :: d_step {
#if !defined BUG_GOODBYE_IS_TRUSTED && RANKS > 5
           may_have_been_silent = may_have_been_silent | BESIDE(ME);
#endif
           end_rank()
       }
    fi;
    goto end;

retry:
    atomic {
        has_spoken = has_spoken & ~ME;
        leave_meeting();
        list[_pid] = 0;
        goto check
    }

die:
    atomic {
        leave_meeting();
        killed = killed | ME;
        end_rank()
    }
end:
    skip
}
