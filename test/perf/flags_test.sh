#!/usr/bin/env bash
# chorale-perf's help, and the command lines that it refuses.
# shellcheck disable=SC2317  # the cases are called by name
set -u
# shellcheck source=test/perf/fixture.sh
source "$(dirname "$0")/fixture.sh"

case_help_needs_no_launcher() {
    exits 0 "$perf" --help
    output_has '-b, --minbytes'
    output_has 'allreduce reduce .* sendrecv'
}

case_bad_flags_are_named() {
    local line message
    while IFS='|' read -r line message; do
        # shellcheck disable=SC2086  # the line is several words
        exits 2 "$perf" $line
        reports_once "$message"
    done <<'END'
|name a collective
allreduc|unknown collective "allreduc"
allreduce allgather|unexpected "allgather"
allreduce --frob|unknown flag --frob
allreduce -Z|unknown flag -Z
allreduce -b|-b (--minbytes) needs a value
allreduce --reuse-buffers=1|--reuse-buffers takes no value
allreduce -b 4x|-b (--minbytes) must be a size
allreduce -e 999999G|-e (--maxbytes) must be a size
allreduce -b 2M -e 1M|is above -e
allreduce -i 0|-i (--stepbytes) must be
allreduce -f 1.5|-f (--stepfactor) must be
allreduce -n 0|-n (--iters) must be
allreduce -n 99999999999999999999|-n (--iters) must be
allreduce -w -1|-w (--warmup_iters) must be
allreduce -a 4|from 0 to 3
allreduce -g 0|-g (--ngpus) must be
allreduce -t 9 -g 8|-t times -g
allreduce -R 3|-R (--local_register) must be
allreduce -o bxor|is for integers
copy --vs mpi|--vs is not for copy
allreduce -d int4|bfloat16
allreduce -o xor|sum, prod
allreduce --vs mpi,gloo|nccl, mpi, copy
allreduce --vs mpi,|--vs must be
allreduce --device tpu|host, gpu
allreduce --slot-bytes 16K,64|--slot-bytes must be a size such as 64K, from 128 to
allreduce --slot-bytes 16K,,64K|--slot-bytes must be
allreduce --slot-bytes 1G|--slot-bytes must be
allreduce --depth 2,3|--depth must be a power of two
allreduce --depth 2,|--depth must be
allreduce --blocks 0|--blocks must be a whole number from 1
copy --depth 2|--depth is not for copy
split --live 0|--live must be a whole number from 1
split -e 1K|-e (--maxbytes) is not for split
allreduce --live 5|--live is not for a collective
verify -c 0|-c (--check) is not for verify: it checks every transport
--json out verify|--json is not for verify
verify allreduce|unexpected "allreduce"
END
}

case_a_bad_flag_is_reported_once() {
    sweep 2 3 allreduce -d int4
    reports_once 'not "int4"'
}

case_what_the_ranks_cannot_do_is_refused() {
    sweep 2 2 allreduce -G 1
    reports_once '-G needs GPU ranks'
    sweep 2 2 allreduce -e 1K --vs nccl
    reports_once '--vs nccl needs GPU ranks'
    sweep 2 1 allreduce -e 1K --vs launch
    reports_once '--vs launch needs GPU ranks'
    sweep 2 2 allreduce -e 1K -t 2 --vs mpi
    reports_once 'one rank in each process'
    sweep 2 2 allreduce -e 1K --blocks 8
    reports_once '--blocks needs GPU ranks'
    sweep 2 2 allreduce -r 2
    reports_once 'the ranks are 0 to 1'
    sweep 2 2 allreduce -e 200000G
    reports_once 'lower -e'
}

run_perf_cases
