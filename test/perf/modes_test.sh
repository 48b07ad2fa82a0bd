#!/usr/bin/env bash
# chorale-perf's modes put, copy, split and tune, and what each mode asks of MPI.
# shellcheck disable=SC2317  # the cases are called by name
set -u
# shellcheck source=test/perf/fixture.sh
source "$(dirname "$0")/fixture.sh"

case_put_is_timed_and_checked() {
    CHORALE_TRANSPORT=tcp sweep 0 3 put -b 4 -e 4M -f 1024
    output_has '^# Raw writes.* on 3 CPU ranks'
    cells_are "$size $wrong" '40 40960 41943040'
    on_nodes 'rank / 2'
    sweep 0 4 sendrecv -b 1M -e 1M --vs put
    output_has '^# Geomean ratio, put +: [0-9]'
    output_lacks Warning
    sweep 2 2 allreduce --vs put
    reports_once 'only for sendrecv'
}

case_copy_is_timed_beside_memcpy() {
    sweep 0 1 copy -b 8 -e 8K -f 1024
    cells_are "$size \$NF" '8ok 8192ok'
}

# cell LABEL FIELD: an awk field of the one row that starts with LABEL, a regular expression.
cell() { awk "/^ *$1 / { print \$$2 }" "$out"; }

case_split_is_timed_beside_mpi() {
    sweep 0 3 split --repeats 2 --live 2
    output_has '^# Chorale .*: split on 3 CPU ranks'
    cells_are "\$1" 'split split+allreduce chorale chorale mpi mpi'
    awk '/^ *split/ && !($2 > 0 && $3 > 0 && ($4 - $3 / $2) ^ 2 < ($4 / 100) ^ 2) { exit 1 }' \
        "$out" || fail "the times and their ratio do not fit: $(grep split "$out")"
    output_has '^# Out of bounds values : 0 OK'
}

# The shim gives each MPI communicator a thread, 2 descriptors and 4 MiB, on one rank.
case_split_counts_what_live_communicators_hold() {
    inject heavy_split
    sweep 0 2 split -n 1 --repeats 1 --live 5
    local state resident_kib
    for state in unused used; do
        [[ $(cell "mpi +$state" 3),$(cell "mpi +$state" 4) == 5,10 ]] || fail "$(grep mpi "$out")"
        resident_kib=$(cell "mpi +$state" 5)
        ((resident_kib > 18 * 1024 && resident_kib < 30 * 1024)) || fail "$resident_kib KiB"
    done
}

case_split_checks_each_live_communicator() {
    inject changed
    sweep 1 2 split -n 1 --repeats 1 --live 3
    output_has '^# Out of bounds values : 3 FAILED'
}

case_only_runs_that_may_use_the_mpi_transport_ask_for_threads() {
    inject none
    sweep 0 2 allreduce -e 1K
    output_has 'MULTIPLE: no'
    CHORALE_TRANSPORT='shm, MPI' sweep 0 1 copy -e 1K
    output_has 'MULTIPLE: yes'
    verify 0 2 shm
    output_has 'MULTIPLE: yes'
}

case_tune_prints_only_comments_and_exports() {
    CHORALE_DEPTH=2 sweep 0 2 tune -e 1M --repeats 1
    output_has '^# CHORALE_ONE_SHOT_BYTES: auto [0-9.]+ us, 1K [0-9.]+'
    output_has '^# CHORALE_DIRECT_BYTES: '
    output_has '^# CHORALE_STREAM_BYTES: '
    output_has '^# CHORALE_DEPTH is set'
    output_lacks 'PACKET|SLOT'
    ! grep -Ev '^(#|export CHORALE_[A-Z_]+=[0-9]+[KMG]?$)' "$out" || fail "is not for a shell"
}

gpu_case_tune_tries_packets() {
    sweep 0 2 tune --device gpu -e 128K --repeats 1 -T 20
    output_has '^# CHORALE_PACKET_BYTES: '
}

gpu_case_split_reports_gpu_memory() {
    sweep 0 2 split --device gpu --repeats 1 --live 2
    (($(cell 'chorale +used' 6) > 0)) || fail "used communicators hold no GPU memory"
    output_has '^# Out of bounds values : 0 OK'
}

gpu_case_put_is_timed_and_checked() {
    on_nodes 'rank / 2'
    sweep 0 4 put --device gpu -b 4 -e 4M -f 1024
    cells_are "$wrong" '0 0 0'
}

gpu_case_copy_joins_all_kinds() {
    sweep 0 1 copy --device gpu -b 1000 -e 1000
    [[ $(grep -c ' ok$' "$out") == 48 ]] || fail "not all 48 rows are right"
}

run_perf_cases
