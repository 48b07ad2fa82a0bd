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

run_cases info lists_transports_with_reasons shows_a_setting_as_typed fails_on_a_malformed_setting \
    agrees_with_the_manual
