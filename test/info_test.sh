#!/usr/bin/env bash
# chorale-info, and the manual's table of settings, which comes from it.
# shellcheck disable=SC2317 # the cases are called by name
set -u
info=${1:?usage: info_test.sh BUILD}/bin/chorale-info
manual=$(dirname "$0")/../docs/settings.md
# shellcheck source=test/harness/cases.sh
source "$(dirname "$0")/harness/cases.sh"

lists_transports_with_reasons() {
    local output
    output=$("$info") && grep -Eq '^ +shm +available' <<<"$output" &&
        grep -Eq '^ +cuda_ipc +unavailable: .*GPU ranks' <<<"$output"
}

shows_a_setting_as_typed() {
    CHORALE_SLOT_BYTES='4 KiB' "$info" | grep -q 'CHORALE_SLOT_BYTES=4 KiB (default: auto)'
}

fails_on_a_malformed_setting() {
    local errors
    ! errors=$(CHORALE_DEPTH=3 "$info" 2>&1 >/dev/null) && [[ $errors == *CHORALE_DEPTH*'"3"'* ]]
}

agrees_with_the_manual() {
    local table
    table=$("$info" --markdown) && [[ $table == *CHORALE_* && $(<"$manual") == *"$table"* ]]
}

machines=$(dirname "$0")/machines

draws_a_saved_machine() {
    local output
    output=$("$info" --topology "$machines/pcie") &&
        grep -Eq '^  GPU2 +NODE +NODE +X +PIX( +SYS){4} +NODE$' <<<"$output" &&
        grep -q '^        GPU7 at 0000:a7, PCIe 32 GB/s$' <<<"$output" &&
        CHORALE_TOPOLOGY_FILE=$machines/bridges "$info" | grep -Eq '^  GPU0 +X +NV( +NODE){6}$'
}

says_which_transport_a_path_gets() {
    if "$info" | grep -q 'built without CUDA'; then
        echo "the library was built without CUDA"
        return 77
    fi
    "$info" --topology "$machines/pcie" | grep -q 'SYS .* try staged first'
}

# discovers MACHINE WORDS: on the mocks of the driver and NVML, every GPU's line ends so.
discovers() {
    local saved mock=${info%/bin/*}/test/mock
    saved=$(MOCK_NVML=$1 LD_LIBRARY_PATH=$mock "$info" --save-topology /dev/stdout) &&
        [[ $(grep -Ec "^gpu 0000:a[0-7] $2$" <<<"$saved") == 8 ]] &&
        "$info" --topology <(echo "$saved") | grep -q 'GPU7 at 0000:a7'
}

saves_what_nvml_says() {
    discovers nvswitch 'pcie 64 nvswitch 450' && discovers pcie 'pcie 32' &&
        discovers bridges 'pcie 32 nvlink 0000:a[0-7] 300' &&
        discovers fabric 'pcie 64 nvswitch 900 fabric 0x[0-9a-f]+'
}

reads_a_topology_as_people_type_it() {
    printf '\xef\xbb\xbf# mine\r\n\r\nChorale-Topology 1\r\n\tGPU 0000:3B:00.0  PCIe 16 # slow\r\nnic 0:3c' |
        "$info" --topology /dev/stdin | grep -q 'GPU0 at 0000:3b, PCIe 16 GB/s'
}

refuses_a_bad_topology_with_its_line() {
    local text words errors
    while IFS='|' read -r text words; do
        ! errors=$(printf '%b' "$text" | "$info" --topology /dev/stdin 2>&1) &&
            [[ $errors == *"$words"* ]] || return 1
    done <<'END'
|has no line
gpu 0000:3b|line 1: "gpu" is not "chorale-topology 1"
chorale-topology 2|it reads 1
chorale-topology 1\ngpu 3b|line 2: "3b" is not a PCI bus
chorale-topology 1\ngpu 0:3b pcie fast|"fast" is not a whole number of GB/s
chorale-topology 1\ngpu 0:3b sockets 1|"sockets" is not socket, numa
chorale-topology 1\ngpu 0:3b\nnic 0:3b|line 3: "0000:3b" is not allowed on two lines
END
}

cases=(says_which_transport_a_path_gets \
    draws_a_saved_machine reads_a_topology_as_people_type_it refuses_a_bad_topology_with_its_line)
if [[ -e ${info%/bin/*}/test/mock/libnvidia-ml.so.1 ]]; then
    cases+=(saves_what_nvml_says)
else
    echo "SKIP info/saves_what_nvml_says: the mock CUDA driver needs CUDA's headers"
fi
run_cases info "${cases[@]}" lists_transports_with_reasons shows_a_setting_as_typed fails_on_a_malformed_setting \
    agrees_with_the_manual
