/* The device, on the CUDA runtime. */
#ifndef PERF_SWEEP_GPU_H
#define PERF_SWEEP_GPU_H

#define GPU_DRIVER_BROKEN (-1)

/* Returns the number of visible GPUs, or GPU_DRIVER_BROKEN. Unless there is one, *why says why. */
int gpu_count(const char **why);

/* Fills in `device` and a station, and enters that. */
void gpu_open(int ordinal, int local);

#endif
