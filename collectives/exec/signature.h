/* A signature describes a call in two words. The call's first piece carries it, and the receiver
 * compares it with its own, so that a mismatch is never taken for a result. */
#ifndef COLLECTIVES_EXEC_SIGNATURE_H
#define COLLECTIVES_EXEC_SIGNATURE_H

#include <chorale/device/detail/lane.h>

#include "collectives/plan/call.h"

/* The fields of a signature's tag. The operator starts at bit 0. */
enum {
    TAG_TYPE_SHIFT = 4,
    TAG_COLLECTIVE_SHIFT = 9,
    TAG_ROOT_SHIFT = 14,     /* or the kind of a compound call */
    TAG_DETAIL_SHIFT = 17,   /* of a compound call: its experts, or whether it adds */
    TAG_FUNCTION_SHIFT = 34, /* a hash of the size of a function's elements */
    TAG_NUMBERED_SHIFT = 39,
    TAG_SEQUENCE_SHIFT = 40
};

/* The count in a variable-count call's signature. Its pieces carry their part's bytes instead. */
#define COUNT_VARIABLE UINT64_MAX

/* The field of the tag that lies between two shifts. */
CHORALE_INLINE uint32_t signature_field(struct chorale_signature signature, uint32_t shift,
                                        uint32_t next_shift)
{
    return (uint32_t)(signature.tag >> shift) & ((1u << (next_shift - shift)) - 1);
}

/* Adds the call's sequence number. The executor does the counting, since the host does not see a
 * graph's replays. */
CHORALE_INLINE struct chorale_signature signature_numbered(struct chorale_signature signature,
                                                           uint64_t earlier_calls)
{
    signature.tag |= (2 * (earlier_calls + 1) + 1) << TAG_NUMBERED_SHIFT;
    return signature;
}

CHORALE_INLINE bool signature_is_numbered(struct chorale_signature signature)
{
    return signature.tag >> TAG_NUMBERED_SHIFT;
}

CHORALE_INLINE struct chorale_signature signature_unnumbered(struct chorale_signature signature)
{
    signature.tag &= ((uint64_t)1 << TAG_NUMBERED_SHIFT) - 1;
    return signature;
}

CHORALE_INLINE struct chorale_signature signature_of_part(struct chorale_signature call,
                                                          uint64_t part_bytes)
{
    call.count = call.count == COUNT_VARIABLE ? part_bytes : call.count;
    return call;
}

/* A send and its receive need only agree on their size, and on how many earlier transfers between
 * them were refused. */
CHORALE_INLINE struct chorale_signature signature_of_transfer(uint64_t bytes)
{
    struct chorale_signature signature = {bytes, (uint64_t)SEND_RECV << TAG_COLLECTIVE_SHIFT};
    return signature;
}

CHORALE_INLINE struct chorale_signature signature_after_refusals(uint64_t bytes, uint32_t refusals)
{
    struct chorale_signature signature = signature_of_transfer(bytes);
    signature.tag |= (uint64_t)refusals << TAG_ROOT_SHIFT;
    return signature;
}

/* Marks a transfer as a send or a receive, for error messages only. */
CHORALE_INLINE struct chorale_signature signature_directed(struct chorale_signature transfer,
                                                           bool sends)
{
    transfer.tag |= sends;
    return transfer;
}

#ifndef __CUDACC__
/* Waits outside the executors. They take the place of a collective in a signature. */
enum wait { WAIT_MESSAGE = SEND_RECV + 1, WAIT_CHANNEL };

/* The signature of a refused collective has its sequence number, and nothing else. */
enum { REFUSED_CALL = WAIT_CHANNEL + 1 };

/* The details of WAIT_CHANNEL. The detail of WAIT_MESSAGE is the message's tag. */
enum { AWAITS_CONNECT, AWAITS_SIGNAL, AWAITS_FLUSH, AWAITS_IN_KERNEL };

static inline struct chorale_signature signature_of_wait(enum wait wait, uint64_t detail)
{
    return (struct chorale_signature){detail, (uint64_t)wait << TAG_COLLECTIVE_SHIFT};
}

static inline struct chorale_signature signature_of_compound(const struct call *call)
{
    const struct compound *compound = call->compound;
    return (struct chorale_signature){
        call->extents ? COUNT_VARIABLE : call->count,
        (uint64_t)(compound->experts + compound->adds) << TAG_DETAIL_SHIFT |
            compound->kind << TAG_ROOT_SHIFT | call->collective << TAG_COLLECTIVE_SHIFT |
            compound->type << TAG_TYPE_SHIFT | call->op};
}

static inline struct chorale_signature signature_of_call(const struct call *call)
{
    if (call->is_refused)
        return (struct chorale_signature){0, (uint64_t)REFUSED_CALL << TAG_COLLECTIVE_SHIFT};
    if (call->compound)
        return signature_of_compound(call);
    return (struct chorale_signature){call->extents ? COUNT_VARIABLE : call->count,
                                      (uint64_t)(call->function_bytes % 31) << TAG_FUNCTION_SHIFT |
                                          (uint64_t)call->root << TAG_ROOT_SHIFT |
                                          call->collective << TAG_COLLECTIVE_SHIFT |
                                          call->type << TAG_TYPE_SHIFT | call->op};
}
#endif

#endif
