#!/usr/bin/env bash
# Sourced, with $build set.

front=$(realpath "${build:?}/lib/nccl")
scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
export LD_LIBRARY_PATH=$front${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
status=0

# check GROUP FUNCTION...: what a function prints is the reason if it fails. 77 is a skip.
check() {
    local claim output
    for claim in "${@:2}"; do
        output=$("$claim" 2>&1)
        case $? in
        0) echo "PASS nccl/$1/$claim" ;;
        77) echo "SKIP nccl/$1/$claim: $output" ;;
        *)
            echo "FAIL nccl/$1/$claim: ${output//$'\n'/ | }"
            status=1
            ;;
        esac
    done
    return "$status"
}

need_client() {
    [[ ! -x $build/test/nccl_client ]] || return 0
    echo "SKIP nccl/$1: the client needs NVIDIA's nccl.h and libnccl.so to be built"
    exit 0
}
