/* What a call's first piece tells its receiver, so that a mismatch is never taken for a result. */
#ifndef COLLECTIVES_EXEC_SIGNATURE_H
#define COLLECTIVES_EXEC_SIGNATURE_H

#include <chorale/device/lane.h>

#include "collectives/plan/call.h"

/* A tag has the operator, type and collective from bit 0, and a sequence number at the top. */
enum { TAG_TYPE_SHIFT = 4, TAG_COLLECTIVE_SHIFT = 8, TAG_SEQUENCE_SHIFT = 40 };

/* The executor counts the calls, since the host does not see a graph's replays. */
CHORALE_INLINE struct chorale_signature signature_numbered(struct chorale_signature signature,
                                                           uint64_t earlier_calls)
{
    signature.tag |= (earlier_calls + 1) << TAG_SEQUENCE_SHIFT;
    return signature;
}

CHORALE_INLINE struct chorale_signature signature_unnumbered(struct chorale_signature signature)
{
    signature.tag &= ((uint64_t)1 << TAG_SEQUENCE_SHIFT) - 1;
    return signature;
}

/* A send and its receive need only agree on their size. */
CHORALE_INLINE struct chorale_signature signature_of_transfer(uint64_t bytes)
{
    struct chorale_signature signature = {bytes, (uint64_t)SEND_RECV << TAG_COLLECTIVE_SHIFT};
    return signature;
}

/* For messages, which say which way it goes. */
CHORALE_INLINE struct chorale_signature signature_of_waiting_transfer(uint64_t bytes, bool sends)
{
    struct chorale_signature signature = signature_of_transfer(bytes);
    signature.tag |= sends;
    return signature;
}

#ifndef __CUDACC__
static inline struct chorale_signature signature_of_call(const struct call *call)
{
    return (struct chorale_signature){call->count,
                                      (uint64_t)call->collective << TAG_COLLECTIVE_SHIFT |
                                          (uint64_t)call->type << TAG_TYPE_SHIFT | call->op};
}
#endif

#endif
