"""`make bench`, or `make bench ONLY="oracle steps"`. Prints the figures of docs/performance.md."""

import sys
import tempfile
from pathlib import Path

from benchmarks import late, mutation, patches, real, safety, scale, speed, training

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        speed.throughput,
        speed.latency,
        training.programs,
        real.real,
        real.planted,
        late.watching,
        late.search,
        speed.oracle,
        speed.steps,
        speed.memory,
        scale.aggregation,
        scale.planning,
        mutation.mutation,
        patches.patches,
        safety.confinement,
        safety.memmap,
        safety.large_project,
        safety.kills,
    )
}

if not set(sys.argv[1:]) <= BENCHMARKS.keys():
    sys.exit(f"The benchmarks are: {', '.join(BENCHMARKS)}")
print("| work | gradsleuth | against | ratio | target | met |\n|---|---|---|---|---|---|")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder:
        for row in BENCHMARKS[name](Path(folder)):
            print(
                f"| {row.work} | {row.ours} | {row.against} | {row.ratio} | {row.target} | "
                f"{'yes' if row.met else 'no'} |",
                flush=True,
            )
