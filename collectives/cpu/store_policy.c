#include "collectives/cpu/store_policy.h"

#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "lib/base.h"

/* Below this, the trip to memory costs more than it can save. */
#define MIN_STREAMED_BYTES (8 * KIB)

/* A lap fills every slot once. In each round, the second pair of laps tries the kind of store that
 * is not preferred. */
#define LAPS_PER_ROUND 128
#define TRIAL_LAPS 2

#ifdef __x86_64__
#define CAN_STREAM true

void store_policy_stream(char *to, const char *from, size_t bytes)
{
    size_t start = min_u64(-(uintptr_t)to % 64, bytes), end = bytes - (bytes - start) % 64;
    memcpy(to, from, start);
    for (size_t line = start; line < end; line += 64)
#pragma GCC unroll 4
        for (size_t at = 0; at < 64; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + line + at),
                             _mm_loadu_si128((const __m128i *)(from + line + at)));
    memcpy(to + end, from + end, bytes - end);
    _mm_sfence(); /* a release does not cover streaming stores */
}
#else
#define CAN_STREAM false

void store_policy_stream(char *to, const char *from, size_t bytes)
{
    memcpy(to, from, bytes);
}
#endif

static uint32_t lap_of(const struct store_policy *policy)
{
    return policy->pieces / policy->slots;
}

static bool is_trial(const struct store_policy *policy)
{
    return lap_of(policy) / TRIAL_LAPS == 1;
}

bool store_policy_has_choice(size_t bytes)
{
    return CAN_STREAM && bytes >= MIN_STREAMED_BYTES;
}

bool store_policy_streams(const struct store_policy *policy, size_t bytes)
{
    return store_policy_has_choice(bytes) && policy->prefers_streaming != is_trial(policy);
}

static void record_cost(struct store_policy *policy, bool streamed, uint64_t picoseconds_per_byte)
{
    uint32_t *cost = &policy->picoseconds_per_byte[streamed];
    /* Keep the minimum of a lap, because an interrupt can only add time. */
    if (policy->pieces % policy->slots == 0 || picoseconds_per_byte < *cost)
        *cost = (uint32_t)min_u64(picoseconds_per_byte, UINT32_MAX / 4);
    policy->pieces = (policy->pieces + 1) % (LAPS_PER_ROUND * policy->slots);
    if (policy->pieces % (TRIAL_LAPS * policy->slots) || lap_of(policy) < 2 * TRIAL_LAPS)
        return;
    /* Each reader of streamed data pays too, so a narrow win is not enough. */
    uint64_t margin_percent = policy->has_many_readers ? 400 : 150;
    policy->prefers_streaming = UINT64_C(100) * policy->picoseconds_per_byte[0] >
                                margin_percent * policy->picoseconds_per_byte[1];
}

void store_policy_copy(struct store_policy *policy, char *slot, const char *from, size_t bytes,
                       bool timed)
{
    bool streams = store_policy_streams(policy, bytes);
    timed &= store_policy_has_choice(bytes);
    uint64_t start_ns = timed ? clock_monotonic_ns() : 0;
    if (streams)
        store_policy_stream(slot, from, bytes);
    else
        memcpy(slot, from, bytes);
    if (timed)
        record_cost(policy, streams, (clock_monotonic_ns() - start_ns) * 1000 / bytes);
}
