/* The posted link under lane.pml: transports/core/net_conn.h, and network_post() in transports/core/net.c. */

byte landed[MOST_DEPTH];
#define inbox(slot) landed[slot]

/* Each slot has a carrier, so frames with bytes overtake each other. */
bool is_posted[MOST_DEPTH];
byte frame_value[MOST_DEPTH];

inline send_data_ready(slot, value)
{
    assert(!is_posted[slot]); /* a wire's queue has room for one frame of data for each slot */
    is_posted[slot] = true;
    frame_value[slot] = value
}

active [MOST_DEPTH] proctype carrier()
{
    byte bytes;
#define OWN (_pid % MOST_DEPTH)
end:
    do
    :: d_step { is_posted[OWN] -> bytes = memory[OUTBOX(OWN)] } /* long after the notice */
#ifdef BUG_SEMAPHORE_BEFORE_BYTES
       memory[DATA_READY(OWN)] = frame_value[OWN];
#endif
       d_step { landed[OWN] = bytes; bytes = 0 }
       d_step { /* wire_publish */
           memory[DATA_READY(OWN)] = frame_value[OWN];
           frame_value[OWN] = 0;
           is_posted[OWN] = false
       }
    od
}

#ifdef BUG_TOO_MANY_HELD_CREDITS
#define MOST_HELD depth
#else
#define MOST_HELD ((depth - 1) / 2)
#endif

chan credits = [MOST_DEPTH] of { byte };
byte held; /* the last ones in the queue, which are not due */

inline send_slot_free(value)
{
    assert(len(credits) < depth); /* and for one credit */
    credits ! value;
    if
    :: held < MOST_HELD -> held++
    :: held = 0 /* there are too many, or they ride with data, which may never come */
    fi
}

active proctype credit_carrier()
{
end:
    do
    :: d_step { len(credits) > held -> credits ? memory[SLOT_FREE] }
#ifdef BUG_CREDITS_OVERTAKE
    :: d_step {
           len(credits) > held + 1 ->
           credits ? memory[SLOT_FREE];
           store(SLOT_FREE, memory[SLOT_FREE]); /* the first lands again, after the second */
           credits ? memory[SLOT_FREE]
       }
#endif
    od
}
