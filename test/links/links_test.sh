#!/usr/bin/env bash
# The build with emulated links: it catches a missing fence, and large calls fill its links.
# It runs under MPS.
# shellcheck disable=SC2317 # the cases are called by name
set -u
build=${1:?usage: links_test.sh BUILD}
here=$(dirname "$0")
# shellcheck source=test/harness/cases.sh
source "$here/../harness/cases.sh"
linked=(env LD_PRELOAD="$build/test/links/libchorale.so")

# is_caught FILE LAYOUT CASES: without that file's fences, one of the cases gets a wrong result.
is_caught() {
    local output
    output=$(LINKS_MAX_DELAY_NS=200000 LINKS_WITHOUT_FENCES=$1 CHORALE_LOG=off CHORALE_TIMEOUT=5 \
        "$here/../launch" 3 "${linked[@]}" "$build/test/ranks" --gpu --light --max-failures 1 \
        --max-seconds 20 --layout "$2" --case "$3" 2>&1)
    echo "$output"
    grep -m 1 '^FAIL' <<<"$output" | sed 's/^FAIL/caught in/' | note
    grep -Eq '^FAIL .* wrong (elements|bytes)|^FAIL .* (elements|bytes) (are|is) wrong|^FAIL .*, but rank .* (called|is receiving)' <<<"$output"
}

a_missing_fence_in_the_intranode_kernel_is_caught() {
    is_caught intranode.cu cuda_ipc/3 'allreduce_is_exact_at_*'
}

a_missing_fence_in_the_pipeline_kernel_is_caught() {
    is_caught pipeline.cu cuda_ipc/3-no-packets 'alltoallv_*'
}

a_missing_fence_in_a_send_is_caught() {
    is_caught tile.h cuda_ipc/3-no-packets 'ring_is_exact_*'
}

# An NVSwitch's 370 GB/s and 2 µs, slowed by so much that one GPU can feed eight ranks.
slowed=32

# fills_the_links COLLECTIVE [SLOT DEPTH]: its bus bandwidth is what each link carries. Each rank has
# the staging memory of a GPU of its own, on half as many blocks. Runs differ by a few percent, so it
# has three tries.
fills_the_links() {
    local mb_per_s=$((370000 / slowed)) percent
    for _ in 1 2 3; do
        percent=$(LINKS_MB_PER_S=$mb_per_s LINKS_LATENCY_NS=$((2000 * slowed)) CHORALE_MAX_BLOCKS=16 \
            CHORALE_SLOT_BYTES=${2:-64K} CHORALE_DEPTH=${3:-2} "$here/../launch" 8 "${linked[@]}" \
            "$build/bin/chorale-perf" "$1" --device gpu -b 512M -e 512M -n 2 -w 1 --reuse-buffers |
            awk -v limit="$mb_per_s" '!/^#/ && NF && $9 == 0 { printf "%d", 100000 * $8 / limit }')
        echo "$1 reaches ${percent:-no}% of the links' rate" | tee >(note)
        ((${percent:-90} < 90)) || break
    done
    ((${percent:-0} >= 90 && percent <= 100))
}

allreduce_fills_the_links() { fills_the_links allreduce; }
allgather_fills_the_links() { fills_the_links allgather; }
alltoall_fills_the_links() { fills_the_links alltoall; }
sendrecv_fills_the_links() { fills_the_links sendrecv 256K 2; }

run_cases links a_missing_fence_in_{the_intranode_kernel,the_pipeline_kernel,a_send}_is_caught \
    {allreduce,allgather,alltoall,sendrecv}_fills_the_links
