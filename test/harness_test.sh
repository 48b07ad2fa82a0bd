#!/usr/bin/env bash
# Both drivers of test/harness/ must fail a case that checks nothing, and report the others truly.
set -u
program=${1:?usage: harness_test.sh BUILD}/test/harness
here=$(dirname "$0")
# shellcheck source=test/harness/cases.sh
source "$here/harness/cases.sh"

# check_driver NAME COMMAND...
check_driver() {
    local group=harness/$1
    shift
    run_case "$group/case_without_a_check_fails" \
        exits_with 1 'FAIL checks_nothing: it made no check' "$@" 'checks_*'
    run_case "$group/failure_names_its_rank" \
        exits_with 1 'FAIL fails_on_rank_1: on rank 1, planted' "$@" 'fails_*'
    run_case "$group/check_or_skip_on_one_rank_is_enough" \
        exits_with 0 $'PASS checks_on_rank_1\nSKIP skips_on_rank_1: planted' "$@" 'checks_on_*,skips_*'
}

check_driver fork "$program" fork
check_driver mpi "$here/launch" 2 "$program" mpi
