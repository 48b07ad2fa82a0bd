#!/usr/bin/env bash
# The pieces of GPU ranks fill an emulated long link, and the simulation predicts their time.
# shellcheck disable=SC2317,SC2016 # the cases are called by name, and awk expands its own fields
set -uo pipefail
build=${1:?usage: long_link_test.sh BUILD}
here=$(dirname "$0")
# shellcheck source=test/harness/cases.sh
source "$here/harness/cases.sh"

TRIES=4
filled=allreduce:32M:gpu shallow=allreduce:2M:64Kx1

measure() {
    python3 -B "$here/../perf/long-link/measure.py" "$build" "$filled" "$shallow" \
        >>"$scratch/rows"
}

# has_row CONDITION: the awk condition holds for a row. Other work on the machine only slows a run,
# so one good row is proof, and a bad one is measured again.
has_row() {
    until awk "/^# raw/ { raw = \$4 } !/^#/ && ($1) { found = 1 } END { exit !found }" \
        "$scratch/rows"; do
        (($(grep -c '^# raw' "$scratch/rows") < TRIES)) || { cat "$scratch/rows" && return 1; }
        measure || return
    done
}

# A raw rate that noise has lowered would flatter the library.
fills='(raw > 380 && $4 >= 90)'

gpu_pieces_reach_90_percent_of_the_raw_rate() { has_row "\$3 == \"gpu\" && $fills"; }
shallow_lane_does_not() { has_row "\$3 != \"gpu\" && raw > 380 && !$fills"; }

simulation_is_within_20_percent() {
    [[ -x $build/perf/simulate ]] || { echo "it was built without SimGrid or libibverbs"; return 77; }
    local agrees='$6 >= 0.8 * $5 && $6 <= 1.2 * $5'
    has_row "\$3 == \"gpu\" && $agrees" && has_row "\$3 != \"gpu\" && $agrees"
}

problem=$(measure 2>&1)
case $? in
0) ;;
77) echo "SKIP long-link: $problem" && exit 0 ;;
*) echo "FAIL long-link: ${problem//$'\n'/ | }" && exit 1 ;;
esac
run_cases long-link gpu_pieces_reach_90_percent_of_the_raw_rate shallow_lane_does_not \
    simulation_is_within_20_percent
sed 's/^#* */# /' "$scratch/rows"
exit "$status"
