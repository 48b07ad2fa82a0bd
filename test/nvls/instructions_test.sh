#!/usr/bin/env bash
# The library has the multimem instructions and the fence between aliases. The looped build has only
# the fence. Their PTX is plain text, so this needs no cuobjdump; with one it checks machine code too.
# shellcheck disable=SC2317 # the cases are called by name
set -u
build=${1:?usage: instructions_test.sh BUILD}
library=$build/lib/libchorale.so looped=$build/test/looped/libchorale.so
status=0

# holds FILE TEXT...
holds() {
    local text
    for text in "${@:2}"; do
        grep -aqF "$text" "$1" || return 1
    done
}

library_has_them() {
    holds "$library" fence.proxy.alias multimem.st.relaxed.sys.global.v4.f32 \
        multimem.ld_reduce.relaxed.sys.global.add.{v4.f32,acc::f32.v4.bf16x2,acc::f32.v4.f16x2}
}

looped_build_has_none() {
    holds "$looped" fence.proxy.alias && ! grep -aqE 'multimem\.(ld_reduce|st|red)\.' "$looped"
}

# A multicast store is an ordinary one to the GPU, so only the loads show.
machine_code_has_them() {
    local code
    code=$(cuobjdump -sass "$build/obj/collectives/gpu/kernel/multicast.fatbin") &&
        [[ $code == *LDGMC*F32x4* && $code == *LDGMC*BF16x8* && $code == *LDGMC*.F16x8* ]]
}

cases=(library_has_them looped_build_has_none)
if grep -aq '^\.target sm_8' "$library"; then
    echo "SKIP multimem: the kernels were built for GPUs that have no multicast"
    exit 0
elif command -v cuobjdump >/dev/null && command -v nvdisasm >/dev/null && [[ -d $build/obj ]]; then
    cases+=(machine_code_has_them)
else
    echo "SKIP multimem/machine_code_has_them: it needs cuobjdump, nvdisasm and $build/obj"
fi
for name in "${cases[@]}"; do
    if "$name"; then
        echo "PASS multimem/$name"
    else
        echo "FAIL multimem/$name: see $library and $looped"
        status=1
    fi
done
exit "$status"
