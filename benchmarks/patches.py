"""What trying a patch adds to the cost of a faulty script's check."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import ROOT, Result, check

_CASES = (
    "reported/c14",
    "reported/c10",
    "reported/c30",
    "reported/c04",
    "invariants/dropped_mask",
    "models/lstm_planted",
)


def patches(folder: Path) -> Iterator[Result]:
    for name in _CASES:
        script = ROOT / "tests" / "cases" / f"{name}.py"
        without, tried = (
            check(folder, script, {"patches": value}, out=f"{script.stem}-{value}").cpu_seconds
            for value in ("off", "on")
        )
        ratio = tried / without
        yield Result(
            f"`{name}` with patches",
            f"{tried:.0f} CPU-s",
            f"{without:.0f} without",
            f"{ratio:.2f}",
            "at most 1.5",
            ratio <= 1.5,
        )
