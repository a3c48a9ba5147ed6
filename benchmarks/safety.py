"""What it costs to confine a run, and whether a study survives being killed."""

import contextlib
import csv
import json
import os
import random
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import AS_WRITTEN, ROOT, Result, measure, tool
from gradsleuth.config.axes import AXES
from gradsleuth.config.schema import Config
from gradsleuth.records import Script
from gradsleuth.records.experiments import Launch
from gradsleuth.runner.forks import forks
from gradsleuth.runner.forks.journal import Exit
from tests import machines

_CASE = ROOT / "tests" / "cases" / "reported" / "c19.py"
_DATA_FILES = 100_000
_LOOKS_AT_THE_DATA = """
import os
print(next(os.scandir("data")), open("data/0.bin").read(), open("huge.bin", "rb").read(8))
scratch = os.path.dirname(os.environ["TMPDIR"])
files = [os.path.join(folder, name) for folder, _, names in os.walk(scratch) for name in names]
assert all(os.path.islink(file) for file in files if file.endswith(".bin"))
"""
_KILLS = int(os.environ.get("KILLS", "100"))
_RUNS = 4
_BLOCKS, _RUNS_PER_BLOCK = 3, 10
_MEMMAP_BYTES = 5_000_000_000
_READS_A_MEMMAP = """
import os, numpy as np
print(np.memmap("huge.bin")[:: 2**20].sum())
scratch = os.walk(os.path.dirname(os.environ["TMPDIR"]))
print(sum(os.lstat(f"{folder}/{name}").st_size for folder, _, names in scratch for name in names))
"""
_MACHINES = [(user, kernel) for user in machines.USERS for kernel in ("overlay", "landlock")]


def confinement(folder: Path) -> Iterator[Result]:
    """An empty script in a project of 200 files, forked from a worker that has imported TensorFlow.

    Runs follow each other as in a job, so the removal of one's scratch folder overlaps the next.
    """
    for user, kernel in _MACHINES:
        project = _project(folder / f"{user}-{kernel}", "")
        for number in range(200):
            (project / f"folder{number % 10}").mkdir(exist_ok=True)
            (project / f"folder{number % 10}" / f"{number}.txt").touch()
        (confined, cpu), (free, free_cpu) = json.loads(_as_on(user, kernel, project, "time_runs"))
        more = 1000 * (confined - free)
        yield Result(
            f"confining a run, as {user} with {kernel}",
            f"{1000 * confined:.0f} ms",
            f"`--unconfined --network`: {1000 * free:.0f} ms",
            f"{more:+.0f} ms ({1000 * (cpu - free_cpu):+.0f} CPU-ms)",
            "under 50 ms more",
            more < 50,
        )


def memmap(folder: Path) -> Iterator[Result]:
    """The file is sparse, but a copy would have its full size."""
    copied = []
    for user, kernel in _MACHINES:
        project = _project(folder / f"{user}-{kernel}", _READS_A_MEMMAP)
        with (project / "huge.bin").open("wb") as huge:
            huge.truncate(_MEMMAP_BYTES)
        copied.append(int(_as_on(user, kernel, project, "run_once").split()[-1]))
    most = f"at most {max(copied) / 1e6:.1f} MB in scratch"
    yield Result("reading a 5 GB `np.memmap`, in those four ways", most, "", "", "not copied", max(copied) < 10**7)


def _project(top: Path, script: str) -> Path:
    for name in ("home", "tmp", "project"):
        (top / name).mkdir(parents=True)
    (top / "project" / "train.py").write_text(script)
    return top / "project"


def _as_on(user: str, kernel: str, project: Path, function: str) -> str:
    top = project.parent
    machines.hand_over(top, user)
    call = f"from benchmarks.safety import {function}; {function}({str(project)!r})"
    variables = os.environ | {"HOME": str(top / "home"), "TMPDIR": str(top / "tmp"), "PYTHONPATH": str(ROOT)}
    words = [*machines.prefix(user, kernel), sys.executable, "-c", call]
    return subprocess.run(words, cwd=top, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def _launch(project: str, **keys: Any) -> Launch:
    path = Path(project, "train.py")
    script = Script("bench", str(path), path.name, [], "", [], {path.name: path.read_text()}, **keys)
    return Launch(script, {name: axis.untouched for name, axis in AXES.items()}, Config().limits)


def _run(pool: forks.Forks, launch: Launch) -> Exit:
    results: list[Exit] = []
    pool.start(launch, results.append)
    pool.wait_for_all()
    assert results[0].ending.outcome == "ok", results[0].output
    return results[0]


def time_runs(project: str) -> None:
    launches = _launch(project), _launch(project, confine="off", network=True)
    seconds: list[list[tuple[float, float]]] = [[], []]
    with forks.worker(1) as scratch:
        pool = forks.Forks(1, scratch, "default")
        pool.preload(set(), {}, ".setup")
        for launch, taken in [*zip(launches, seconds, strict=True)] * _BLOCKS:
            for _ in range(_RUNS_PER_BLOCK):
                started, cpu = time.perf_counter(), _cpu_seconds()
                _run(pool, launch)
                taken.append((time.perf_counter() - started, _cpu_seconds() - cpu))
    print([[statistics.median(column) for column in zip(*taken, strict=True)] for taken in seconds])


def _cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def run_once(project: str) -> None:
    with forks.worker(1) as scratch:
        print(_run(forks.Forks(1, scratch, "default"), _launch(project)).output)


def large_project(folder: Path) -> Iterator[Result]:
    """Without TensorFlow, whose import varies by more than we want to measure. So every run starts cold."""
    python = _bare_python(folder)
    projects = {"small": (1, 8), "large": (_DATA_FILES, 5_000_000_000)}
    for name, (files, size) in projects.items():
        (folder / name / "project" / "data").mkdir(parents=True)
        for number in range(files):
            (folder / name / "project" / "data" / f"{number}.bin").touch()
        with (folder / name / "project" / "huge.bin").open("wb") as huge:
            huge.truncate(size)
        (folder / name / "project" / "train.py").write_text(_LOOKS_AT_THE_DATA)
    seconds: dict[str, list[float]] = {name: [] for name in projects}
    for turn in range(3):
        for name, taken in seconds.items():
            project = folder / name / "project"
            words = tool("gradsleuth"), "check", "train.py", "--python", python, "--out", f"out{turn}"
            before = os.times()
            measure(*words, cwd=project, statuses=(3,))
            taken.append(sum(os.times()[2:4]) - sum(before[2:4]))
    small, large = (statistics.median(taken) for taken in seconds.values())
    outcomes = [outcome for _, outcome, _ in _outcome(folder / "large" / "project" / "out0")[1]]
    copied = "error" in outcomes
    yield Result(
        f"{outcomes.count('ok')} runs beside {_DATA_FILES:,} files and 5 GB",
        f"{large:.1f} CPU-s, {'some' if copied else 'none'} copied",
        f"beside one small file: {small:.1f} CPU-s",
        f"{large - small:+.1f} s",
        "under 2 s more",
        large - small < 2 and not copied,
    )


def kills(folder: Path) -> Iterator[Result]:
    """Each kill hits a new study, and the same command then runs to its end.

    One study in ten has a gradient to diagnose. The others have no TensorFlow to import, and take a third of the time.
    """
    project = folder / "a" / "b" / "project"
    project.mkdir(parents=True)
    (folder / "tmp").mkdir()
    (project / "real.py").write_text(_CASE.read_text())
    (project / "light.py").write_text("open('log.txt', 'w').write(open('study.yaml').read())")
    (project / "study.yaml").write_text(json.dumps({"matrix": AS_WRITTEN, "repeats": _RUNS}))
    real = _Study(project, folder / "tmp", ["real.py"])
    light = _Study(project, folder / "tmp", ["light.py", "--python", _bare_python(folder)])
    good = sum((light if kill % 10 else real).survives(kill) for kill in range(_KILLS))
    yield Result(
        f"the same command after each of {_KILLS} kills",
        f"{good} with the same result and no scratch folder",
        "an uninterrupted study",
        "",
        "all",
        good == _KILLS,
    )


class _Study:
    def __init__(self, project: Path, scratch: Path, words: list[str]) -> None:
        self._project, self._scratch, self._words = project, scratch, words
        out, started = project / f"whole-{words[0]}.out", time.perf_counter()
        self._whole = self._start(out).wait(), _outcome(out)
        self._seconds = time.perf_counter() - started

    def _start(self, out: Path) -> subprocess.Popen[bytes]:
        words = [tool("gradsleuth"), "check", *self._words, "--config", "study.yaml", "--out", out]
        env, quiet = os.environ | {"TMPDIR": str(self._scratch)}, subprocess.DEVNULL
        return subprocess.Popen(words, cwd=self._project, env=env, stdout=quiet, stderr=quiet, start_new_session=True)

    def survives(self, seed: int) -> bool:
        chance, out = random.Random(seed), self._project / f"out{seed}"
        while not self._killed(out, chance):
            shutil.rmtree(out)
        same, left = (self._start(out).wait(), _outcome(out)) == self._whole, os.listdir(self._scratch)
        print(f"kill {seed}: {'the same' if same else 'ANOTHER'} result, left behind: {left}", file=sys.stderr)
        return same and not left

    def _killed(self, out: Path, chance: random.Random) -> bool:
        """False if the study ended first."""
        process = self._start(out)
        if chance.random() < 0.5:  # Just after a run is stored, a short moment that chance would seldom find.
            runs = chance.randint(1, _RUNS)
            while process.poll() is None and _stored_runs(out) < runs:
                time.sleep(0.005)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(chance.uniform(0, self._seconds))
        if process.poll() is None:
            chance.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)
        return process.wait() == -signal.SIGKILL


def _bare_python(folder: Path) -> str:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    return str(folder / "env" / "bin" / "python")


def _findings(out: Path) -> list[dict[str, object]]:
    return json.loads((out / "findings.json").read_text())["scripts"] if (out / "findings.json").exists() else []


def _outcome(out: Path) -> tuple[object, list[tuple[str, str, str]]]:
    rows = csv.DictReader((out / "runs.csv").read_text().splitlines()) if (out / "runs.csv").exists() else []
    return _findings(out), [(row["run_id"], row["outcome"], row["digest"]) for row in rows]


def _stored_runs(out: Path) -> int:
    return sum(shard.read_bytes().count(b"\n") for shard in out.glob("*/scenarios/*/shards/*.runs.jsonl"))
