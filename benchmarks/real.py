"""The default check of programs of real kinds: its cost, and how soon it prints a planted bug."""

import functools
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import ROOT, Result, measure, peak_memory, tool

_PROGRAMS = Path(__file__).with_name("programs")


@dataclass
class Program:
    name: str
    right: str  # A piece of its code, and the bug that takes its place.
    wrong: str
    phases: int = 1
    needs_libraries: bool = False

    @property
    def file(self) -> Path:
        return _PROGRAMS / f"{self.name}.py"

    @property
    def python(self) -> str:
        return _python_with_libraries() if self.needs_libraries else sys.executable

    def check(self, script: Path, out: Path) -> list[object]:
        return [tool("gradsleuth"), "check", script, "--allow-unseeded", "--python", self.python, "--out", out]


PROGRAMS = [
    Program("transformer", "self.contract(hidden)", "self.contract(ops.round(hidden))"),
    Program("diffusion", "tf.square(noise - predicted)", "tf.sqrt(noise - predicted)"),
    Program("contrastive", "tf.matmul(first, second,", "tf.matmul(tf.round(first), tf.round(second),", phases=2),
    Program("ppo", "returns - critic(states)[:, 0]", "returns - tf.floor(critic(states)[:, 0])"),
    Program("pinn", "u_t + u * u_x", "u_t + u**0.5 * u_x", phases=2, needs_libraries=True),
    Program(
        "gaussian_process",
        "model.training_loss(next(batches))",
        "tf.sqrt(-model.training_loss(next(batches)))",
        needs_libraries=True,
    ),
]
EMBEDDING = Program("embedding", "", "")


@functools.cache
def _python_with_libraries() -> str:
    """An environment inside ours, with `requirements/programs.txt`."""
    folder = Path(sys.prefix, "programs")
    python = str(folder / "bin" / "python")
    subprocess.run([tool("uv"), "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], check=True)
    pins = ROOT / "requirements" / "programs.txt"
    subprocess.run([tool("uv"), "pip", "sync", "--quiet", "--compile-bytecode", "--python", python, pins], check=True)
    return python


def cost_of(program: Program, folder: Path) -> Iterator[Result]:
    out = folder / program.name
    plain = measure(program.python, program.file, 50, cwd=folder)
    ours = measure(*program.check(program.file, out), cwd=folder, statuses=(0, 1, 3))
    runs = sum(len(shard.read_bytes().splitlines()) for shard in out.rglob("shards/*.jsonl"))
    ratio, limit = ours.cpu_seconds / plain.cpu_seconds, 5 if program.phases == 1 else 8
    yield Result(
        f"`check` of `{program.name}`",
        f"{ours.cpu_seconds:.0f} CPU-s, {runs} executions, exit {ours.status}",
        f"50 plain steps{' of each phase' * (program.phases > 1)}: {plain.cpu_seconds:.1f} CPU-s",
        f"{ratio:.1f}",
        f"at most {limit}, with a goal of 3",
        ratio <= limit and ours.status == 0,
    )
    yield peak_memory(ours, plain)


def first_fault_of(program: Program, folder: Path) -> Result:
    """Without patches, which would make the check longer, and so the target easier."""
    text, script, out = program.file.read_text(), folder / program.file.name, folder / f"{program.name}_planted"
    line = text[: text.index(program.right)].count("\n") + 1
    script.write_text(text.replace(program.right, program.wrong))
    (folder / "study.yaml").write_text("patches: off")
    words = [*map(str, program.check(script, out)), "--config", "study.yaml"]
    started = time.perf_counter()
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        printed = [(time.perf_counter() - started, said) for said in process.stdout or ()]
    seconds = time.perf_counter() - started
    early = (at for at, said in printed if re.match(rf"first fault .*{script.name}:{line}\)", said))
    first = next(early, seconds)
    (checked,) = json.loads((out / "findings.json").read_text())["scripts"]
    found = [finding["line"] for finding in checked["findings"] if finding["severity"] == "fault"][:1] == [line]
    return Result(
        f"a bug planted in `{program.name}`",
        f"printed after {first:.0f} s" if found else "not found at its line",
        f"the check: {seconds:.0f} s",
        f"{first / seconds:.2f}",
        "within a third",
        found and first <= seconds / 3,
    )


def real(folder: Path) -> Iterator[Result]:
    for program in [*PROGRAMS, EMBEDDING]:
        yield from cost_of(program, folder)


def planted(folder: Path) -> Iterator[Result]:
    for program in PROGRAMS:
        yield first_fault_of(program, folder)
