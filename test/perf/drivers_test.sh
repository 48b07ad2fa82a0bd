#!/usr/bin/env bash
# perf/compare and perf/bench, which drive chorale-perf.
# shellcheck disable=SC2317  # the cases are called by name
set -u
# shellcheck source=test/perf/fixture.sh
source "$(dirname "$0")/fixture.sh"

case_compare_makes_nodes_of_the_ranks() {
    prints 'Rank  3 .* transport tcp,shm$' env BUILD="$build" RANKS=2x2 "$root/perf/compare" cpu -e 256 -n 2
}

case_compare_runs_each_rank_count() {
    exits 0 env BUILD="$build" RANKS='1 2' "$root/perf/compare" cpu allgather -e 1K -n 2 \
        --json "$scratch/on-%r.json"
    cells_are "$size" '256 1024 256 1024'
    [[ -s $scratch/on-1.json && -s $scratch/on-2.json ]] || fail "a JSON file is missing"
}

case_bench_summarises_saved_results() {
    command -v python3 >/dev/null || skip "there is no python3"
    python3 - "$scratch" <<'END'
import json, sys
def save(name, **keys):
    json.dump({"format_version": 1, "rows": [], **keys}, open(f"{sys.argv[1]}/{name}.json", "w"))
times = {"chorale": 2, "odd": 2.5, "shifted": 4, "eager": 7, "launch": 3}
save("variants-2", rows=[{"bytes": 256, "out_of_place": {k: {"time_us": v} for k, v in times.items()}}])
save("allreduce-8", ranks=[{"gpu_bytes": 1 << 20}, {"gpu_bytes": 65 << 20}],
     contenders={"chorale": {"start_up_ms": 100}, "nccl": {"start_up_ms": 400}})
END
    exits 0 env BUILD="$build" python3 -B "$root/perf/bench/bench.py" "$scratch" --only nothing
    output_has 'Misaligned .* \| 0.50 \| not run'
    output_has 'odd count \| 0.80 \|'
    output_has 'Eager .* \| 2.00 \|'
    output_has 'Start-up.* \| 4.00 \|$'
    output_has 'GPU memory .* \| 65.00 \|$'
    output_has 'stripped library.*[1-9]'
}

run_perf_cases
