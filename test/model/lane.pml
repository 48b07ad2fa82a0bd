/* The lane of include/chorale/device/detail/lane.h, with the loans of tile.h, at depths 1, 2 and 4. It
 * carries pieces for ever, from every allowed start. -DNETWORK puts it on the link of net_conn.pml.
 * Each BUG_ switch plants a bug that the search must find. */

#define MAX_DEPTH 4
#define MODULUS 8 /* stands for 2^64 */
#define next(count) (((count) + 1) % MODULUS)
#define minus(a, b) (((a) + MODULUS - (b)) % MODULUS)

/* The sender stores to the first two kinds of cell, and the receiver to the last. */
#define OUTBOX(slot) (slot)
#define DATA_READY(slot) (MAX_DEPTH + (slot))
#define SLOT_FREE (2 * MAX_DEPTH)
#define CELLS (SLOT_FREE + 1)
#include "world.pml"

/* What a slot holds, besides 0 for nothing. */
#define bytes_of(piece) (1 + (piece))
#define LOAN (1 + MODULUS)

byte depth;
byte sent, slot_free_seen, received;
bool lent;      /* the sender's buffer, while it is on loan */
bool is_copied; /* whether the receiver has had it */

#define slot_of(piece) ((piece) % depth)
#define every_slot(test) (test(0) && test(1) && test(2) && test(3))

#ifdef NETWORK
#include "net_conn.pml"
#else
#define inbox(slot) memory[OUTBOX(slot)]
#define send_data_ready(slot, value) store(DATA_READY(slot), value)
#define send_slot_free(value) store(SLOT_FREE, value)
#endif

/* The receiver's loads also happen late, up to its next fence. This is what each must find. */
byte loading[MAX_DEPTH];

inline load(slot)
{
    if
    :: loading[slot] == LOAN -> assert(lent); is_copied = true
    :: else -> assert(inbox(slot) == loading[slot])
    fi;
    loading[slot] = 0
}

active proctype loads()
{
end:
    do
    :: d_step { loading[0] -> load(0) }
    :: d_step { loading[1] -> load(1) }
    :: d_step { loading[2] -> load(2) }
    :: d_step { loading[3] -> load(3) }
    od
}

#define is_stored(slot) (!buffered[OUTBOX(slot)] && !buffered[DATA_READY(slot)])
#define is_loaded(slot) (!loading[slot])

#ifdef BUG_NO_FENCE_BEFORE_S2
#define sender_fence true
#else
#define sender_fence every_slot(is_stored)
#endif

#ifdef BUG_NO_FENCE_BEFORE_R2
#define receiver_fence true
#else
#define receiver_fence (every_slot(is_loaded) && !buffered[SLOT_FREE])
#endif

inline S2()
{
    atomic { sender_fence -> send_data_ready(slot_of(sent), next(sent)); sent = next(sent) }
}

inline R2()
{
    atomic { receiver_fence -> received = next(received); send_slot_free(received) }
}

proctype sender()
{
    do
    :: if /* S1 */
       :: minus(sent, slot_free_seen) < depth
       :: d_step {
              minus(sent, slot_free_seen) >= depth && minus(sent, memory[SLOT_FREE]) < depth ->
              slot_free_seen = memory[SLOT_FREE]
          }
#ifndef BUG_S1_IGNORES_ABORT
       :: aborted ->
#ifdef BUG_S2_ON_ABORT
          S2();
#endif
          break
#endif
       fi;
       if
       :: store(OUTBOX(slot_of(sent)), bytes_of(sent));
          S2()
#ifndef NETWORK
       :: d_step { lent = true; store(OUTBOX(slot_of(sent)), LOAN) }
          S2();
          if /* chorale_lane_is_drained */
          :: d_step {
                 memory[SLOT_FREE] == sent -> assert(is_copied);
                 lent = false;
                 is_copied = false
             }
          :: aborted -> break /* after a failure, the buffer must outlive the peers' use of it */
          fi
#endif
       fi
    od
}

/* The note in a piece's header tells a loan from bytes. */
#define is_loan(slot) (inbox(slot) == LOAN && lent && !is_copied)
#define drain(piece) loading[slot_of(piece)] = (is_loan(slot_of(piece)) -> LOAN : bytes_of(piece))

proctype receiver()
{
    do
    :: memory[DATA_READY(slot_of(received))] == next(received) -> /* R1 */
       if
#ifdef BUG_R2_BEFORE_DRAIN
       :: R2();
          drain(minus(received, 1))
#else
       :: drain(received);
          R2()
#endif
       :: aborted -> /* between the pieces of a loan, or after a signature that differs */
#ifdef BUG_R2_ON_ABORT
          R2();
#endif
          break
       fi
    :: aborted -> break
    od
}

#ifdef BUG_START_JUST_BEFORE_WRAP
#define LAST_START (MODULUS - depth)
#else
#define LAST_START (MODULUS - depth - 1)
#endif

init
{
    atomic {
        if
        :: depth = 1
        :: depth = 2
        :: depth = MAX_DEPTH
        fi;
        do
        :: sent < LAST_START -> sent++
        :: break
        od;
        slot_free_seen = sent;
        received = sent;
        memory[SLOT_FREE] = sent;
        run sender();
        run receiver()
    }
}
