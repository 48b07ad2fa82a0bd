/* The operations of device.h, implemented on the CUDA runtime. */
#ifndef PERF_SWEEP_GPU_H
#define PERF_SWEEP_GPU_H

#define GPU_DRIVER_BROKEN (-1)

/* Returns the number of visible GPUs, or GPU_DRIVER_BROKEN. If there is none, *why is the cause. */
int gpu_count(const char **why);

/* Fills in `device` and local_ranks[local], and selects that rank. */
void gpu_open(int ordinal, int local);

#endif
