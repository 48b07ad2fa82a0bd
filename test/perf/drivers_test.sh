#!/usr/bin/env bash
# perf/compare and perf/bench, which drive chorale-perf.
# shellcheck disable=SC2317  # the cases are called by name
set -u
# shellcheck source=test/perf/fixture.sh
source "$(dirname "$0")/fixture.sh"

case_compare_makes_nodes_of_the_ranks() {
    prints 'Rank  3 .* transport tcp,shm$' env BUILD="$build" RANKS=2x2 "$root/perf/compare" cpu -b 256 -e 256 -n 2
}

case_compare_runs_each_rank_count() {
    exits 0 env BUILD="$build" RANKS='1 2' "$root/perf/compare" cpu allgather -b 256 -e 1K -n 2 \
        --json "$scratch/on-%r.json"
    cells_are "$size" '256 1024 256 1024'
    [[ -s $scratch/on-1.json && -s $scratch/on-2.json ]] || fail "a JSON file is missing"
}

case_compare_torch_tries_only_limits_that_fit_the_gpu() {
    printf '#!/bin/sh\necho GPU 0\n' >"$scratch/nvidia-smi"
    chmod +x "$scratch/nvidia-smi"
    prints 'beside NCCL 8 16$' env PATH="$scratch:$PATH" BUILD="$build" PYTHON=echo \
        CUDA_MPS_PIPE_DIRECTORY="$scratch" "$root/perf/compare-torch" libm.so.6 ml
}

case_bench_summarises_saved_results() {
    command -v python3 >/dev/null || skip "there is no python3"
    python3 - "$scratch" <<'END'
import json, sys
def save(name, **keys):
    json.dump({"format_version": 1, "rows": [], **keys}, open(f"{sys.argv[1]}/{name}.json", "w"))
def rows(*times):
    return [{"bytes": 256 << i, "out_of_place": {who: {"time_us": time} for who, time in each.items()}}
            for i, each in enumerate(times)]
save("offsets-float-2", rows=rows({"chorale": 2, "odd": 2, "shifted": 8}))
save("reduce-4", rows=rows({"chorale": 2, "nccl": 6, "eager": 5, "nccl_eager": 10}))
save("cpu-alltoall-16", rows=rows({"chorale": 1, "mpi": 8}, {"chorale": 4, "mpi": 2}))
save("cpu-alltoall@other-16", rows=rows({"chorale": 2, "mpi": 4}, {"chorale": 1, "mpi": 9}))
save("allreduce-8", ranks=[{"gpu_bytes": 1 << 20}, {"gpu_bytes": 65 << 20}],
     contenders={"chorale": {"start_up_ms": 100}, "nccl": {"start_up_ms": 400}})
save("ml-8", time_us={"rms_norm": {"1x4096": {"chorale": 2, "unfused": 2, "nccl": 8},
                                   "8x4096": {"chorale": 1, "unfused": 4, "nccl": 9}}})
END
    exits 0 env BUILD="$build" python3 -B "$root/perf/bench/bench.py" "$scratch" --only nothing
    output_has 'Misaligned .*float, .* \| 0.50 \(0.25\) \| - '
    output_has 'reduce., in graphs \| - \| 3.00 \|'
    output_has 'reduce., eager \| - \| 2.00 \|'
    output_has 'alltoall. \| - \| - \| 1.00 \(0.50\) \|$'
    output_has 'with RMSNorm \| - \| - \| 6.00 \(4.00\) \|$'
    output_has 'a norm kernel \| - \| - \| 2.00 \(1.00\) \|$'
    output_has 'Dispatch and combine \| - \| - \| - \|$'
    output_has 'Start-up.* \| 4 \|$'
    output_has 'GPU memory .* \| 65 \|$'
    output_has 'stripped library.*[1-9]'
}

run_perf_cases
