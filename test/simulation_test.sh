#!/usr/bin/env bash
# A few of the predictions in docs/clusters.md, and checks of the simulation itself.
# shellcheck disable=SC2317 # the cases are called by name
set -uo pipefail
simulate=${1:?usage: simulation_test.sh BUILD}/perf/simulate
# shellcheck source=test/harness/cases.sh
source "$(dirname "$0")/harness/cases.sh"

# predicts CONDITION ARGUMENT...: the awk condition holds for `time`, `limit` and `floor`.
predicts() {
    local output
    output=$("$simulate" "${@:2}") || return
    awk "{ time = \$1; limit = \$2; floor = \$3; ok = $1 } END { exit !ok }" <<<"$output" && return
    echo "for ${*:2}, the time, limit and floor are $output, and not: $1"
    return 1
}

reaches_90_percent='time >= limit && limit >= 0.9 * time'

large_hierarchical_calls_reach_90_percent_of_the_limit() {
    local collective nodes
    for collective in allreduce allgather reduce_scatter; do
        for nodes in 2 16 128 2048; do
            predicts "$reaches_90_percent" "$collective" 8G "$nodes" || return
        done
    done
}

large_alltoall_reaches_90_percent_of_the_limit() {
    predicts "$reaches_90_percent" alltoall 1G 2 && predicts "$reaches_90_percent" alltoall 1G 16 &&
        predicts "$reaches_90_percent" alltoall 1G 128
}

# Above 2 KiB, more than two nodes miss this; see docs/clusters.md.
small_allreduce_is_within_one_and_a_half_times_its_floor() {
    local nodes bytes near_floor='time >= floor && time <= 1.5 * floor'
    predicts "$near_floor" --calls 16 allreduce 64K 2 || return
    for nodes in 16 128 2048; do
        for bytes in 8 300 2K; do
            predicts "$near_floor" --calls 16 allreduce "$bytes" "$nodes" || return
        done
    done
}

shallow_lanes_and_a_slow_proxy_miss_the_limit() {
    CHORALE_DEPTH=1 CHORALE_SLOT_BYTES=4K predicts 'limit < 0.8 * time' allreduce 256M 2 &&
        predicts 'limit < 0.8 * time' --set post_us=10 allreduce 256M 16
}

# Each of 16 pieces takes 100 µs on the wire and a hop, and each but the last waits for a credit.
lane_of_one_slot_takes_the_time_worked_out_by_hand() {
    CHORALE_DEPTH=1 CHORALE_SLOT_BYTES=100000 predicts 'time > 32550 && time < 32650' --cpu \
        --node-ranks 1 --set nic_gb_s=1 --set network_hop_us=1000 allgather 3200000 2
}

# agrees_with_full ARGUMENT...
agrees_with_full() {
    local full
    full=$("$simulate" --full "$@") || return
    predicts "time > 0.95 * ${full%% *} && time < 1.05 * ${full%% *}" "$@"
}

symmetric_form_agrees_with_the_full_one() {
    agrees_with_full allreduce 128M 4 && agrees_with_full reduce_scatter 128M 4 &&
        agrees_with_full alltoall 32M 4 && agrees_with_full --calls 4 allreduce 8 16
}

bad_arguments_are_refused() {
    exits_with 2 'is not allreduce' "$simulate" gather 1M 2 &&
        exits_with 2 'is not a count' "$simulate" allreduce 1M 1 &&
        exits_with 2 nic_gb_s "$simulate" --set nic_gb_s=0 allreduce 1M 2
}

[[ -x $simulate ]] || { echo "SKIP simulation: it was built without SimGrid or libibverbs"; exit 0; }
run_cases simulation large_hierarchical_calls_reach_90_percent_of_the_limit \
    large_alltoall_reaches_90_percent_of_the_limit \
    small_allreduce_is_within_one_and_a_half_times_its_floor \
    shallow_lanes_and_a_slow_proxy_miss_the_limit \
    lane_of_one_slot_takes_the_time_worked_out_by_hand symmetric_form_agrees_with_the_full_one \
    bad_arguments_are_refused
