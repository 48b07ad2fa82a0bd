#!/usr/bin/env bash
# The ib transport's choice of ports, and its error messages. It runs inside with-soft-roce.
# shellcheck disable=SC2317 # the cases are called by name
set -u
perf=${1:?usage: rdma_test.sh BUILD}/bin/chorale-perf
conformance=$1/test/conformance
launch=$(dirname "$0")/launch
# shellcheck source=test/harness/cases.sh
source "$(dirname "$0")/harness/cases.sh"
export CHORALE_LOG=info CHORALE_TIMEOUT=8 OMPI_MCA_odls_base_sigkill_timeout=0

# run STATUS [WRAPPER...]: two ranks on two nodes exchange 4 MiB.
run() {
    local status=0
    # shellcheck disable=SC2016 # each rank's shell expands them
    output=$(timeout 60 "$launch" 2 bash -c 'CHORALE_NODE=n${PMIX_RANK-$PMI_RANK} exec "$@"' rank \
        "${@:2}" "$perf" sendrecv --device host -b 4M -e 4M -n 1 -w 1 2>&1) || status=$?
    echo "$output"
    ((status == $1))
}

says() { grep -Eq -- "$1" <<<"$output"; }
packets() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/sent_pkts"; }

# The 24 MiB of a run are 6000 packets.
ib_is_chosen_with_routable_gids_and_stripes() {
    local before=("$(packets rxe0)" "$(packets rxe1)")
    run 0 && says 'ib reaches rank 1 .* over rxe0:1 \(GID 1\) and rxe1:1 \(GID 1\)' &&
        (($(packets rxe0) - before[0] > 2000 && $(packets rxe1) - before[1] > 2000))
}

settings_pick_the_port_and_shape_the_connection() {
    local before
    before=$(packets rxe0)
    CHORALE_IB_DEVICES=RXE1:1 CHORALE_IB_GID_INDEX=1 CHORALE_IB_PARTITION_KEY=0xffff \
        CHORALE_IB_TRAFFIC_CLASS=106 CHORALE_IB_SERVICE_LEVEL=3 CHORALE_IB_TIMEOUT=200ms \
        CHORALE_IB_RETRIES=5 run 0 && says 'ib reaches rank 1 .* over rxe1:1 \(GID 1\);' &&
        (($(packets rxe0) == before))
}

unknown_device_is_refused_with_those_present() {
    CHORALE_TRANSPORT=ib CHORALE_IB_DEVICES=mlx5_0 run 1 && says '"mlx5_0".*there are: rxe0:1, rxe1:1'
}

unknown_partition_falls_back_to_ucx_with_a_warning() {
    CHORALE_IB_PARTITION_KEY=0x8123 run 0 && says 'ucx reaches rank 1' &&
        says 'warn.*because of ib: CHORALE_IB_PARTITION_KEY is 0x8123'
}

# As in a container that was not given the device files.
devices_that_cannot_be_driven_give_one_warning() {
    CHORALE_TRANSPORT=ib,tcp run 0 unshare --mount sh -c \
        'mount -t tmpfs none /dev/infiniband && exec "$@"' rank && says 'tcp reaches rank 1' &&
        (($(grep -c 'warn.*because of ib: ' <<<"$output") == 1))
}

# The program starts several jobs.
gpu_direct_that_is_off_gives_one_warning() {
    output=$(timeout 100 "$launch" 2 "$conformance" mock-staged ib 2>&1) || return
    local jobs
    jobs=$(grep -c 'rank 0: ib reaches rank 1' <<<"$output")
    ((jobs > 0 && $(grep -c 'warn.*GPUDirect RDMA is off on rxe0:1: the GPU lacks' <<<"$output") == jobs))
}

low_locked_memory_limit_is_quoted() {
    CHORALE_TRANSPORT=ib run 1 setpriv --bounding-set -ipc_lock prlimit --memlock=1048576 &&
        says 'registering [0-9]+ bytes on rxe0:1.*\(ulimit -l\) is 1024 KiB'
}

# shellcheck disable=SC2016 # each rank's shell expands them
own_device=(bash -c 'CHORALE_IB_DEVICES=rxe${PMIX_RANK-$PMI_RANK} exec "$@"' rank)

# The ports stay active, but nothing that one sends reaches the other.
dead_fabric_falls_back_after_its_trial() {
    ip rule add pref 1 ipproto udp blackhole && ip rule add pref 2 table local &&
        ip rule del pref 0 || return
    CHORALE_TRANSPORT=ib,tcp CHORALE_IB_TIMEOUT=50ms run 0 "${own_device[@]}"
    local status=$?
    ip rule del pref 1
    ((status == 0)) && says 'warn.*because of ib: .*rank' && says 'tcp reaches rank 1'
}

run_cases ib ib_is_chosen_with_routable_gids_and_stripes \
    settings_pick_the_port_and_shape_the_connection unknown_device_is_refused_with_those_present \
    unknown_partition_falls_back_to_ucx_with_a_warning low_locked_memory_limit_is_quoted \
    devices_that_cannot_be_driven_give_one_warning gpu_direct_that_is_off_gives_one_warning \
    dead_fabric_falls_back_after_its_trial
