#!/usr/bin/env bash
# Sourced by tests whose cases are shell commands. It makes the folder $scratch, and keeps in $status
# whether a case has failed.

scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
status=0

# run_case NAME COMMAND...: runs the command in a subshell, and prints its result. Status 0 is a pass
# and 77 a skip. What the command prints is the reason for a failure or a skip.
run_case() {
    local output notes=$scratch/notes.$BASHPID
    output=$("${@:2}" 2>&1 </dev/null)
    case $? in
    0) echo "PASS $1" ;;
    77) echo "SKIP $1: $output" ;;
    *)
        output=$(tail -n 20 <<<"$output")
        echo "FAIL $1: ${output//$'\n'/ | }"
        status=1
        ;;
    esac
    [[ ! -e $notes ]] || { cat "$notes" && rm "$notes"; }
    return "$status"
}

# run_cases GROUP FUNCTION...: each function is a case named GROUP/FUNCTION.
run_cases() {
    local function
    for function in "${@:2}"; do
        run_case "$1/$function" "$function"
    done
    return "$status"
}

# note: a case's way to print its input as comment lines, after its result.
note() { sed 's/^/# /' >>"$notes"; }

# need PROGRAM...: `need cmake || return` skips a case if there is no cmake.
need() {
    local program
    for program; do
        command -v "$program" >/dev/null || { echo "there is no $program"; return 77; }
    done
}

# prints PATTERN COMMAND...: the command succeeds, and a line of its output matches.
prints() {
    local output
    output=$("${@:2}" 2>&1) && grep -Eq -- "$1" <<<"$output" && return
    echo "${*:2} failed, or did not print /$1/: $output"
    return 1
}

# exits_with STATUS TEXT COMMAND...: the command exits with STATUS, and its output has TEXT.
exits_with() {
    local output got=0
    output=$("${@:3}" 2>&1) || got=$?
    [[ $got == "$1" && $output == *"$2"* ]] && return
    echo "wanted status $1 and '$2', but got status $got and: $output"
    return 1
}
