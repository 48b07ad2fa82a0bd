#include "test/ranks/layout.h"

/* With tiny slots even a modest message takes many steps, and reuses every staging slot. */
static const struct setting one_slot[] = {
    {"CHORALE_SLOT_BYTES", "4k"},
    {"CHORALE_DEPTH", "1"},
    {"CHORALE_MAX_BLOCKS", "3"},
    {0},
};
static const struct setting two_slots[] = {
    {"CHORALE_SLOT_BYTES", "4k"},
    {"CHORALE_DEPTH", "2"},
    {"CHORALE_MAX_BLOCKS", "1"},
    {0},
};

/* These settings make small messages use the protocols of larger ones. */
static const struct setting no_packets[] = {{"CHORALE_PACKET_BYTES", "0"}, {0}};
static const struct setting no_one_shot[] = {{"CHORALE_ONE_SHOT_BYTES", "0"}, {0}};
static const struct setting streamed[] = {{"CHORALE_STREAM_BYTES", "0"}, {0}};

static const struct setting small_halves[] = {
    {"CHORALE_SLOT_BYTES", "4k"}, {"CHORALE_MAX_BLOCKS", "3"}, {"CHORALE_PACKET_BYTES", "0"}, {0}};

/* Slices are then far smaller than the network's pieces. */
static const struct setting packed[] = {{"CHORALE_STAGING_BYTES", "1k"}, {0}};

static const struct setting three_streams[] = {{"CHORALE_TCP_STREAMS", "3"}, {0}};

static const struct setting small_slots[] = {{"CHORALE_SLOT_BYTES", "16k"}, {0}};

static const struct setting all_direct[] = {{"CHORALE_DIRECT_BYTES", "1"},
                                            {"CHORALE_ONE_SHOT_BYTES", "1k"},
                                            {"CHORALE_PACKET_BYTES", "8k"},
                                            {0}};

static const struct setting gated[] = {
    {"CHORALE_GATE_BYTES", "0"}, {"CHORALE_PACKET_BYTES", "8k"}, {0}};

static const struct setting near_wrap[] = {{"CHORALE_COUNTERS", "wrap"}, {0}};

const struct layout cpu_layouts[] = {
    {"shm/1", "a", "shm", DATA | INTERFACE | ONE_PROCESS, 100, 4 * MIB, NULL},
    {"shm/2", "aa", "shm", DATA | INTERFACE, 1000, 16 * MIB, NULL},
    {"shm/3", "aaa", "shm", DATA | COMBINATIONS | SHARING, 300, 8 * MIB, NULL},
    {"shm/4", "aaaa", "shm", DATA | EXAMPLES | INTERFACE, 300, 4 * MIB, NULL},
    {"shm/7", "aaaaaaa", "shm", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"shm/8", "aaaaaaaa", "shm", DATA, 100, 4 * MIB, NULL},
    {"shm/4-one-slot", "aaaa", "shm", DATA, 100, 512 * KIB, one_slot},
    {"shm/2-two-slots", "aa", "shm", DATA, 100, 512 * KIB, two_slots},
    {"shm/3-no-packets", "aaa", "shm", DATA, 100, 512 * KIB, no_packets},
    {"shm/4-no-one-shot", "aaaa", "shm", DATA, 100, 512 * KIB, no_one_shot},
    {"shm/2-streamed", "aa", "shm", DATA, 100, 512 * KIB, streamed},
    {"shm/2-registered", "aa", "shm", DATA | ALL_REGISTERED, 100, 4 * MIB, NULL},
    {"shm/3-registered", "aaa", "shm", DATA | ALL_REGISTERED, 100, 512 * KIB, all_direct},
    {"shm/3-some-registered", "aaa", "shm", DATA | SOME_REGISTERED, 100, 512 * KIB, all_direct},
    {"tcp/2x1", "ab", "shm,tcp", DATA | INTERFACE, 300, 8 * MIB, NULL},
    {"tcp/5x1", "abcde", "shm,tcp", DATA, 100, 2 * MIB, three_streams},
    {"tcp/2x2", "aabb", "shm,tcp", DATA | EXAMPLES | INTERFACE, 300, 8 * MIB, three_streams},
    {"tcp/3+1", "aaab", "shm,tcp", DATA | COMBINATIONS, 100, 4 * MIB, NULL},
    {"tcp/interleaved", "abcabca", "shm,tcp", DATA, 100, 2 * MIB, NULL},
    {"tcp/2x2-one-slot", "aabb", "shm,tcp", DATA, 100, 128 * KIB, one_slot},
    {"tcp/3+1-two-slots", "aaab", "shm,tcp", DATA, 100, 128 * KIB, two_slots},
    {"tcp/2x4-packed", "aaaabbbb", "shm,tcp", DATA, 50, 2 * MIB, packed},
    {"ucx/2x1", "ab", "shm,ucx", DATA | INTERFACE, 100, 2 * MIB, NULL},
    {"ucx/2x2", "aabb", "shm,ucx", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"ucx/3+1", "aaab", "shm,ucx", DATA, 100, 1 * MIB, NULL},
    {"ucx/3x1-wrap", "abc", "shm,ucx", LONG_RUN, 300, 256 * KIB, near_wrap},
    {"ofi/2x1", "ab", "shm,ofi", DATA | INTERFACE, 100, 2 * MIB, NULL},
    {"ofi/3+1", "aaab", "shm,ofi", DATA | EXAMPLES, 100, 1 * MIB, NULL},
    {"ofi/3x1-wrap", "abc", "shm,ofi", LONG_RUN, 300, 256 * KIB, near_wrap},
    {"mpi/2x1", "ab", "shm,mpi", DATA | INTERFACE, 100, 2 * MIB, NULL},
    {"mpi/2x2", "aabb", "shm,mpi", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"mpi/3+1-one-slot", "aaab", "shm,mpi", DATA, 100, 128 * KIB, one_slot},
    {"ib/2x1", "ab", "shm,ib", DATA | INTERFACE | RDMA, 100, 2 * MIB, NULL},
    {"ib/2x2", "aabb", "shm,ib", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"ib/2+1-registered", "aab", "shm,ib", LONG_RUN | ALL_REGISTERED, 100, 2 * MIB, one_slot},
    {"ib/3+1-one-slot", "aaab", "shm,ib", DATA, 100, 128 * KIB, one_slot},
    {"rails/2x2", "aabb", "shm,ib", INTERFACE, 100, 128 * KIB, NULL}, /* for test/rails_test.sh */
    {"long/shm", "aaa", "shm", LONG_RUN, 10000, 2 * MIB, NULL},
    {"long/shm-wrap", "aaa", "shm", LONG_RUN | ALL_REGISTERED, 10000, 2 * MIB, near_wrap},
    {"long/tcp-wrap", "aab", "shm,tcp", LONG_RUN | ALL_REGISTERED, 10000, 1 * MIB, near_wrap},
    {"huge/shm", "aa", "shm", HUGE_COUNTS, 0, 0, NULL},
    /* More nodes than one level of the hierarchy takes. */
    {"deep/9x2", "aabbccddeeffgghhii", "shm,tcp", DATA | SCALE, 20, 128 * KIB, NULL},
    {"deep/uneven", "aaabcdefghii", "shm,tcp", DATA, 20, 512 * KIB, packed},
    {0},
};

const struct layout gpu_layouts[] = {
    {"cuda_ipc/1", "a", "cuda_ipc", DATA | INTERFACE | ONE_PROCESS, 100, 4 * MIB, NULL},
    {"cuda_ipc/2", "aa", "cuda_ipc", DATA | INTERFACE | SHARING, 1000, 16 * MIB, NULL},
    {"cuda_ipc/3", "aaa", "cuda_ipc", DATA | INTERFACE | COMBINATIONS | SHARING, 300, 16 * MIB,
     NULL},
    {"cuda_ipc/4", "aaaa", "cuda_ipc", DATA | EXAMPLES, 300, 16 * MIB, NULL},
    {"cuda_ipc/7", "aaaaaaa", "cuda_ipc", DATA | EXAMPLES, 300, 8 * MIB, NULL},
    {"cuda_ipc/8", "aaaaaaaa", "cuda_ipc", DATA, 1000, 16 * MIB, NULL},
    {"cuda_ipc/3-one-slot", "aaa", "cuda_ipc", DATA, 100, 2 * MIB, one_slot},
    {"cuda_ipc/2-two-slots", "aa", "cuda_ipc", DATA, 100, 2 * MIB, two_slots},
    {"cuda_ipc/3-no-packets", "aaa", "cuda_ipc", DATA, 100, 2 * MIB, no_packets},
    {"cuda_ipc/4-no-one-shot", "aaaa", "cuda_ipc", DATA, 100, 2 * MIB, no_one_shot},
    {"cuda_ipc/4-gated", "aaaa", "cuda_ipc", DATA, 300, 2 * MIB, gated},
    {"cuda_ipc/2-registered", "aa", "cuda_ipc", DATA | COMBINATIONS | ALL_REGISTERED, 100, 16 * MIB,
     NULL},
    {"cuda_ipc/5-registered", "aaaaa", "cuda_ipc", DATA | EXAMPLES | ALL_REGISTERED, 100, 4 * MIB,
     all_direct},
    {"cuda_ipc/3-some-registered", "aaa", "cuda_ipc", DATA | SOME_REGISTERED, 100, 2 * MIB,
     all_direct},
    /* The nvls layouts need the build that emulates the switch, since a real switch would sum in
     * another order than the reference. */
    {"nvls/2", "aa", "nvls", DATA | MULTICAST | INTERFACE, 100, 16 * MIB, no_packets},
    {"nvls/3-small-halves", "aaa", "nvls", DATA | MULTICAST, 100, 2 * MIB, small_halves},
    {"nvls/8", "aaaaaaaa", "nvls", DATA | MULTICAST | EXAMPLES, 300, 16 * MIB, NULL},
    {"nvls/5-registered", "aaaaa", "nvls", DATA | MULTICAST | ALL_REGISTERED, 100, 4 * MIB,
     all_direct},
    {"nvls/3-some-registered", "aaa", "nvls", DATA | MULTICAST | SOME_REGISTERED, 100, 2 * MIB,
     all_direct},
    {"nvls/2x3", "aaabbb", "nvls,tcp", DATA | MULTICAST, 100, 4 * MIB, NULL},
    /* These need the build with emulated links, and a topology that puts the GPU in a fabric. */
    {"fabric/3x2", "aabbcc", "cuda_ipc,tcp", DATA | EXAMPLES | FABRIC, 100, 4 * MIB, NULL},
    {"fabric/3+1", "aaab", "cuda_ipc,tcp", DATA | FABRIC, 100, 2 * MIB, NULL},
    {"copy_engine/2", "aa", "copy_engine", DATA | INTERFACE | COMBINATIONS, 300, 16 * MIB, NULL},
    {"copy_engine/3", "aaa", "copy_engine", DATA | INTERFACE, 100, 16 * MIB, NULL},
    {"copy_engine/3-small-slots", "aaa", "copy_engine", DATA, 100, 128 * KIB, small_slots},
    {"copy_engine/4-registered", "aaaa", "copy_engine", DATA | EXAMPLES | ALL_REGISTERED, 100,
     4 * MIB, no_one_shot},
    {"copy_engine/8", "aaaaaaaa", "copy_engine", DATA | EXAMPLES, 100, 4 * MIB, NULL},
    {"staged/1", "a", "staged", DATA, 100, 2 * MIB, NULL},
    {"staged/2", "aa", "staged", DATA | INTERFACE, 300, 8 * MIB, NULL},
    {"staged/3", "aaa", "staged", DATA, 100, 4 * MIB, NULL},
    {"staged/4", "aaaa", "staged", DATA, 100, 4 * MIB, NULL},
    {"staged/7", "aaaaaaa", "staged", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"staged/8", "aaaaaaaa", "staged", DATA, 100, 4 * MIB, NULL},
    {"staged/3-one-slot", "aaa", "staged", DATA, 100, 512 * KIB, one_slot},
    {"tcp/2x1", "ab", "cuda_ipc,staged,tcp", DATA | INTERFACE, 100, 4 * MIB, NULL},
    {"tcp/4x1", "abcd", "cuda_ipc,staged,tcp", DATA, 100, 2 * MIB, NULL},
    {"tcp/2x2", "aabb", "cuda_ipc,staged,tcp", DATA | EXAMPLES | NODE_SHARING, 300, 8 * MIB, NULL},
    {"tcp/3+1", "aaab", "cuda_ipc,staged,tcp", DATA, 100, 4 * MIB, NULL},
    {"tcp/2x4", "aaaabbbb", "cuda_ipc,staged,tcp", DATA, 100, 4 * MIB, NULL},
    {"tcp/4x2-packed", "aabbccdd", "cuda_ipc,staged,tcp", DATA, 100, 4 * MIB, packed},
    {"tcp/interleaved", "abcab", "staged,tcp", DATA, 100, 2 * MIB, NULL},
    {"tcp/2x2-one-slot", "aabb", "cuda_ipc,staged,tcp", DATA, 100, 128 * KIB, one_slot},
    {"tcp/2x2-no-packets", "aabb", "cuda_ipc,tcp", DATA, 100, 256 * KIB, no_packets},
    {"tcp/2x3-registered", "aaabbb", "cuda_ipc,tcp", DATA | ALL_REGISTERED, 100, 4 * MIB,
     all_direct},
    {"tcp/2x2-some-registered", "aabb", "cuda_ipc,tcp", DATA | SOME_REGISTERED, 100, 2 * MIB,
     all_direct},
    {"ucx/2x2", "aabb", "cuda_ipc,ucx", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"ucx/2x4", "aaaabbbb", "cuda_ipc,ucx", DATA, 100, 2 * MIB, NULL},
    {"ucx/3+1", "aaab", "cuda_ipc,ucx", DATA, 100, 2 * MIB, NULL},
    {"ibgda/2x1", "ab", "cuda_ipc,ibgda", DATA | INTERFACE, 100, 2 * MIB, NULL},
    {"ibgda/2x2", "aabb", "cuda_ipc,ibgda", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"ibgda/2+1-registered", "aab", "cuda_ipc,ibgda", LONG_RUN | ALL_REGISTERED, 100, 2 * MIB,
     one_slot},
    {"ofi/2x2", "aabb", "cuda_ipc,ofi", DATA | EXAMPLES, 100, 2 * MIB, NULL},
    {"mpi/2x2", "aabb", "cuda_ipc,mpi", DATA, 100, 2 * MIB, NULL},
    {"ib/2x1", "ab", "cuda_ipc,ib", RDMA, 0, 8 * MIB, NULL},
    {"ib/2x2", "aabb", "cuda_ipc,ib", DATA | EXAMPLES, 100, 8 * MIB, NULL},
    {"long/cuda_ipc", "aaaa", "cuda_ipc", LONG_RUN, 10000, 4 * MIB, NULL},
    {"long/cuda_ipc-wrap", "aaa", "cuda_ipc", LONG_RUN | ALL_REGISTERED, 10000, 4 * MIB, near_wrap},
    {"long/tcp-wrap", "aab", "cuda_ipc,tcp", LONG_RUN | ALL_REGISTERED, 10000, 1 * MIB, near_wrap},
    /* One for each build of the kernels beyond 8 ranks. */
    {"many/9", "aaaaaaaaa", "cuda_ipc", DATA, 50, 4 * MIB, NULL},
    {"many/16-registered", "aaaaaaaaaaaaaaaa", "cuda_ipc", DATA | ALL_REGISTERED, 50, 2 * MIB,
     all_direct},
    {"many/32", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "cuda_ipc", DATA, 20, 2 * MIB, NULL},
    {"many/34-registered", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "cuda_ipc", DATA | ALL_REGISTERED,
     20, 1 * MIB, all_direct},
    {"huge/cuda_ipc", "aa", "cuda_ipc", HUGE_COUNTS, 0, 0, NULL},
    {0},
};
