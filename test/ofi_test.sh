#!/usr/bin/env bash
# When the ofi transport is chosen, on which domains, and how fast it is.
# shellcheck disable=SC2317,SC2016 # the cases are called by name, and inner shells expand the rest
set -u
build=${1:?usage: ofi_test.sh BUILD}
here=$(dirname "$0")
# shellcheck source=test/harness/cases.sh
source "$here/harness/cases.sh"
export CHORALE_LOG=info CHORALE_TIMEOUT=20 OMPI_MCA_odls_base_sigkill_timeout=0

# exchange [NAME=value...]: two ranks on two nodes exchange 4 MiB, on a machine whose only kind of
# device is $device_class.
exchange() {
    "$here/launch" 2 unshare --map-root-user --mount bash -ec '
        mount -t tmpfs class /sys/class && mkdir -p "/sys/class/$0/${0}0"
        CHORALE_NODE=n${PMIX_RANK-$PMI_RANK} exec env "$@"' "${device_class:-cxi}" "$@" \
        "$build/bin/chorale-perf" sendrecv --device host -b 4M -e 4M -n 1 -w 1
}

shim=LD_LIBRARY_PATH=$build/test/shuffled

it_is_chosen_where_its_nic_is() {
    prints 'ofi reaches rank 1 .* by cxi over model0' exchange "$shim" SHUFFLED_FABRIC=cxi &&
        device_class=other prints 'tcp reaches rank 1 .* not ofi: without an EFA or Slingshot NIC' exchange
}

a_nic_that_libfabric_lacks_gives_a_warning() {
    prints 'warning .* ofi: .*allow none of .* lo \(tcp' exchange CHORALE_LOG=warn
}

settings_pick_the_provider_and_its_domains() {
    local efa=("$shim" SHUFFLED_FABRIC=efa)
    prints 'by efa over model0 and model1' exchange "${efa[@]}" &&
        prints 'by efa over model1;' exchange "${efa[@]}" CHORALE_OFI_DEVICES=^model0 &&
        device_class=other prints 'ofi reaches rank 1 .* by tcp.* over lo;' exchange 'CHORALE_OFI_PROVIDERS=*'
}

# Other work on the machine only slows a run, so one good run is proof.
large_sends_reach_90_percent_of_the_raw_rate() {
    local share
    for _ in 1 2 3; do
        share=$(CHORALE_TRANSPORT=ofi CHORALE_LOG=warn FI_PROVIDER=tcp "$here/launch-apart" --long-link \
            "$build/perf/delay-line" 400 1ms ab "$build/bin/chorale-perf" sendrecv --device host \
            -b 32M -e 32M -n 1 -w 0 -c 0 --placement 1 --vs put | awk '!/^#/ && NF { printf "%d", 100 * $15 }')
        echo "sendrecv reaches ${share:-no}% of raw writes" | tee >(note)
        ((${share:-90} < 90)) || break
    done
    ((${share:-0} >= 90))
}

problem=$("$here/launch-apart" a unshare --map-root-user --mount true 2>&1) ||
    { echo "SKIP ofi: there are no namespaces: $problem" && exit 0; }
run_cases ofi it_is_chosen_where_its_nic_is a_nic_that_libfabric_lacks_gives_a_warning \
    settings_pick_the_provider_and_its_domains large_sends_reach_90_percent_of_the_raw_rate
