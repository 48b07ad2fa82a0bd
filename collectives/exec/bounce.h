/* A bounce buffer stands in for a user's buffer that an executor cannot use as it is: one that the
 * rank's device does not reach, a strided block, or an input that the output overlaps. The entry
 * point lists the copies. The executor finds the memory, and runs them around the work. */
#ifndef COLLECTIVES_EXEC_BOUNCE_H
#define COLLECTIVES_EXEC_BOUNCE_H

#include "collectives/exec/transfers.h"
#include "lib/device/block_copy.h"
#include "transports/registration/registry.h"

/* Whether the rank's device reaches the user's buffer. Each kind has its own memory. */
enum bounce_kind { BOUNCE_REACHABLE, BOUNCE_UNREACHABLE, BOUNCE_KINDS };

/* A transfer with this key has the index of its copy in place of a buffer. */
#define BOUNCE_KEY (LAST_KEY + 1)

struct bounce_copy {
    struct block_copy copy; /* its end in the bounce buffer is NULL until that is attached */
    uint64_t offset;
    enum bounce_kind kind;
    bool is_output;
    uint16_t field; /* in a compound call, the offset there of the buffer's address */
};

/* Of one collective, or of a batch's transfers. It is from malloc. */
struct bounce {
    uint64_t bytes[BOUNCE_KINDS];
    uint32_t count, capacity;
    struct bounce_copy copies[];
};

/* Appends a copy of a block, in bytes, and creates *bounce if it is NULL. A block that `continues`
 * the one before is the next part of the same buffer. */
chorale_status bounce_add(struct bounce **bounce, const void *user, const chorale_block *block,
                          enum bounce_kind kind, bool is_output, bool continues);

/* Appends the copies for a buffer of a compound call. One that is written is read too, as the call
 * may leave some of it alone. */
chorale_status bounce_add_field(struct bounce **bounce, const void *user, uint64_t bytes,
                                bool is_written, size_t field);

/* These complete the copies, and put the bounce buffers in place of the user's. */
void bounce_attach_call(char *const memory[BOUNCE_KINDS], struct call *call);
void bounce_attach_transfers(struct bounce *bounce, char *const memory[BOUNCE_KINDS],
                             struct transfer *transfers, uint32_t count);

/* Whether the copy is to run, before the work or else after it. */
static inline bool bounce_copy_is_due(const struct bounce_copy *each, bool is_after)
{
    return each->is_output == is_after && each->copy.to.address && each->copy.from.address &&
           each->copy.row_bytes;
}

#endif
