/* The packet kernel's access to the user's buffers, in units of 8 bytes. */
#ifndef COLLECTIVES_KERNEL_PACKET_OPERANDS_CUH
#define COLLECTIVES_KERNEL_PACKET_OPERANDS_CUH

#include <chorale/device/vector.cuh>

#include "collectives/kernel/args.h"

/* Unit i of a set lies `within` bytes into the part at first + i * stride, if its bit is in `mask`.
 * The plain case is kept free of branches, since a lone warp pays for each instruction in full. */
struct unit_set {
    uint32_t first, stride, within, mask;

    __device__ __forceinline__ uint32_t offset(int i) const { return first + i * stride + within; }

    /* How many bytes there are from the unit's start to the end of its part or of the message. */
    __device__ __forceinline__ int room(const packet_args &args, int i) const
    {
        return min(static_cast<int>(args.part_bytes - within),
                   static_cast<int>(args.message_bytes - offset(i)));
    }

    __device__ __forceinline__ bool has(const packet_args &args, int i) const
    {
        return (mask >> i & 1) & (room(args, i) > 0);
    }

    template <int N>
    __device__ __forceinline__ void load(const packet_args &args, uint2 (&values)[N]) const
    {
        const char *input = args.operands.input;
        if (args.is_plain) {
#pragma unroll
            for (int i = 0; i < N; i++)
                values[i] = chorale::ptx::load_if(has(args, i), input + offset(i));
            return;
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            uint4 value =
                chorale::load_ragged(input + offset(i), has(args, i) ? min(room(args, i), 8) : 0);
            values[i] = make_uint2(value.x, value.y);
        }
    }

    template <int N>
    __device__ __forceinline__ void store(const packet_args &args, const uint2 (&values)[N]) const
    {
        char *output = args.operands.output;
        if (args.is_plain) {
#pragma unroll
            for (int i = 0; i < N; i++)
                chorale::ptx::store_if(has(args, i), output + offset(i), values[i]);
            return;
        }
#pragma unroll
        for (int i = 0; i < N; i++)
            chorale::store_ragged(output + offset(i), has(args, i) ? min(room(args, i), 8) : 0,
                                  make_uint4(values[i].x, values[i].y, 0, 0));
    }
};

#endif
