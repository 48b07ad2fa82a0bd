#!/usr/bin/env bash
# The ib transport on a fabric whose rails fail. It runs inside with-soft-roce. Node N has the port
# nNrR on rail R, which is cabled to the port sw-nNrR of that rail's switch. Nothing joins the two
# switches, so the fabric is rail-only. The fabric stays, so this is the guest's last test.
# shellcheck disable=SC2317 # the cases are called by name
set -u
build=${1:?usage: rails_test.sh BUILD}
launch=$(dirname "$0")/launch
# shellcheck source=test/harness/cases.sh
source "$(dirname "$0")/harness/cases.sh"
export CHORALE_LOG=warn CHORALE_TIMEOUT=30 OMPI_MCA_odls_base_sigkill_timeout=0
ports=(n0r0 n0r1 n1r0 n1r1)

[[ -d /sys/class/infiniband/rxe0 && -d /sys/class/net/rail0 ]] ||
    { echo "SKIP rails: this is not the guest of with-soft-roce"; exit 0; }

# Addresses are resolved beforehand, since each failure to resolve one would take a second.
make_fabric() {
    local port other
    {
        printf 'link add switch%s up type bridge\n' 0 1
        for port in "${ports[@]}"; do
            echo "link add $port address 02:00:00:00:0${port:1:1}:0${port:3} type veth peer sw-$port"
            echo "link set sw-$port mtu 9000 master switch${port:3} up"
            echo "addr add 10.1.${port:3}.1${port:1:1}/24 dev $port"
            echo "link set $port mtu 9000 up"
            for other in "${ports[@]}"; do
                echo "neigh add 10.1.${other:3}.1${other:1:1} dev $port" \
                    "lladdr 02:00:00:00:0${other:1:1}:0${other:3}"
            done
        done
    } | ip -batch - || return
    for port in "${ports[@]}"; do rdma link add "$port" type rxe netdev "$port" || return; done
}

# on_nodes RANKS COMMAND...: each of the two nodes has RANKS ranks, which share out its ports. The
# second may have fewer if TOTAL is set. With PINS set, each rank is allowed only its own port.
on_nodes() {
    # shellcheck disable=SC2016 # each rank's shell expands them
    CHORALE_IB_RAILS=$((2 / $1)) timeout 100 "$launch" "${TOTAL:-$((2 * $1))}" bash -c \
        'rank=${PMIX_RANK-$PMI_RANK}; node=n$((rank / $1))
        CHORALE_NODE=$node CHORALE_IB_DEVICES="$node${PINS:+r$((rank % $1))}*" exec "${@:2}"' \
        rank "$@"
}

# warns_once WORDS COMMAND...: on two ranks to a node. The command checks its own results.
warns_once() {
    local output
    output=$(CHORALE_TRANSPORT=shm,ib CHORALE_IB_TIMEOUT=60ms on_nodes 2 "${@:2}" 2>&1)
    local status=$?
    echo "$output"
    ((status == 0 && $(grep -c 'chorale warning' <<<"$output") == 1)) &&
        grep -q "chorale warning.*seems to be rail-only.*$1" <<<"$output"
}

perf=("$build/bin/chorale-perf" --device host -b 256K -e 256K -n 1 -w 1)

a_rail_only_fabric_carries_alltoall() { warns_once 'farther port' "${perf[@]}" alltoall; }
a_rail_only_fabric_serves_uneven_nodes() { TOTAL=3 warns_once 'farther port' "${perf[@]}" allgather; }
ranks_that_may_use_one_rail_still_reduce() { PINS=1 warns_once 'will fail' "${perf[@]}" allreduce; }

# Too large for the lanes, so between registered buffers on one rail it would be an RDMA write.
registered_sends_cross_rails() {
    warns_once 'farther port' "${perf[@]}" sendrecv -b 5M -e 5M -w 0 -R 1
}

# The splits have no self-test, and their ranks' node ranks are not the parent's.
splits_and_channels_cross_rails() {
    CHORALE_TIMEOUT=8 CHORALE_LOG=off on_nodes 2 "$build/test/ranks" --real-nodes --layout rails/2x2 \
        --light --case 'channels_put_*,splits_may_overlap_*'
}

make_fabric || { echo "FAIL rails: the fabric could not be made"; exit 1; }
on_nodes 1 "$build/test/conformance" --rails host 'a_*,lost_*,ece_*,the_*' \
    mock-flushed 'loopback_*,lost_*_credits_*,a_port_*,a_small_*' || status=1
run_cases rails a_rail_only_fabric_carries_alltoall a_rail_only_fabric_serves_uneven_nodes \
    ranks_that_may_use_one_rail_still_reduce registered_sends_cross_rails splits_and_channels_cross_rails
exit "$status"
