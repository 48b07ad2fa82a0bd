/* The calls of chorale_ml.h as values. All buffers of one lie in one range of memory, with guard
 * bytes between them, and an image of that range says what each byte must be afterwards. The
 * results follow docs/ml.md, and share no code with the library. */
#ifndef TEST_SUPPORT_ML_CALLS_H
#define TEST_SUPPORT_ML_CALLS_H

#include <chorale_ml.h>

#include "test/support/reference.h"

/* ML_EXPERTS is a dispatch and its combine. */
enum ml_kind { ML_ALLREDUCE, ML_REDUCE_SCATTER, ML_NORM, ML_DYNAMIC, ML_EXPERTS, ML_KINDS };

/* What is wrong on the last rank. */
enum ml_flaw { ML_SOUND, ML_NO_SUCH_EXPERT, ML_SMALL_CAPACITY, ML_HUGE_COUNT, ML_OTHER_ROUTING };

struct ml_call {
    enum ml_kind kind;
    chorale_type type;
    size_t rows, width; /* a sum has their product; in an exchange, ranks have up to so many rows */
    int experts, top_k;
    chorale_op op;
    bool accumulates, is_in_place, is_misaligned;
    enum ml_flaw flaw;
    uint64_t seed;
};

struct ml_rank {
    int rank, size;
    const int *node_of;
};

/* It is the same on all ranks. */
size_t ml_bytes(const struct ml_call *call, int size);

/* With a flaw, `after` has only the bytes that no call may write. */
void ml_make_images(const struct ml_call *call, struct ml_rank self, char *before, char *after);

/* Returns the name of the first buffer in or after which the two differ, or NULL. */
const char *ml_find_difference(const struct ml_call *call, struct ml_rank self, const char *got,
                               const char *after);

chorale_status ml_launch(const struct ml_call *call, struct ml_rank self, char *memory,
                         chorale_comm *comm, chorale_stream stream);

#endif
