/* Ranks of one process on the double. Rank r is on GPU r, unless they share GPU 0. */
#ifndef TEST_DRIVER_NVLS_RIG_H
#define TEST_DRIVER_NVLS_RIG_H

#include <chorale.h>
#include <criterion/criterion.h>

#include "test/driver/double.h"

#define SUCCEEDS(call) \
    cr_assert_eq(call, CHORALE_OK, "%s: %s; %s", #call, chorale_last_error(), double_flaw())

extern struct rig {
    int size;
    bool shares_a_gpu, spans_nodes;
    chorale_comm *comms[DOUBLE_GPUS];
} rig;

/* For a suite's `init`. */
void rig_open(void);

/* These start the log afresh. The first leaves the creation going on. */
void rig_begin_join(int size, const char *transports);
void rig_join(int size, const char *transports);

void rig_expect_transport(const char *name);

/* Every rank uses `transport` instead of nvls, and has logged a warning with these words. */
void rig_expect_fallback(const char *transport, const char *words);

int rig_count_in_log(const char *words);

/* Both expect that nothing is left, and no flaw. Aborting goes on to free the debris. */
void rig_destroy(void);
void rig_abort(void);

#endif
