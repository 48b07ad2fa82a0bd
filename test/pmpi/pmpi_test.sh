#!/usr/bin/env bash
# Run programs for MPI alone under the interposer, and find in its log what they cannot see. MPIRUN
# must be the launcher of the build's MPI. MPICH's ranks spin, so it gets fewer ranks and launches.
# shellcheck disable=SC2317 # the cases are called by name
set -u
build=${1:?usage: pmpi_test.sh BUILD [gpu]} kind=${2:-cpu}
# shellcheck source=test/pmpi/interposer.sh
source "$(dirname "$0")/interposer.sh"
client=$build/test/pmpi_client faulty=$build/test/pmpi_faulty log=$scratch/log
# Two ranks have only one order, and MPICH itself leaks a little with each communicator.
ranks=3 only_with_open_mpi=('chorale/*_left_folds' 'costs/freed_*')
[[ $family == openmpi ]] || ranks=2 only_with_open_mpi=()

# client_cases NAME COMMAND...: prints the results of one launch under NAME, and leaves its $log.
client_cases() {
    local code=0
    group=pmpi/$family/$1
    "${@:2}" >"$scratch/results" 2>"$log" || code=$?
    sed -nE "s,^(PASS|FAIL|SKIP) ,&$group/,p" "$scratch/results"
    ((code != 0)) || return 0
    status=1
    grep -q ^FAIL "$scratch/results" || echo "FAIL $group: status $code: $(tail -n 20 "$log" | tr '\n' '|')"
}

# logs PATTERN: a line of $log matches.
logs() { grep -Eq -- "$1" "$log" || { echo "no line matches /$1/: $(tail -n 12 "$log")"; return 1; }; }

# Goes before a command, and gives a variable one value on even ranks and another on odd ones.
# shellcheck disable=SC2016 # each rank's shell expands them
by_parity=(bash -c 'rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; exec env "$0=${@:1 + rank % 2:1}" "${@:3}"')

# ---- The client's tables ----

all_calls_are_served() { has_served 100 "$log"; }

table_has_every_collective() {
    local name
    for name in barrier bcast {gather,scatter,allgather}{,v} alltoall{,v,w} {,all}reduce \
        reduce_scatter{,_block} {,ex}scan; do
        logs " MPI_${name^} +served +[1-9]" && logs " MPI_I$name +served +[1-9]" || return
    done
}

large_calls_make_gpu_ranks() { logs 'one of 2 ranks on 1 nodes, on NVIDIA'; }

# MPICH reports the datatypes that are left at the end.
no_datatype_is_leaked() { ! grep leaked "$log"; }

table_gives_reasons_for_passing_calls_on() {
    local figures='passed +[1-9][0-9]* +[0-9]+ +[0-9.]+ +'
    logs " MPI_Bcast +$figures.*intercommunicator" && logs " MPI_Iscan +$figures.*operator" &&
        logs " MPI_Allreduce +$figures.*4096" && logs " MPI_Iallreduce +$figures.*type"
}

run_client() {
    client_cases preloaded preloaded "$ranks" "$client" '@(data|operators|requests|progress|comms)/*' \
        'chorale/mismatch_*' 'costs/*_cost_nothing' "${only_with_open_mpi[@]}"
    run_cases "$group" all_calls_are_served table_has_every_collective
    [[ $family == openmpi ]] || run_cases "$group" no_datatype_is_leaked
    client_cases preloaded preloaded "$ranks" "$client" '@(passed|errors)/*'
    run_cases "$group" table_gives_reasons_for_passing_calls_on
    client_cases linked launch "$ranks" "$build/test/pmpi_linked" --threads \
        '@(threads|requests|finalize)/*' '*/iallreduce_takes_the_rare_types' 'progress/request_*'
    run_cases "$group" all_calls_are_served
}

run_client_on_two_nodes() {
    client_cases interleaved preloaded 4 "${by_parity[@]}" CHORALE_NODE even odd "$client" \
        'data/@(small|large)_calls_*' 'operators/*commutative_*' 'chorale/@(scans|noncommutative)_*' \
        'progress/@(receive|request|first)_*' 'comms/splits_*'
    run_cases "$group" all_calls_are_served
}

run_client_on_gpus() {
    export CHORALE_TIMEOUT=${CHORALE_TIMEOUT:-10}
    client_cases gpu preloaded 2 "$client" --gpu '@(data|operators)/*' 'comms/one_rank_*'
    run_cases "$group" all_calls_are_served table_has_every_collective large_calls_make_gpu_ranks
    client_cases gpu-on-odd-ranks preloaded 3 "$client" --gpu=odd 'data/*' 'operators/!(*_takes_*)' \
        'chorale/*_left_folds'
    run_cases "$group" all_calls_are_served
}

# ---- Mistakes in a program that checks nothing ----

last=$((ranks - 1))

# aborts [VARIABLE=VALUE...] COMMAND...: the job fails by itself, well before a stuck rank wakes.
aborts() {
    local code=0
    launch_limit_s=15 preloaded "$ranks" CHORALE_LOG=warn "$@" >"$log" 2>&1 || code=$?
    ((code != 0 && code != 124)) && ! grep -q 'sums are right' "$log" && return
    echo "it ended with status $code: $(tail -n 12 "$log")"
    return 1
}

skipped_first_call_names_the_rank() { aborts "$faulty" skip 1 && logs "^chorale .*but rank $last\b"; }
skipped_later_call_names_the_rank() { aborts "$faulty" skip 3 && logs "rank $last \([^)]*\) has .* exited"; }

other_count_names_the_rank() {
    aborts "$faulty" count 3 && logs "rank $last \([^)]*\) called allreduce\(count 2, float64, sum\)"
}

other_collective_names_the_rank() {
    aborts "$faulty" barrier 1 && logs "rank $last \([^)]*\) called barrier"
}

lack_of_a_request_fails_with_its_cause() {
    aborts "$faulty" request 3 && logs '^chorale .*no memory for a request'
}

stuck_rank_is_named_at_the_timeout() {
    aborts CHORALE_TIMEOUT=0.5s "$faulty" stuck 3 && logs "waited .* for rank $last\b"
}

late_rank_is_only_warned_of() {
    preloaded "$ranks" CHORALE_WARN_AFTER=0.1s "$faulty" late 1 >"$log" 2>&1 && logs '^1 of 1 sums' &&
        logs "has waited .* for rank $last\b"
}

# ---- Falling back ----

# falls_back [VARIABLE=VALUE | WRAPPER]...
falls_back() {
    preloaded "$ranks" "$@" "$faulty" none 3 >"$log" 2>&1 && logs '^3 of 3 sums' &&
        (($(grep -c 'falls back to MPI' "$log") == 1)) && ! grep -Eq ' served +[1-9]' "$log" && return
    cat "$log"
    return 1
}

absent_transport_falls_back() {
    ! compgen -G '/sys/class/infiniband/*' >/dev/null || { echo "this machine has RDMA devices"; return 77; }
    falls_back CHORALE_TRANSPORT=ib
}

malformed_setting_of_one_rank_falls_back() { falls_back "${by_parity[@]}" CHORALE_DEPTH auto many; }
differing_setting_falls_back() { falls_back "${by_parity[@]}" CHORALE_DEPTH 2 4; }

# outlasts_a_shortage RANKS_PER_NODE
outlasts_a_shortage() {
    # shellcheck disable=SC2016 # each rank's shell expands it
    launch_limit_s=30 preloaded 6 sh -c 'CHORALE_NODE=n$((PMIX_RANK / $0)) exec "$1"' "$1" \
        "$build/test/pmpi_shortage" >"$log" 2>&1
    logs '^the sums are 6 and 6' && logs 'communicator of 6 ranks falls back to MPI' &&
        logs ' MPI_Iallreduce +served +6 '
}

shortage_costs_one_communicator_on_a_node() { outlasts_a_shortage 6; }
shortage_costs_one_communicator_across_nodes() { outlasts_a_shortage 2; }

# ---- Other programs ----

fortran_is_served() {
    local program=$build/test/pmpi_fortran_$1
    [[ -x $program ]] || { echo "it was built without a Fortran compiler"; return 77; }
    preloaded "$ranks" "$program" >"$log" 2>&1
    logs '^all results are right' && logs " served $((11 * ranks)) of $((11 * ranks)) collectives"
}

scalapack_solves_by_lu() {
    local folder
    folder=$(scalapack_folder) || { echo "there is no scalapack-mpi-test"; return 77; }
    cd "$scratch" || return
    cat >LU.dat <<END
'LU'
'MPI'
'LU.out'
6          device: stdout
2          sizes
13 40      M
13 40      N
1          block sizes
4
1          numbers of right-hand sides
3
1          their block sizes
2
2          grids
1 $ranks   P
$ranks 1   Q
3.0        threshold
F          no refinement, which fails in Debian's build for MPICH
END
    preloaded "$ranks" "$folder/xdlu" >"$log" 2>&1 && scalapack_passed "$log" && has_served 95 "$log"
}

if [[ $kind == gpu ]]; then
    run_client_on_gpus
    exit "$status"
fi

run_client
run_cases "pmpi/$family" skipped_first_call_names_the_rank other_count_names_the_rank \
    differing_setting_falls_back scalapack_solves_by_lu
for interface in mpif mpi mpi_f08; do
    run_case "pmpi/$family/fortran_is_served/$interface" fortran_is_served "$interface"
done
if [[ $family == openmpi ]]; then
    run_client_on_two_nodes
    run_cases "pmpi/$family" skipped_later_call_names_the_rank other_collective_names_the_rank \
        stuck_rank_is_named_at_the_timeout late_rank_is_only_warned_of absent_transport_falls_back \
        lack_of_a_request_fails_with_its_cause \
        malformed_setting_of_one_rank_falls_back shortage_costs_one_communicator_{on_a_node,across_nodes}
fi
exit "$status"
