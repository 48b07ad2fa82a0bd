/* The packet kernel's rare paths. It runs as rank 0 of 2, and the test plays the peer. */
#include <cstdio>
#include <cstdlib>

#include "collectives/gpu/kernel/packets.cu"

namespace
{

constexpr uint32_t units = 32, half_words = (CHORALE_LINE_BYTES + 2 * 8 * units * 2) / 8;
constexpr uint32_t first_payload_word = CHORALE_LINE_BYTES / 8;
constexpr uint32_t own_value = 100, peer_value = 23, poison = 0xa5a5a5a5;
constexpr chorale_signature expected_signature = {2 * units, uint64_t{3} << TAG_NUMBERED_SHIFT};

struct fixture {
    worker_state worker;
    uint64_t inbox[2][half_words], outbox[2][half_words];
    uint32_t input[2 * units], output[2 * units];
    kernel_status host;
    kernel_counters counted;
};

/* Sets up the inbox as if the peer had sent all of call number `call`. Any wait ends at once. */
void prepare(fixture &s, uint32_t call)
{
    s = {};
    s.worker.packet_calls = call;
    s.host.released = 1;
    uint64_t flag = uint64_t{call | 0x80000000u} << 32;
    for (uint32_t i = 0; i < half_words; i++) {
        s.inbox[call % 2][i] = flag | peer_value;
        s.inbox[!(call % 2)][i] = 1;
    }
    uint64_t *header = s.inbox[call % 2];
    header[0] = flag | expected_signature.count;
    header[1] = header[2] = flag;
    header[3] = flag | expected_signature.tag >> 32;
    for (uint32_t i = 0; i < 2 * units; i++) {
        s.input[i] = own_value;
        s.output[i] = poison;
    }
}

bool run(fixture &s)
{
    packet_args args = {};
    args.job.state = {&s.host, &s.worker, &s.counted};
    args.operands.signature.count = expected_signature.count;
    args.operands.vector_type = CHORALE_UINT32;
    args.job.size = 2;
    args.job.half_bytes = sizeof s.inbox[0];
    args.reduces = true;
    by_rank<packet_boxes, 2> peers = {};
    args.scatter_send = args.scatter_recv = {{1 << 1}, CHORALE_PACKET_HEAD_PAIRS, sizeof s.input};
    args.reduce_input = args.same_input = reinterpret_cast<char *>(s.input);
    args.reduce_output = reinterpret_cast<char *>(s.output);
    peers.of[1].in = reinterpret_cast<char *>(s.inbox);
    peers.of[1].out = reinterpret_cast<char *>(s.outbox);
    chorale_packets_2<<<1, units + warp_size>>>(args, peers, {});
    return cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
}

template <typename T, size_t N>
bool all_equal(const T (&values)[N], uint64_t wanted)
{
    for (T value : values)
        if (value != wanted)
            return false;
    return true;
}

bool scrubs_its_half_when_due(fixture &s)
{
    uint32_t call = CHORALE_PACKET_SCRUB_CALLS - 1;
    prepare(s, call);
    return run(s) && all_equal(s.output, own_value + peer_value) && all_equal(s.inbox[1], 0) &&
           all_equal(s.inbox[0], 1) && s.worker.packet_calls == call + 1;
}

bool leaves_its_half_otherwise(fixture &s)
{
    prepare(s, CHORALE_PACKET_SCRUB_CALLS);
    return run(s) && all_equal(s.output, own_value + peer_value) && s.inbox[0][half_words - 1];
}

bool does_not_take_a_torn_pair(fixture &s)
{
    prepare(s, 4);
    s.inbox[0][first_payload_word + 7] = uint64_t{0x80000002u} << 32;
    return run(s) && all_equal(s.output, poison) && s.worker.dead;
}

bool stores_nothing_after_a_wrong_signature(fixture &s)
{
    prepare(s, 4);
    s.inbox[0][0]++;
    return run(s) && all_equal(s.output, poison) && s.host.has_mismatch &&
           s.host.theirs.count == expected_signature.count + 1 && s.host.mismatched_peer == 1;
}

bool sends_nothing_once_dead(fixture &s)
{
    prepare(s, 4);
    s.worker.dead = true;
    return run(s) && all_equal(s.output, poison) && all_equal(s.outbox[0], 0);
}

} // namespace

int main()
{
    fixture *s;
    if (cudaError_t error = cudaMallocHost(&s, sizeof *s)) {
        printf("FAIL gpu/packets: %s\n", cudaGetErrorString(error));
        return EXIT_FAILURE;
    }
    bool all_passed = true;
    auto report = [&](const char *name, bool passed) {
        printf(passed ? "PASS gpu/packets/%s\n" : "FAIL gpu/packets/%s: it does not hold\n", name);
        all_passed &= passed;
    };
#define CHECK(test_case) report(#test_case, test_case(*s))
    CHECK(scrubs_its_half_when_due);
    CHECK(leaves_its_half_otherwise);
    CHECK(does_not_take_a_torn_pair);
    CHECK(stores_nothing_after_a_wrong_signature);
    CHECK(sends_nothing_once_dead);
    return all_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
