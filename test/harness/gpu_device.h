/* Checks of CUDA runtime calls. The GPU's `struct device` is declared in device.h. */
#ifndef TEST_HARNESS_GPU_DEVICE_H
#define TEST_HARNESS_GPU_DEVICE_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

/* A CUDA error fails the case but not the process, so that the ranks release their kernels. */
bool expect_cuda(cudaError_t error, const char *what);
#define EXPECT_CUDA(call) expect_cuda(call, #call)

#endif
