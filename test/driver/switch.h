/* A layer over the mock driver that gives its GPUs an NVLink switch, for ranks of one process.
 *
 * It records an error when a multicast object is used against the rules in cuda.h. It also runs the
 * source of the multicast kernels on the host, where memory is ordered more strictly than on a GPU.
 * So under it the host can read device memory, though not through a multicast address. */
#ifndef TEST_DRIVER_SWITCH_H
#define TEST_DRIVER_SWITCH_H

#include <dlfcn.h>
#include <stdint.h>

#include "test/driver/mock.h"

/* The mock driver's page, and the granularities. They differ, so that mixing them up is noticed. */
#define SWITCH_PAGE_BYTES ((size_t)2 << 20)
#define SWITCH_MIN_BYTES ((size_t)4 << 20)
#define SWITCH_BEST_BYTES ((size_t)64 << 20)

/* Makes one driver call on a GPU fail, after `successes` others. The count starts when the GPU is
 * asked whether it has multicast. */
void switch_fail(int ordinal, int successes);

/* Ends switch_fail(). Returns the function that failed, or NULL. */
const char *switch_take_failure(void);

/* Injected faults: the switch leaves out the last GPU's copy, and the kernels are for an older
 * GPU. */
extern bool switch_loses_a_copy, switch_has_old_kernels;

/* If it is set, it is called on each GPU's thread before memory is bound. */
extern void (*switch_before_bind)(int ordinal);

int switch_objects_created(void);

/* The launches of the multicast kernel. A replay repeats the last arguments, as a graph does. */
int switch_launches(int ordinal);
void switch_replay(int ordinal);

/* ---- Shared by this layer's files ---- */

#define SWITCH_QUOTE(symbol) #symbol
/* The mock driver's version of a function that this layer overrides. */
#define BELOW(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, SWITCH_QUOTE(name)))

bool switch_fails(const char *function);

#define MAY_FAIL() \
    do { \
        if (switch_fails(__func__)) \
            return CUDA_ERROR_OUT_OF_MEMORY; \
    } while (0)

/* Each of these deals with a multicast object's part in the function of that name. They return
 * false if no such object is involved. */
bool switch_export(CUmemGenericAllocationHandle, CUmemAllocationHandleType, CUresult *);
bool switch_map(CUdeviceptr, size_t bytes, size_t offset, CUmemGenericAllocationHandle, CUresult *);
bool switch_set_access(CUdeviceptr, size_t bytes, const CUmemAccessDesc *, CUresult *);
bool switch_unmap(CUdeviceptr, size_t bytes, CUresult *);

/* Where a member of the team has its copy of a multicast address. NULL past the last. */
char *switch_find_copy(const char *all, uint32_t index);

/* The emulator's blocks of the multicast kernel. Smaller ones run sooner, and their loops take more
 * turns. */
#define SWITCH_MULTICAST_THREADS 64

#endif
