"""Times whole commands, and single runs of the probe."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradsleuth.config.axes import AXES
from gradsleuth.config.schema import Config
from gradsleuth.records import Limits, Script, to_tagged
from gradsleuth.records.experiments import Examine, Launch
from gradsleuth.records.journal import Journal
from gradsleuth.runner.forks import journal
from gradsleuth.scheduling.snakemake_jobs import LAUNCHER

ROOT = Path(__file__).resolve().parents[1]
BIAS = ROOT / "scenarios" / "bias_nondeterminism" / "reported.py"
AS_WRITTEN = {
    "seed": ["none"],
    "device": ["cpu"],
    "mode": ["as_written"],
    "determinism": ["off"],
    "threads": ["default"],
}


@dataclass
class Result:
    work: str
    ours: str
    against: str
    ratio: str
    target: str
    met: bool


@dataclass
class Cost:
    seconds: float
    megabytes: float  # The peak of the largest process.
    output: str
    cpu_seconds: float  # Of all its processes.
    status: int


def tool(name: str) -> Path:
    return Path(sys.executable).with_name(name)


def measure(*words: object, cwd: Path, statuses: tuple[int, ...] = (0,)) -> Cost:
    log = cwd / "measured.log"
    with log.open("w") as output:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in words], cwd=cwd, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        sys.exit(f"{words} exited with {process.returncode}:\n{log.read_text()[-2000:]}")
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return Cost(seconds, usage.ru_maxrss / 1024, log.read_text(), cpu_seconds, process.returncode)


def peak_memory(ours: Cost, plain: Cost) -> Result:
    ratio = ours.megabytes / plain.megabytes
    sizes = f"{ours.megabytes:.0f} MB", f"{plain.megabytes:.0f} MB"
    return Result("its peak memory", *sizes, f"{ratio:.1f}", "under 3", ratio < 3)


def size_in_megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def check(folder: Path, script: Path, config: dict[str, Any] | None, *options: str, out: str = "out") -> Cost:
    if config is not None:
        (folder / "study.yaml").write_text(json.dumps(config))
        options += ("--config", "study.yaml")
    return measure(tool("gradsleuth"), "check", script, "--out", out, *options, cwd=folder, statuses=(0, 1))


def probe(
    folder: Path, script: Path, examine: Examine | None = None, limits: Limits | None = None
) -> tuple[Cost, Journal]:
    """One cold run, traced if there is something to examine."""
    folder.mkdir()
    setting = {name: axis.untouched for name, axis in AXES.items()}
    source = Script("bench", str(script), script.name, [], "", [], {script.name: script.read_text()})
    (folder / "launch.json").write_text(
        to_tagged(Launch(source, setting, limits or Config().limits, experiment=examine))
    )
    return measure(sys.executable, LAUNCHER, "cold", folder, cwd=folder), journal.read(folder)
