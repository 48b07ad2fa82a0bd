/* A user's kernels on a channel, which run on the GPU and on the host. */
#ifndef TEST_NIC_USER_KERNELS_H
#define TEST_NIC_USER_KERNELS_H

#include <chorale_channel.h>

#define CELL_WORDS 15

/* The channel's memory starts with one of these for each crew. */
struct cell {
    uint64_t semaphore, source[CELL_WORDS], target[CELL_WORDS], echo[CELL_WORDS];
    uint64_t wrong_words, rounds_done;
};

struct user_args {
    chorale_channel_handle channel;
    uint32_t crew_size; /* 1, 32, or that of the block */
    uint32_t rounds;
    char *outside; /* a buffer that is not in the channel's memory, or NULL */
    size_t outside_bytes;
};

#define CELL_PATTERN(crew, round, word) ((uint64_t)(crew) << 40 | (uint64_t)(round) << 8 | (word))

#endif
