/* What a post to the NIC costs a kernel. A host thread stands in for a NIC that completes each
 * request at once and moves no bytes, so only the protocol of nic_post.cuh is timed. It also checks
 * that a doorbell never comes before its requests. */
#include <chorale/device/detail/nic_post.cuh>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

namespace
{

constexpr uint32_t length = 256, piece_bytes = 128 * 1024;
constexpr double wanted_gb_s = 50, max_crowded_us = 30;

struct pinned {
    uint64_t requests[length][CHORALE_NIC_ENTRY_WORDS],
        completions[length][CHORALE_NIC_ENTRY_WORDS];
    alignas(128) uint64_t record;
    alignas(128) uint64_t doorbell;
    alignas(128) chorale_nic_status status;
    alignas(128) uint64_t abort, stall;
};

__global__ void post(chorale_nic_route route, pinned *host, uint32_t count)
{
    const chorale::detail::nic_watch watch = {&host->abort, &host->stall};
    for (uint32_t i = 0; i < count; i++) {
        chorale::detail::nic_post(route, watch,
                                  {CHORALE_NIC_WRITE, piece_bytes, route.start, 8, true, 0, i});
        if (blockDim.x > 1)
            chorale::detail::nic_quiet(route.queue, watch);
    }
}

/* Returns how many requests were not in place. It gives up after five seconds. */
uint64_t complete_all(pinned *host, bool kernels_ring, uint64_t count)
{
    uint64_t early = 0, done = 0;
    auto end = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    while (done < count && std::chrono::steady_clock::now() < end) {
        uint64_t word = __atomic_load_n(kernels_ring ? &host->doorbell : &host->status.posted,
                                        __ATOMIC_ACQUIRE);
        uint16_t last = __builtin_bswap64(word) >> 40;
        for (uint64_t posted = !kernels_ring ? word
                               : word        ? done + uint16_t(last + 1 - done)
                                             : 0;
             done < posted; done++) {
            early += __builtin_bswap64(host->requests[done % length][0]) >> 40 != done % 65536;
            __atomic_store_n(&host->completions[done % length][7],
                             uint64_t{__builtin_bswap16(done)} << 32, __ATOMIC_RELEASE);
        }
    }
    __atomic_store_n(&host->abort, done < count, __ATOMIC_RELEASE);
    return early + count - done;
}

/* Returns the microseconds between posts, or 0 on failure. */
double time_posts(pinned *host, chorale_nic_queue *on_gpu, bool kernels_ring, uint32_t blocks,
                  uint32_t threads = 1)
{
    const uint32_t each = threads == 1  ? 2000
                          : blocks == 1 ? 20
                                        : 1,
                   posts = blocks * threads * each;
    *host = {};
    memset(host->completions, 0xff, sizeof host->completions);
    host->status = {1, 4096, 1, 0};
    chorale_nic_queue queue = {*host->requests,
                               *host->completions,
                               &host->record,
                               kernels_ring ? &host->doorbell : nullptr,
                               &host->status,
                               length - 1,
                               length - 1,
                               length,
                               1};
    cudaMemcpy(on_gpu, &queue, sizeof queue, cudaMemcpyHostToDevice);
    uint64_t wrong = 0;
    std::thread nic([&] { wrong = complete_all(host, kernels_ring, 2ull * posts); });
    auto start = std::chrono::steady_clock::now();
    post<<<blocks, threads>>>({on_gpu, 4096, 0, 1, 0}, host, each);
    bool has_run = cudaDeviceSynchronize() == cudaSuccess;
    std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    nic.join();
    return has_run && !wrong ? time.count() / posts : 0;
}

} // namespace

int main()
{
    pinned *host;
    chorale_nic_queue *on_gpu;
    bool has_failed = cudaMallocHost(&host, sizeof *host) || cudaMalloc(&on_gpu, sizeof *on_gpu) ||
                      !time_posts(host, on_gpu, true, 1);
    for (bool kernels_ring : {true, false}) {
        const char *ringer = kernels_ring ? "kernels" : "the_host";
        double best_gb_s = 0;
        for (uint32_t blocks : {1, 2, 3, 4, 6, 8, 16, 32}) {
            double us = has_failed ? 0 : time_posts(host, on_gpu, kernels_ring, blocks);
            has_failed |= !us;
            double gb_s = us ? piece_bytes / us / 1e3 : 0;
            best_gb_s = gb_s > best_gb_s ? gb_s : best_gb_s;
            printf("# rung by %s, %2u blocks: a post every %.2f us, for %.0f GB/s\n", ringer,
                   blocks, us, gb_s);
        }
        has_failed |= best_gb_s < wanted_gb_s;
        printf("%s gpu/nic_posts/are_in_place_and_would_fill_a_nic_when_rung_by_%s\n",
               has_failed ? "FAIL" : "PASS", ringer);
    }
    /* The second has more threads than the indices count. */
    for (uint32_t blocks : {1, 132}) {
        double us = time_posts(host, on_gpu, true, blocks, 512);
        bool is_right = us && us < max_crowded_us;
        has_failed |= !is_right;
        printf("# %u threads that each post and wait: a post every %.2f us\n", blocks * 512, us);
        printf("%s gpu/nic_posts/go_on_from_every_thread_of_%u_blocks\n",
               is_right ? "PASS" : "FAIL", blocks);
    }
    return has_failed;
}
