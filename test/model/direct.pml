/* One call of collectives/exec/direct.h on 3 ranks, any of which may have no addresses to send or may
 * give up. -DKERNEL has the ranks write to each other, and otherwise they only read. Each BUG_
 * switch plants a bug that the search must find. */

#define RANKS 3
#define left ((self + 1) % RANKS)
#define right ((self + 2) % RANKS)

#define pair(from, to) (2 * (from) + ((to) == ((from) + 1) % RANKS))
#define OFFERED(from, to) pair(from, to)
#define FINISHED(from, to) (2 * RANKS + pair(from, to))
#define CELLS (4 * RANKS)
#include "world.pml"

#define OFFER 1
#define WITHDRAWN 2

bool is_in_lanes[RANKS]; /* stands for the first piece */
bool has_returned[RANKS]; /* so that its caller may reuse the buffers */

#define tell_peers(CELL, value) \
    atomic { store(CELL(self, left), value); store(CELL(self, right), value) }
#define has_landed(CELL) (!buffered[CELL(self, left)] && !buffered[CELL(self, right)])
#define fence_in_full (has_landed(OFFERED) && has_landed(FINISHED))

#define has_offer(peer) (memory[OFFERED(peer, self)] == OFFER)
#define declines(peer) (memory[OFFERED(peer, self)] == WITHDRAWN || is_in_lanes[peer])
#define has_finished(peer) memory[FINISHED(peer, self)]
#define has_let_go(peer) (!has_offer(peer) || has_finished(peer))

/* O3. The peers are read one after the other. */
inline hear(peer)
{
    if
    :: has_offer(peer)
    :: declines(peer) || aborted -> goto withdraw
    fi
}

inline hear_again(peer)
{
    if
    :: has_offer(peer)
    :: aborted -> goto withdraw
    fi
}

active [RANKS] proctype rank()
{
    byte self = _pid - CELLS - 1;
    bool has_read_reused;

    if
    :: is_in_lanes[self] = true; goto leave
    :: tell_peers(OFFERED, OFFER)
    fi;
#if defined(KERNEL) && !defined(BUG_NO_FENCE_AFTER_O2)
    fence_in_full;
#endif
    hear(left);
    hear(right);

#ifdef KERNEL
    assert(!has_returned[left] && !has_returned[right]);
#else
    has_read_reused = has_returned[left] || has_returned[right];
#ifndef BUG_NO_O3_BEFORE_O4
    hear_again(left);
    hear_again(right);
#endif
    assert(!has_read_reused);
#endif

    tell_peers(FINISHED, true);
    if
    :: has_finished(left) && has_finished(right) -> goto leave
    :: aborted
    fi;

withdraw:
#ifndef BUG_NO_O6
    tell_peers(OFFERED, WITHDRAWN);
#endif
#ifndef BUG_NO_FENCE_AFTER_O6
    fence_in_full;
#endif
#if defined(KERNEL) && !defined(BUG_NO_O7)
    has_let_go(left) && has_let_go(right);
#endif

leave:
    has_returned[self] = true
}
