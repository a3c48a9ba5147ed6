"""What the default check of an ordinary training program costs, against running it plainly for 50 steps."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Result, measure, peak_memory, size_in_megabytes, tool

_PROGRAMS = Path(__file__).with_name("programs")
_FOR_50_STEPS = """
import os, runpy, sys, keras
stop = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: batch == 49 and os._exit(0))
fit = keras.Model.fit
keras.Model.fit = lambda *args, **kwargs: fit(*args, **kwargs, callbacks=[stop])
runpy.run_path(sys.argv[1])
"""


def programs(folder: Path) -> Iterator[Result]:
    for script in (_PROGRAMS / "convnet.py", _PROGRAMS / "lstm.py"):
        out = folder / script.stem
        plain = measure(sys.executable, "-c", _FOR_50_STEPS, script, cwd=folder)
        ours = measure(tool("gradsleuth"), "check", script, "--allow-unseeded", "--out", out, cwd=folder)
        runs = sum(len(shard.read_bytes().splitlines()) for shard in out.rglob("shards/*.jsonl"))
        time, stored = ours.cpu_seconds / plain.cpu_seconds, size_in_megabytes(out)
        yield Result(
            f"`check` of the {script.stem}",
            f"{ours.cpu_seconds:.0f} CPU-s, in {ours.seconds:.0f} s",
            f"50 plain steps: {plain.cpu_seconds:.1f} CPU-s",
            f"{time:.1f}",
            "at most 5, with a goal of 3",
            time <= 5,
        )
        yield peak_memory(ours, plain)
        yield Result(
            "its executions and results",
            f"{runs}, {stored:.0f} MB",
            "",
            "",
            "at most 12, under 50 MB",
            runs <= 12 and stored < 50,
        )
