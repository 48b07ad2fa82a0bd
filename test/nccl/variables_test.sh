#!/usr/bin/env bash
# NCCL's variables and files, on two CPU ranks.
# shellcheck disable=SC2317 # the cases are called by name
set -u
build=${1:?usage: variables_test.sh BUILD}
# shellcheck source=test/nccl/front.sh
source "$(dirname "$0")/front.sh"
need_client variables
unset "${!NCCL_@}" "${!CHORALE_@}"
export HOME=$scratch CUDA_VISIBLE_DEVICES='' NCCL_SOCKET_IFNAME=lo NCCL_DEBUG=INFO

# start [NAME=value...]: its output goes to $output.
start() { output=$(env "$@" timeout 30 "$build/test/nccl_client" start 2>&1); }
says() { [[ $output == *"$1"* ]] || { echo "no \"$1\" in: $output" && false; }; }
lacks() { [[ $output != *"$1"* ]] || { echo "\"$1\" in: $output" && false; }; }

ib_variables_are_translated() {
    start NCCL_IB_HCA=^=mlx5_0:1,mlx5_2 NCCL_IB_GID_INDEX=3 NCCL_IB_TC=106 NCCL_IB_SL=-1 \
        NCCL_IB_TIMEOUT=20 NCCL_IB_RETRY_CNT=13 NCCL_MAX_CTAS=0 NCCL_IB_DISABLE=1 NCCL_P2P_DISABLE=1 &&
        says 'IB_DEVICES=^[m]lx5_0:1,[m]lx5_2,' && says IB_GID_INDEX=3, && says CLASS=106, &&
        says LEVEL=auto, && says IB_TIMEOUT=4294.967296ms && says RETRIES=7, &&
        says 'TRANSPORT=^cuda_ipc,ib,ucx' && lacks ignored
}

nvls_allows_only_copies() {
    start NCCL_NVLS_ENABLE=1 && says MULTICAST=1 && lacks TRANSPORT && lacks ignored &&
        start NCCL_NVLS_ENABLE=2 && says MULTICAST=off
}

interfaces_are_prefixes_unless_exact() {
    start NCCL_SOCKET_IFNAME=absent,lo && says 'IFNAME=absent*,lo*,' &&
        start NCCL_SOCKET_IFNAME==absent,lo && ! start NCCL_SOCKET_IFNAME==l && says 'there are: lo'
}

interfaces_may_be_excluded() {
    local others
    others=$(find /sys/class/net -mindepth 1 ! -name lo -printf %f,)absent
    start NCCL_SOCKET_IFNAME="^$others" && ! start NCCL_SOCKET_IFNAME="^$others,l" && says 'there are'
}

chorales_settings_come_first() {
    start NCCL_SOCKET_IFNAME=absent CHORALE_IFNAME=lo CHORALE_LOG=warn && lacks info
}

values_are_read_as_people_type_them() {
    start NCCL_IB_DISABLE=True NCCL_P2P_DISABLE=no NCCL_COMM_BLOCKING=yes NCCL_SOCKET_IFNAME=auto \
        NCCL_GRAPH_MIXING_SUPPORT=false 'NCCL_IB_HCA=^mlx4, ^=mlx5_1' &&
        says 'TRANSPORT=^ib,ucx,' && says 'DEVICES=^mlx4*,^[m]lx5_1,' && lacks IFNAME && lacks ignored
}

bad_value_is_refused_under_its_own_name() {
    local typed
    for typed in NCCL_IB_TC=many NCCL_IB_DISABLE=maybe NCCL_COMM_BLOCKING=x NCCL_DEBUG=nonsense \
        NCCL_IB_TIMEOUT=20.5 'NCCL_IB_HCA=a,^b' NCCL_SOCKET_IFNAME=absent NCCL_COMM_ID=localhost \
        "NCCL_DEBUG_FILE=$scratch/absent/log" "NCCL_CONF_FILE=$scratch/absent"; do
        ! start "$typed" && says "failed: ${typed%%=*} " && says "\"${typed#*=}\"" || return 1
    done
}

request_for_the_ofi_plugin_allows_libfabric() {
    local typed
    for typed in NCCL_NET_PLUGIN={ofi,aws-ofi,/opt/lib/libnccl-net-ofi.so} NCCL_NET={OFI,Libfabric,'AWS Libfabric'}; do
        start "$typed" && says "${typed%%=*} gives CHORALE_OFI_PROVIDERS=*" && lacks ignored || return 1
    done
    start NCCL_NET_PLUGIN=profiler && lacks OFI_PROVIDERS
}

request_for_sockets_leaves_out_the_fabrics() {
    start NCCL_NET=socket NCCL_P2P_DISABLE=1 && says 'Using network Socket' && lacks ignored &&
        says 'NCCL_P2P_DISABLE or NCCL_NET gives CHORALE_TRANSPORT=^cuda_ipc,ib,ucx,ofi,' &&
        start NCCL_NET=IB && lacks TRANSPORT && says 'ignored: NCCL_NET'
}

others_are_reported_once() {
    start NCCL_DEBUG=warn NCCL_ALGO=Ring NCCL_NET_PLUGIN=ucx NCCL_VERSION=1 &&
        says NCCL_ALGO && says NCCL_NET_PLUGIN && lacks NCCL_VERSION && (($(wc -l <<<"$output") == 1))
}

installed_plugin_is_reported_and_not_loaded() {
    "${CC:-cc}" -shared -xc - -o "$scratch/libnccl-net.so" \
        <<<'__attribute__((constructor)) void run(void) { __builtin_trap(); }' &&
        start && lacks plugin && start LD_LIBRARY_PATH="$LD_LIBRARY_PATH:$scratch" &&
        says 'libnccl-net.so is ignored'
}

log_goes_to_the_debug_file() {
    start NCCL_DEBUG_FILE="$scratch/%h.%p.log" && lacks info &&
        grep -q 'stands in for NCCL' "$scratch/$(uname -n)".[0-9]*.log &&
        ! start NCCL_DEBUG_FILE="$scratch/absent/log" && says 'cannot be opened'
}

file_is_read_as_people_write_it() {
    printf '\xef\xbb\xbfNCCL_IB_SL = 2\r\n# NCCL_IB_TC=1\r\n\r\nexport nccl_ib_tc="5" # why\r%s' \
        $'NCCL_MAX_CTAS=9\nNCCL_IB_HCA==mlx5_1' >"$scratch/site.conf"
    start NCCL_CONF_FILE="$scratch/site.conf" NCCL_MAX_CTAS=4 && says LEVEL=2, && says CLASS=5, &&
        says BLOCKS=4, && says 'DEVICES=[m]lx5_1,'
}

mistake_in_a_file_is_refused_with_its_line() {
    local file=$scratch/bad.conf
    printf 'NCCL_IB_SL=1\r\n\rNCCL IB_TC=2\n' >"$file"
    ! start NCCL_CONF_FILE="$file" && says "$file: line 3 is not NAME=value" &&
        printf '\nNCCL_IB_SL=99' >"$file" && ! start NCCL_CONF_FILE="$file" &&
        says "NCCL_IB_SL (line 2 of $file) is \"99\""
}

users_own_file_is_found() {
    echo NCCL_IB_SL=3 >"$HOME/.nccl.conf" && start && says LEVEL=3,
}

ending_the_process_is_no_death() {
    start && says 'ends after 0 calls' && lacks error
}

run_cases nccl/variables ib_variables_are_translated nvls_allows_only_copies \
    interfaces_are_prefixes_unless_exact \
    interfaces_may_be_excluded chorales_settings_come_first bad_value_is_refused_under_its_own_name \
    request_for_the_ofi_plugin_allows_libfabric request_for_sockets_leaves_out_the_fabrics \
    others_are_reported_once \
    installed_plugin_is_reported_and_not_loaded log_goes_to_the_debug_file \
    file_is_read_as_people_write_it mistake_in_a_file_is_refused_with_its_line users_own_file_is_found \
    values_are_read_as_people_type_them ending_the_process_is_no_death
