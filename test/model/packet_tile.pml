/* The lane of include/chorale/device/detail/packet_tile.cuh, at depths 1, 2 and 4. It carries any mix of
 * packet tiles and slot pieces for ever. Each BUG_ switch plants a bug that the search must
 * find. */

#define MAX_DEPTH 4
#define MODULUS 8 /* stands for 2^31 in a tile's number, and for 2^64 in a piece's */
#define SCRUB_TILES (MODULUS / 2)
#define next(count) (((count) + 1) % MODULUS)
#define minus(a, b) (((a) + MODULUS - (b)) % MODULUS)

/* A slot is only its semaphore, since lane.pml shows that the bytes come with that. */
#define HEAD(tile) (2 * ((tile) % 2))
#define DATA(tile) (HEAD(tile) + 1)
#define DATA_READY(piece) (4 + (piece) % depth)
#define SLOT_FREE (4 + MAX_DEPTH)
#define CELLS (SLOT_FREE + 1)
#include "world.pml"

/* Each end picks its own sizes, so they may differ. */
#define EMPTY 1 /* leaves an old flag in the data */
#define SMALL 2
#define LARGE 3 /* goes in the slot */
#define pick(size) if :: size = EMPTY :: size = SMALL :: size = LARGE fi

/* The receiver wipes a payload after use, but not its flag, so a stale packet shows. */
#define PAYLOADS (1 + 2 * MODULUS)
#define flag(tile) (1 + (tile))
#define packet(tile, payload) (flag(tile) * PAYLOADS + (payload))
#define has_arrived(cell) (memory[cell] / PAYLOADS == flag(tiles_received))
#define payload_of(cell) (memory[cell] % PAYLOADS)
#define wipe(cell) memory[cell] = memory[cell] - payload_of(cell)

#ifdef BUG_NO_PIECE_IN_HEAD
#define head(size, piece) (size)
#else
#define head(size, piece) ((size) + 2 * (piece))
#endif

/* Tiles may keep a slot idle for any time, but never for 2^64 pieces. So its semaphore is wiped
 * too, and no count is 0: the search leaves out a count that wraps before its slot's first use. */
#define count_of(piece) (1 + (piece))

byte depth, sent, received, tiles_sent, tiles_received;
byte truth[MAX_DEPTH]; /* the size of each piece on its way, which only assertions read */
#define truth_of(piece) truth[(piece) % MAX_DEPTH]

/* The zeros of a scrub are buffered apart from the sender's stores, so either may land last. */
bool zeroing[2];

active proctype zeros()
{
end:
    do
    :: d_step { zeroing[0] -> memory[HEAD(0)] = 0; memory[DATA(0)] = 0; zeroing[0] = false }
    :: d_step { zeroing[1] -> memory[HEAD(1)] = 0; memory[DATA(1)] = 0; zeroing[1] = false }
    od
}

#define S1 (minus(sent, memory[SLOT_FREE]) < depth)
#ifdef BUG_S1_FOR_T1
#define T1 S1
#else
#define T1 (minus(sent, memory[SLOT_FREE]) < 2)
#endif

inline count_piece(size)
{
    truth_of(sent) = size;
    sent = next(sent)
}

inline send_head(size)
{
    store(HEAD(tiles_sent), packet(tiles_sent, head(size, sent)));
    tiles_sent = next(tiles_sent);
    count_piece(size)
}

/* As in packet.pml, an end that gives up looks like a slow one, so it may as well leave last. */
#define gives_up (timeout && aborted)

/* S2 does not wait for earlier packets here, which only allows more orders. */
proctype sender()
{
    do
    :: d_step { T1 -> send_head(EMPTY) }
    :: d_step { T1 -> store(DATA(tiles_sent), packet(tiles_sent, 1)); send_head(SMALL) }
    :: d_step { S1 -> store(DATA_READY(sent), count_of(sent)); count_piece(LARGE) }
    :: gives_up -> break
    od
}

#define own_head HEAD(tiles_received)
#define own_data DATA(tiles_received)
#define head_says(size) (has_arrived(own_head) && payload_of(own_head) == head(size, received))

#define R1 (memory[DATA_READY(received)] == count_of(received))
#define T2(size) (head_says(size) && (size == EMPTY || has_arrived(own_data)))
#define has_come(size) (size == LARGE -> R1 : T2(size))

/* transfer_is_mismatched */
#define is_mismatched(size) \
    ((size != LARGE && R1) || (size != EMPTY && head_says(EMPTY)) || \
     (size != SMALL && head_says(SMALL)))

#ifdef BUG_NO_FENCE_AFTER_SCRUB
#define scrub_fence true
#else
#define scrub_fence (!zeroing[0] && !zeroing[1])
#endif

/* The vote needs every load of T2, so none of them can happen after T3. */
inline take_tile(size)
{
    wipe(own_head);
    if
    :: size == SMALL -> assert(payload_of(own_data)); wipe(own_data)
    :: else
    fi;
    if
    :: (tiles_received + 2) % SCRUB_TILES < 2 -> zeroing[tiles_received % 2] = true
    :: else
    fi;
    tiles_received = next(tiles_received)
}

inline take(size)
{
    assert(truth_of(received) == size);
    truth_of(received) = 0;
    if
    :: size == LARGE -> memory[DATA_READY(received)] = 0
    :: else -> take_tile(size)
    fi
}

/* The receiver picks its size once the piece begins to show. Picking sooner would add only states,
 * since a poll that fails changes nothing. */
#define shows (R1 || has_arrived(own_head))

proctype receiver()
{
    byte size;
    do
    :: atomic {
           shows -> pick(size);
           if
           :: d_step { has_come(size) -> take(size); size = 0 }
           :: is_mismatched(size) ->
              assert(truth_of(received) != size);
              aborted = true; /* hold_on_mismatch */
              break
           :: gives_up -> break
           fi;
           d_step { /* T3 or R2 */
               scrub_fence -> received = next(received);
               store(SLOT_FREE, received)
           }
       }
    :: gives_up -> break
    od
}

init
{
    atomic {
        if
        :: depth = 1
        :: depth = 2
        :: depth = MAX_DEPTH
        fi;
        run sender();
        run receiver()
    }
}
