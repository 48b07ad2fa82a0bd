/* The host's build of trial_kernel.cu. */
#include "test/kernels/cuda.cuh"

#include "transports/ibgda/trial_kernel.cu"

HOST_KERNEL(chorale_nic_trial);
