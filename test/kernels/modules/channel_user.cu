/* The host's build of user_kernels.cuh. */
#include "test/kernels/cuda.cuh"

#include "test/nic/user_kernels.cuh"

HOST_KERNEL(chorale_echo);
HOST_KERNEL(chorale_take_turns);
HOST_KERNEL(chorale_move_tiles);
