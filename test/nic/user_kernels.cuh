/* The kernels of user_kernels.h. */
#include <chorale/device/channel_tile.cuh>
#include <stddef.h>

#include "test/nic/user_kernels.h"

/* A crew and its cell. */
struct worker {
    chorale_crew crew;
    uint32_t index;
    size_t offset;
    cell *own;

    __device__ explicit worker(const user_args &args)
        : crew{threadIdx.x % args.crew_size, args.crew_size, 0}, index{(blockIdx.x * blockDim.x +
                                                                        threadIdx.x) /
                                                                       args.crew_size},
          offset{index * sizeof(cell)}, own{reinterpret_cast<cell *>(args.channel.memory) + index}
    {
    }

    __device__ void fill(uint64_t *words, uint32_t round) const
    {
        for (uint32_t i = crew.member; i < CELL_WORDS; i += crew.size)
            words[i] = CELL_PATTERN(index, round, i);
    }

    __device__ void check_echo(uint32_t round) const
    {
        for (uint32_t i = 0; i < CELL_WORDS && chorale_crew_leads(crew); i++)
            own->wrong_words +=
                chorale_semaphore_read(&own->echo[i]) != CELL_PATTERN(index, round, i);
        if (chorale_crew_leads(crew))
            own->rounds_done = round;
    }
};

/* Each round puts, signals, and gets the same words back. */
extern "C" __global__ void chorale_echo(const __grid_constant__ user_args args)
{
    const worker self(args);
    const chorale::channel &peer = args.channel;
    const size_t target = self.offset + offsetof(cell, target);
    uint64_t *source =
        args.outside ? reinterpret_cast<uint64_t *>(args.outside + self.offset) : self.own->source;
    for (uint32_t round = 1; round <= args.rounds; round++) {
        self.fill(source, round);
        if (!chorale::put_signal(self.crew, peer, target, source, sizeof(cell::source), self.offset,
                                 round) ||
            !chorale::flush(self.crew, peer) ||
            !chorale::get(self.crew, peer, self.own->echo, target, sizeof(cell::echo)) ||
            !chorale::quiet(self.crew, &peer, 1))
            return;
        self.check_echo(round);
    }
}

/* Rank 1 rewrites its words as soon as rank 0 has signalled that it has got them. */
extern "C" __global__ void chorale_take_turns(const __grid_constant__ user_args args)
{
    const worker self(args);
    const chorale::channel &peer = args.channel;
    for (uint32_t round = 1; round <= args.rounds; round++) {
        if (peer.rank == 1) {
            self.fill(self.own->source, round);
            if (!chorale::signal(self.crew, peer, self.offset, round) ||
                !chorale::wait(self.crew, peer, self.offset, round))
                return;
            continue;
        }
        if (!chorale::wait(self.crew, peer, self.offset, round) ||
            !chorale::get(self.crew, peer, self.own->echo, self.offset + offsetof(cell, source),
                          sizeof(cell::echo)) ||
            !chorale::signal(self.crew, peer, self.offset, round) ||
            !chorale::flush(self.crew, peer))
            return;
        self.check_echo(round);
    }
}

/* Rank 0 sends its outside buffer to rank 1's, a tile for each block. */
extern "C" __global__ void chorale_move_tiles(const __grid_constant__ user_args args)
{
    const chorale::lanes room = {0, gridDim.x, 1024, 2};
    const chorale::tiled_buffer buffer = {args.outside, args.outside_bytes, gridDim.x};
    if (args.channel.rank == 0)
        chorale::send_tile(chorale::this_block(), args.channel, room, buffer, blockIdx.x);
    else
        chorale::recv_tile(chorale::this_block(), args.channel, room, buffer, blockIdx.x);
}
