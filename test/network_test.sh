#!/usr/bin/env bash
# Ranks on separate hosts, which must find their nodes and each other's addresses by themselves.
# shellcheck disable=SC2317 # the cases and the hosts' functions are called by name
set -uo pipefail
transports=(tcp ucx)

ranks=("${1:?usage: network_test.sh BUILD}/test/ranks" --real-nodes --light)
here=$(dirname "$0")
apart=$here/launch-apart
# shellcheck source=test/harness/cases.sh
source "$here/harness/cases.sh"
# shellcheck source=test/harness/tally.sh
source "$here/harness/tally.sh"
export CHORALE_LOG=${CHORALE_LOG:-off}
# Otherwise mpirun lingers for seconds after a rank exits with a failure.
export OMPI_MCA_odls_base_sigkill_timeout=0

# decoy NAME veth|bridge ADDRESS: prints ip commands for an interface that is up but drops all packets.
decoy() {
    if [[ $2 == bridge ]]; then
        echo "link add $1 up arp off type bridge"
        echo "link add $1-port up master $1 type veth peer name $1-end"
    else
        echo "link add $1 up arp off type veth peer name $1-end"
    fi
    echo "link set $1-end up"
    echo "address add $3/24 dev $1"
}

# decoys veth|bridge COUNT HOST: a docker0 with one address on all hosts, a veth, and COUNT more.
decoys() {
    local i
    decoy docker0 bridge 172.17.0.1
    decoy nowhere veth "10.78.0.$3"
    for ((i = 1; i <= $2; i++)); do
        decoy "decoy$i" "$1" "10.78.$i.$3"
    done
}

# starts_among KIND COUNT SCRIPT [OPTION...]: each rank runs SCRIPT first. Waiting on a decoy would
# take minutes, so the time-out bounds the start-up.
starts_among() {
    CHORALE_TIMEOUT=3 timeout 15 "$apart" "${@:4}" \
        --before "$(declare -f decoy decoys); decoys $1 $2 \$1 | ip -batch -" aabb \
        env -u CHORALE_IFNAME bash -ec "$3; exec \"\$@\"" rank "${ranks[@]}" --layout tcp/2x2 \
        --max-failures 1 --case 'comm_is_made_from_an_id,group_joins_all_pairs'
}

dead_interfaces_do_not_stall_start_up() { starts_among veth 1 true; }
bridges_do_not_crowd_out_the_network() { starts_among bridge 6 true; }
default_route_marks_the_network() { starts_among veth 6 'ip route replace default dev eth0'; }
default_ipv6_route_marks_the_network() {
    starts_among veth 6 'ip -6 route replace default dev eth0' --ipv6
}

# No namespace has a real device, so /sys is made to show eth0 as a bond of one.
device_marks_the_network() {
    starts_among veth 6 \
        'mount -t tmpfs net /sys/class/net; mkdir -p /sys/class/net/eth0/lower_eno1/device'
}

# with_speeds ETH0 ETH1 SUBNET: two hosts get a second interface on the bridge, and /sys is made to
# show both as devices of these speeds. Each rank prints the bytes that it has sent on eth1. Which
# interface receives them varies, because both answer ARP for either address.
# SUBNET may name the rank, which keeps the hosts' eth1 from reaching each other.
with_speeds() {
    # shellcheck disable=SC2016 # each rank's shell expands them
    CHORALE_LOG=warn CHORALE_TIMEOUT=8 timeout 30 "$apart" ab env -u CHORALE_IFNAME bash -ec '
        rank=${PMIX_RANK-$PMI_RANK}
        ip link add eth1 up link eth0 type macvlan mode bridge
        ip address add "10.79.${3/RANK/$rank}.$((rank + 1))/24" dev eth1
        mount -t tmpfs net /sys/class/net
        mkdir -p /sys/class/net/eth{0,1}/device
        echo "$1" >/sys/class/net/eth0/speed && echo "$2" >/sys/class/net/eth1/speed
        "${@:4}" && awk -F "[: ]+" "/eth1:/ { print \"sent\", \$(NF - 7) }" /proc/net/dev' \
        rank "$@" "${ranks[@]}" --layout tcp/2x1 --case allgather_is_exact_at_every_size 2>&1
}

# count_senders MIN MAX: how many ranks sent so many bytes.
count_senders() { awk -v min="$1" -v max="$2" '/^sent/ && $2 >= min && $2 < max' | wc -l; }

fastest_interface_carries_the_data() {
    (($(with_speeds 1000 100000 0 | count_senders 1000000 1e12) == 2)) &&
        (($(with_speeds 100000 1000 0 | count_senders 0 100000) == 2))
}

fastest_interface_that_leads_nowhere_gives_a_warning() {
    local output
    output=$(with_speeds 1000 100000 RANK) || return
    echo "$output"
    [[ $output == *'fastest interfaces of rank 1'*'10.79.1.2:'*'tcp uses a slower one'* ]]
}

unknown_interface_is_refused_with_those_present() {
    local output
    output=$(timeout 15 "$apart" ab env CHORALE_IFNAME=eth7 "${ranks[@]}" --layout tcp/2x1 \
        --case comm_knows_its_place 2>&1) && return 1
    echo "$output"
    [[ $output == *'CHORALE_IFNAME names "eth7"'*'there are: lo, eth0'* ]]
}

problem=$(timeout 15 "$apart" a true 2>&1)
(($? != 77)) || { echo "SKIP network: $problem"; exit 0; }

for transport in "${transports[@]}"; do
    tally_prefix=network/
    tally "$transport/2x2" 60 "$apart" aabb "${ranks[@]}" --layout "$transport/2x2"
    tally "$transport/3+1" 60 "$apart" aaab "${ranks[@]}" --layout "$transport/3+1"
    tally_prefix=network/ipv6/
    tally "$transport/2x2" 30 "$apart" --ipv6 aabb "${ranks[@]}" --layout "$transport/2x2" \
        --case 'comm_*,all*_at_every_size'
done

run_cases network dead_interfaces_do_not_stall_start_up bridges_do_not_crowd_out_the_network \
    default_route_marks_the_network default_ipv6_route_marks_the_network device_marks_the_network \
    fastest_interface_carries_the_data fastest_interface_that_leads_nowhere_gives_a_warning \
    unknown_interface_is_refused_with_those_present && ((tally_failed == 0))
