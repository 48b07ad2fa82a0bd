#!/usr/bin/env bash
# Sourced by tests whose claims are shell functions. It also makes $scratch.

scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
status=0

# check GROUP FUNCTION...: what a function prints is the reason if it fails. 77 is a skip.
check() {
    local claim output
    for claim in "${@:2}"; do
        output=$("$claim" 2>&1)
        case $? in
        0) echo "PASS $1/$claim" ;;
        77) echo "SKIP $1/$claim: $output" ;;
        *)
            output=$(tail -n 20 <<<"$output")
            echo "FAIL $1/$claim: ${output//$'\n'/ | }"
            status=1
            ;;
        esac
    done
    return "$status"
}

# need PROGRAM...: for `need cmake || return`.
need() {
    local program
    for program; do
        command -v "$program" >/dev/null || { echo "there is no $program"; return 77; }
    done
}

# prints PATTERN COMMAND...: it succeeds, and a line of its output matches.
prints() {
    local output
    output=$("${@:2}" 2>&1) && grep -Eq -- "$1" <<<"$output" && return
    echo "${*:2} failed, or did not print /$1/: $output"
    return 1
}
