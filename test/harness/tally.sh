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

# tally NAME SECONDS COMMAND...: a crash, a time-out or a run with no result fails as NAME.
tally() {
    local name=$1 limit_s=$2 failed_before=$tally_failed start_s=$SECONDS code=0 line log pid
    local total_before=$((tally_passed + tally_failed + tally_skipped))
    shift 2
    # A file and not a pipe, which a stray child could hold open for ever.
    log=$(mktemp)
    timeout --kill-after 10 "$limit_s" "$@" </dev/null >>"$log" 2>&1 &
    pid=$!
    trap 'kill "$pid"; rm -f "$log"; exit 130' INT TERM
    while IFS= read -r line || [[ $line ]]; do
        tally_line "$line"
    done < <(tail --lines +1 --follow --sleep-interval 0.1 --pid "$pid" "$log")
    wait "$pid" || code=$?
    trap - INT TERM
    rm -f "$log"

    if ((code == 124)); then
        tally_line "FAIL $name: still running after $limit_s s"
    elif ((code > 1 || (code == 1 && tally_failed == failed_before))); then
        tally_line "FAIL $name: ended with status $code"
    elif ((tally_passed + tally_failed + tally_skipped == total_before)); then
        tally_line "FAIL $name: printed no result"
    fi
    echo "# $tally_prefix$name took $((SECONDS - start_s)) s"
}

# Repeats the failures and prints the totals. Succeeds if there was no failure.
tally_totals() {
    ((tally_failed == 0)) || printf '%s\n' '' 'Failures:' "${tally_failures[@]/#FAIL/ }" ''
    echo "$tally_passed passed, $tally_failed failed, $tally_skipped skipped"
    ((tally_failed == 0))
}
