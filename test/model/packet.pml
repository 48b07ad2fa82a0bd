/* The packets of include/chorale/device/detail/packet.h, on 2 or 3 RANKS that make calls for ever. Steps
 * are named for their functions in collectives/gpu/kernel/packets.cu. Each BUG_ switch plants a bug
 * that the search must find. */

#define MODULUS 8 /* stands for 2^31 */
#define SCRUB_CALLS (MODULUS / 2)

/* Each rank picks its own calls, so they may differ. The kind serves as the signature. */
#define BARRIER 1   /* no data */
#define BROADCAST 2 /* rank 0 gives, and needs nothing back */
#define ALLREDUCE 3 /* a scatter, then a gather */

/* The places in a half. Three ranks make no allreduce, which would take too long to search. */
#define SIGNATURE 0
#define GIVEN 1
#define TOLD 2

#if RANKS == 2
#define PLACES 3
#define every_peer(test) test(1 - me)
#define for_peers(step) step(1 - me)
#else
#define PLACES 2
#define every_peer(test) (test((me + 1) % 3) && test((me + 2) % 3))
#define for_peers(step) step((me + 1) % 3); step((me + 2) % 3)
#endif

/* The halves that one rank's peers write to lie together. */
#define HALF_CELLS ((RANKS - 1) * PLACES)
#define CELLS (RANKS * 2 * HALF_CELLS)
#include "world.pml"

#ifdef BUG_ONE_HALF
#define half 0
#else
#define half (call % 2)
#endif
#define cell(from, to, place) \
    ((2 * (to) + half) * HALF_CELLS + ((from) + RANKS - 1 - (to)) % RANKS * PLACES + (place))

#ifdef BUG_NO_TOP_BIT
#define flag call
#else
#define flag (MODULUS + call)
#endif

/* The payload is the sender's kind of call. The receiver wipes it, but not the flag, after use: so
 * a stale packet shows, however old it is. */
#define PAYLOADS 4
#define packet (flag * PAYLOADS + kind)
#define received(peer, place) memory[cell(peer, me, place)]
#define has_arrived(peer, place) (received(peer, place) / PAYLOADS == flag)
#define wipe(peer, place) received(peer, place) = received(peer, place) / PAYLOADS * PAYLOADS

#ifdef BUG_NO_SCRUB
#define scrub_is_due false
#else
#define scrub_is_due ((call + 2) % SCRUB_CALLS < 2)
#endif

/* The zeros of a scrub are buffered too. They land together: one that is late does the harm. */
bool zeroing[RANKS * 2]; /* by half */

active [RANKS * 2] proctype zeros()
{
    byte i;
#define OWN (_pid % (RANKS * 2))
end:
    do
    :: d_step {
           zeroing[OWN] ->
           for (i : 0 .. HALF_CELLS - 1) {
               memory[OWN * HALF_CELLS + i] = 0
           }
           i = 0;
           zeroing[OWN] = false
       }
    od
}

#define gives(rank) (kind == ALLREDUCE || (kind == BROADCAST && (rank) == 0))

#ifdef BUG_NO_TRADE
#define is_signed(peer) true
#define agrees(peer) true
#else
#define is_signed(peer) has_arrived(peer, SIGNATURE)
#define agrees(peer) (!is_signed(peer) || received(peer, SIGNATURE) == packet)
#endif
#define has_given(peer) (!gives(peer) || has_arrived(peer, GIVEN))
#define has_told(peer) has_arrived(peer, TOLD)

/* A packet that is polled for must never pass for this call's when it is an earlier one's. */
#define is_stale(peer, place) (received(peer, place) == flag * PAYLOADS)
#define is_fresh(peer) \
    (!is_stale(peer, SIGNATURE) && !(gives(peer) && is_stale(peer, GIVEN)) && \
     !(kind == ALLREDUCE && is_stale(peer, TOLD)))

inline open(peer)
{
    store(cell(me, peer, SIGNATURE), packet); /* begin */
    if
    :: gives(me) -> store(cell(me, peer, GIVEN), packet) /* scatter_send */
    :: else
    fi
}

inline use(peer, place)
{
    assert(received(peer, place) == packet);
    wipe(peer, place)
}

inline reduce_phase(peer)
{
    wipe(peer, SIGNATURE);
    if
    :: gives(peer) -> use(peer, GIVEN)
    :: else
    fi;
    if
    :: kind == ALLREDUCE -> store(cell(me, peer, TOLD), packet)
    :: else
    fi
}

inline gather_recv(peer)
{
    use(peer, TOLD)
}

/* catch_up looks at the call before. */
#define last_call ((call + MODULUS - 1) % MODULUS)
#define last_head(peer) \
    memory[(2 * me + last_call % 2) * HALF_CELLS + ((peer) + RANKS - 1 - me) % RANKS * PLACES]
#define has_opened_last(peer) (last_head(peer) / PAYLOADS == flag - call + last_call)

inline wipe_last_head(peer)
{
    assert(last_head(peer) % PAYLOADS);
    last_head(peer) = last_head(peer) / PAYLOADS * PAYLOADS
}

/* A rank that gives up sends nothing more, so its peers cannot tell it from a slow one. Letting it
 * leave only when nothing else can move loses no behaviour, and spares most of the states. */
#define at_last timeout

active [RANKS] proctype rank()
{
    byte me = _pid % RANKS, call = 1, kind;
    bool is_ahead;
    do
    :: atomic {
           if /* catch_up */
#ifdef BUG_NO_CATCH_UP
           :: true
#else
           :: !is_ahead
           :: is_ahead && every_peer(has_opened_last) -> d_step { for_peers(wipe_last_head) }
           :: is_ahead && at_last && aborted -> break
#endif
           fi;
           is_ahead = false;
#ifndef BUG_NO_FENCE_AFTER_SCRUB
           !zeroing[2 * me] && !zeroing[2 * me + 1]; /* the fence that ends scrub */
#endif
           if
           :: kind = BARRIER
           :: kind = BROADCAST
#if RANKS == 2
           :: kind = ALLREDUCE
#endif
           fi;
           d_step { for_peers(open) }
       }
       atomic {
           if /* receive */
           :: !every_peer(is_fresh) -> assert(false)
           :: every_peer(is_signed) && every_peer(agrees) && every_peer(has_given)
#ifndef BUG_NO_TRADE
           :: kind == BROADCAST && me == 0 && !scrub_is_due -> is_ahead = true /* run_ahead */
#endif
           :: at_last && !every_peer(agrees) -> aborted = true; break /* hold_on_mismatch */
#ifdef BUG_ADMIT_ON_ABORT
           :: aborted
#else
           :: at_last && aborted -> break
#endif
           fi;
           if
           :: is_ahead
           :: else -> d_step { for_peers(reduce_phase) }
           fi;
           if
           :: kind != ALLREDUCE
           :: kind == ALLREDUCE && every_peer(has_told) -> d_step { for_peers(gather_recv) }
           :: kind == ALLREDUCE && at_last && aborted -> break
           fi;
           d_step {
               if
               :: scrub_is_due -> zeroing[2 * me + half] = true /* scrub */
               :: else
               fi;
               call = (call + 1) % MODULUS;
               kind = 0
           }
       }
    od
}
