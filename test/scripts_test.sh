#!/usr/bin/env bash
# The checks that guard the project must be able to fail: each is shown a planted fault.
# shellcheck disable=SC2317 # run_case calls the functions
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=test/harness/cases.sh
source "$here/harness/cases.sh"

# check NAME STATUS TEXT COMMAND...: the command exits with STATUS, and its output has TEXT.
check() { run_case "scripts/$1" exits_with "${@:2}"; }

# check_source NAME STATUS TEXT FILE LINE: checks a tree whose only file holds LINE.
check_source() {
    mkdir -p "$(dirname "$scratch/$1/$4")"
    echo "$5" >"$scratch/$1/$4"
    check "$1" "$2" "$3" "$here/lint/sources" "$scratch/$1"
}

check_source lower_layer_is_allowed 0 '' transports/tcp/a.c '#include "lib/log.h"'
check_source own_layer_is_allowed 0 '' collectives/cpu/a.c '#include "collectives/cpu/a.h"'
check_source tests_see_everything 0 '' test/unit/a.c '#include "collectives/comm/a.h"'
check_source public_neighbour_is_allowed 0 '' include/chorale/a.h '#include "b.h"'
check_source higher_layer_is_refused 1 'lib/a.c:1: lib may not use bootstrap/job' \
    lib/a.c '#include "bootstrap/job/a.h"'
check_source executors_stay_apart 1 'may not use collectives/cpu' \
    collectives/gpu/kernel/a.cu '#  include "collectives/cpu/a.h"'
check_source front_sees_only_public_headers 1 'may not use lib' \
    collectives/frontends/mpi/a.c '#include "lib/log.h"'
check_source public_header_sees_nothing_private 1 'may not use lib' \
    include/chorale/a.h '#include "lib/log.h"'
check_source relative_include_is_refused 1 'from the root' lib/a.c '#include "lib/../test/a.h"'
check_source bare_include_is_refused 1 'from the root' lib/a.c '#include "log.h"'
check_source brackets_hide_nothing 1 'in quotes' lib/a.c '#include <bootstrap/a.h>'
check_source quoted_public_header_is_refused 1 'angle brackets' lib/a.c '#include "chorale.h"'
check_source unknown_folder_is_refused 1 'no place' collectives/new/a.c 'int a;'
check_source settings_may_call_getenv 0 '' lib/settings.c 'getenv("A");'
check_source stray_getenv_is_refused 1 'only lib/settings.c' lib/a.c 'secure_getenv("A");'

# check_library NAME STATUS TEXT SOURCE [LINKER_ARG...]
check_library() {
    "${CC:-cc}" -shared -fPIC -o "$scratch/lib$1.so" -x c - "${@:5}" <<<"$4"
    check "$1" "$2" "$3" "$here/lint/library" "$scratch/lib$1.so"
}

check_library clean_library 0 '' 'int chorale_a;'
check_library stray_export_is_refused 1 'exports stray' 'int chorale_a, stray;'
check_library stray_dependency_is_refused 1 'needs libclean_library.so' 'int chorale_b;' \
    -L"$scratch" -Wl,--no-as-needed -lclean_library

# check_api NAME STATUS TEXT HEADER_LINE...
check_api() {
    printf '%s\n' "${@:4}" >"$scratch/$1.h"
    check "$1" "$2" "$3" "$here/lint/api" "$here/../docs/api.md" "$scratch/$1.h"
}

tag='/* Blocks: no. Threads: any. Owns: nothing. Errors: none. */'
check_api tagged_function_is_allowed 0 '' "$tag" 'int chorale_version(void);'
check_api tag_ends_at_a_blank_line 1 'has no tag' "$tag" '' 'int chorale_version(void);'
check_api short_tag_is_refused 1 'has no tag' "${tag/Owns/Has}" 'int chorale_version(void);'
check_api unlisted_function_is_refused 1 'chorale_new is not in' "$tag" 'int chorale_new(void);'

# totals_of SCRIPT: what test/run makes of a program with this text.
totals_of() (
    # shellcheck source=test/harness/tally.sh
    source "$here/harness/tally.sh"
    tally program 2 bash -c "$1"
    tally_totals
)

check results_are_counted 1 '2 passed, 1 failed, 1 skipped' \
    totals_of 'printf "PASS a\nFAIL b: why\nSKIP c: why\nPASS d\n"; exit 1'
check success_is_success 0 '1 passed, 0 failed, 0 skipped' totals_of 'echo PASS a'
check bad_exit_is_a_failure 1 '1 passed, 1 failed' totals_of 'echo PASS a; exit 139'
check hang_is_a_failure 1 '1 passed, 1 failed' totals_of 'echo PASS a; sleep 30; true'
check silence_is_a_failure 1 '0 passed, 1 failed' totals_of 'true'

exit "$status"
