#!/usr/bin/env bash
# Sourced. Runs programs that print PASS, FAIL and SKIP lines, and adds those up.

tally_passed=0 tally_failed=0 tally_skipped=0
tally_failures=()
tally_prefix='' # goes before each name

# tally_line LINE: prints it, and counts it if it is a result.
tally_line() {
    local line=$1
    [[ $line != @(PASS|FAIL|SKIP)\ * ]] || line=${line:0:5}$tally_prefix${line:5}
    printf '%s\n' "$line"
    case $line in
    PASS\ *) tally_passed=$((tally_passed + 1)) ;;
    SKIP\ *) tally_skipped=$((tally_skipped + 1)) ;;
    FAIL\ *)
        tally_failed=$((tally_failed + 1))
        tally_failures+=("$line")
        ;;
    esac
}

# tally_start NAME SECONDS COMMAND...: starts a program, whose results tally_finish reads. Several
# may be started, and tally_finish takes the latest.
tally_names=() tally_limits=() tally_logs=() tally_pids=() tally_starts=()
tally_start() {
    # A file and not a pipe, which a stray child could hold open for ever.
    tally_names+=("$1") tally_limits+=("$2") tally_logs+=("$(mktemp)") tally_starts+=("$SECONDS")
    timeout --kill-after 10 "${@:2}" </dev/null >>"${tally_logs[-1]}" 2>&1 &
    tally_pids+=($!)
    trap 'kill "${tally_pids[@]}"; rm -f "${tally_logs[@]}"; exit 130' INT TERM
}

# A crash, a time-out or a run with no result fails under the program's name.
tally_finish() {
    local name=${tally_names[-1]} limit_s=${tally_limits[-1]} log=${tally_logs[-1]}
    local pid=${tally_pids[-1]} start_s=${tally_starts[-1]} failed_before=$tally_failed code=0 line
    local total_before=$((tally_passed + tally_failed + tally_skipped))
    while IFS= read -r line || [[ $line ]]; do
        tally_line "$line"
    done < <(tail --lines +1 --follow --sleep-interval 0.1 --pid "$pid" "$log")
    wait "$pid" || code=$?
    rm -f "$log"
    unset 'tally_names[-1]' 'tally_limits[-1]' 'tally_logs[-1]' 'tally_pids[-1]' 'tally_starts[-1]'
    ((${#tally_pids[@]})) || trap - INT TERM

    if ((code == 124)); then
        tally_line "FAIL $name: still running after $limit_s s"
    elif ((code > 1 || (code == 1 && tally_failed == failed_before))); then
        tally_line "FAIL $name: ended with status $code"
    elif ((tally_passed + tally_failed + tally_skipped == total_before)); then
        tally_line "FAIL $name: printed no result"
    fi
    echo "# $tally_prefix$name took $((SECONDS - start_s)) s"
}

# tally NAME SECONDS COMMAND...: runs a program, and counts its results as they come.
tally() {
    tally_start "$@"
    tally_finish
}

# Repeats the failures and prints the totals. Succeeds if there was no failure.
tally_totals() {
    ((tally_failed == 0)) || printf '%s\n' '' 'Failures:' "${tally_failures[@]/#FAIL/ }" ''
    echo "$tally_passed passed, $tally_failed failed, $tally_skipped skipped"
    ((tally_failed == 0))
}
