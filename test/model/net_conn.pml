/* The network link under lane.pml: transports/core/net_conn.h, and net_conn_post(). */

byte arrived[MAX_DEPTH];
#define inbox(slot) arrived[slot]

/* Each slot has its own process, so frames with bytes overtake each other. */
bool is_posted[MAX_DEPTH];
byte frame_value[MAX_DEPTH];

inline send_data_ready(slot, value)
{
    assert(!is_posted[slot]); /* the queue has room for one data frame for each slot */
    is_posted[slot] = true;
    frame_value[slot] = value
}

active [MAX_DEPTH] proctype deliver_data()
{
    byte bytes;
#define OWN (_pid % MAX_DEPTH)
end:
    do
    :: d_step { is_posted[OWN] -> bytes = memory[OUTBOX(OWN)] } /* long after the notice */
#ifdef BUG_SEMAPHORE_BEFORE_BYTES
       memory[DATA_READY(OWN)] = frame_value[OWN];
#endif
       d_step { arrived[OWN] = bytes; bytes = 0 }
       d_step { /* net_conn_publish */
           memory[DATA_READY(OWN)] = frame_value[OWN];
           frame_value[OWN] = 0;
           is_posted[OWN] = false
       }
    od
}

#ifdef BUG_TOO_MANY_HELD_CREDITS
#define MAX_HELD depth
#else
#define MAX_HELD ((depth - 1) / 2)
#endif

chan credits = [MAX_DEPTH] of { byte };
byte held; /* the last ones in the queue, which are not due */

inline send_slot_free(value)
{
    assert(len(credits) < depth); /* and for one credit */
    credits ! value;
    if
    :: held < MAX_HELD -> held++
    :: held = 0 /* too many are held, or they leave with data, which may never come */
    fi
}

active proctype deliver_credits()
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
