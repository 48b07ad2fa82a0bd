#!/usr/bin/env bash
# chorale-perf verify.
# shellcheck disable=SC2317  # the cases are called by name
set -u
# shellcheck source=test/perf/fixture.sh
source "$(dirname "$0")/fixture.sh"

case_verify_tries_every_transport() {
    verify 0 2 '' -b 0 -e 2M
    output_has '^cuda_ipc: unavailable: .*CPU rank'
    [[ $(grep -c '^cuda_ipc' "$out") == 1 ]] || fail "an unavailable transport has several lines"
    output_has '^shm: all 13 collectives are right'
    output_has '^tcp: timed 1 pair within a node: median [0-9.]+ us and [0-9.e-]+ GB/s'
    output_has '^# OK: '
}

case_verify_compares_with_the_model_and_saves_a_report() {
    # On one core each slice costs a switch of ranks, of which the model knows nothing.
    wrapper=(taskset -c "$(taskset -cp $$ | grep -oE '[0-9]+$')")
    CHORALE_SLOT_BYTES=1K CHORALE_DEPTH=1 verify 0 2 '' --report "$scratch/report"
    output_has '^default: allreduce takes [0-9.]+ and [0-9]+ us, and the model predicts [0-9.]+ and [0-9]+: OVER TWICE'
    output_has '^shm: timed 1 pair .*; the model predicts [0-9.]+ us and [0-9.]+ GB/s'
    output_has '^# [0-9]+ large calls took over twice'
    [[ $(<"$scratch/report") == "# chorale-verify report, version 1"*'shm: all 13'*'# OK: '*Machine* ]] ||
        fail "the report lacks a part"
    verify 2 2 '' --report "$scratch/absent/report"
    reports_once 'cannot write'
}

case_the_model_can_stand_beside_a_sweep() {
    sweep 0 2 allreduce -b 1M -e 1M --vs model
    output_has 'model'
    awk '!/^#/ && NF { exit !($14 > 50 && $14 < 1000) }' "$out" || fail "no plausible prediction"
}

case_verify_tries_only_the_named_transports() {
    verify 0 2 ' TCP'
    output_has '^# OK: transports tried 1,'
    output_lacks '^(shm|cuda_ipc)'
    verify 0 2 '^ib,ofi,ucx,mpi,shm'
    output_has '^# OK: transports tried 1,'
    output_lacks '^(shm|ofi|ucx|mpi)'
    verify 0 2 cuda_ipc
    output_has '^# NOTHING CHECKED'
}

case_verify_refuses_what_it_cannot_do() {
    verify 2 1 ''
    reports_once 'at least 2 ranks'
    verify 2 2 shm,pigeon
    reports_once '"pigeon", which is not a transport'
}

case_verify_names_a_wrong_collective() {
    inject unwritten
    verify 1 2 shm
    output_has '^shm: WRONG allreduce of 65536 bytes: #wrong 1 on 1 of 2 ranks, first on rank 1 '
    output_lacks 'are right'
    output_has '^# FAILED: .* wrong calls 2, wrong pairs 0'
}

case_verify_names_a_wrong_pair() {
    inject corrupt
    verify 1 4 shm,tcp
    output_has "^shm: WRONG from rank 3 \\($HOSTNAME\\) to rank 1 \\($HOSTNAME\\): #wrong 2"
    output_has '^# FAILED: transports tried 2, failed 0; wrong calls 0, wrong pairs 1, slow pairs 0'
}

case_verify_names_a_pair_with_high_latency() {
    inject high_latency
    verify 0 4 shm
    output_has '^shm: SLOW between rank 1 .* and rank 3 .*: 10000.00 us .* is 1000.00 us'
    output_has '^# SLOW: .* slow pairs 1$'
}

case_verify_names_a_pair_with_low_bandwidth() {
    inject low_bandwidth
    verify 0 4 shm
    output_has '^shm: SLOW between rank 1 .* and rank 3 .* 0.00655 GB/s, .* 0.0655 GB/s'
    output_has '^# SLOW: .* slow pairs 1$'
}

case_verify_accepts_a_pair_that_is_slow_once() {
    inject slow_once
    verify 0 4 shm
    output_has '^# OK: '
}

case_verify_has_separate_medians_within_and_across_nodes() {
    on_nodes 'rank / 4'
    inject far
    verify 0 5 shm,tcp
    output_has '^shm: links 6 of 10 pairs, and tcp the rest'
    output_lacks '^shm: .* across nodes'
    output_has '^tcp: timed 6 pairs within a node: median 1000.00 us'
    output_has '^tcp: timed 4 pairs across nodes: median 10000.00 us'
    output_has '^# OK: '
}

# With every receive corrupted, the pairs reported as wrong are exactly those that were tested.
case_verify_pairs_every_rank_of_a_large_job_in_few_rounds() {
    [[ ! ${UBSAN_OPTIONS-} ]] || skip "so many take too long under the sanitizers"
    on_nodes 'rank % 3'
    inject all_corrupt
    verify 1 24 tcp -e 256 -n 1
    local found
    found=$(sed -En 's/^tcp: WRONG from rank ([0-9]+) .* to rank ([0-9]+) .*/\1 \2/p' "$out" | sort -u |
        awk '$1 % 3 == $2 % 3 { near[$2]++; next } { far[$2]++ }
             END { for (r = 0; r < 24; r++) if (near[r] != 7 || far[r] < 4 || far[r] > 10) print r }')
    [[ ! $found ]] || fail "too few or too many partners for ranks $found"
}

case_verify_goes_on_after_a_transport_fails() {
    inject broken
    verify 1 4 shm,tcp
    output_has '^shm: FAILED in a round of pairs, on rank 1 .*: CHORALE_ERR_ARGUMENT: chorale_recv'
    output_lacks '^shm: (WRONG|SLOW|timed)'
    output_has '^tcp: timed 6 pairs'
    output_has '^# FAILED: transports tried 2, failed 1; wrong calls 0, wrong pairs 0'
}

case_verify_goes_on_after_a_transport_stalls() {
    inject stalled
    verify 1 4 shm,tcp -T 3
    output_has '^shm: FAILED .*: CHORALE_ERR_TIMEOUT: '
    output_has '^# FAILED: transports tried 2,'
}

case_verify_reports_a_communicator_that_cannot_be_made() {
    CHORALE_DEPTH=3 verify 1 2 shm,tcp
    output_has '^tcp: FAILED in making a communicator, .*CHORALE_DEPTH'
    output_has '^# FAILED: transports tried 2, failed 2'
}

gpu_case_verify_tries_every_transport() {
    verify 0 3 '' --device gpu -e 1M -T 20
    output_has '^cuda_ipc: timed 3 pairs'
    output_has '^tcp: all 13 collectives are right'
}

run_perf_cases
