"""Runs the real command, and reads what it wrote."""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from gradsleuth.cli import commands
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling.study import slug_of

ROOT = Path(__file__).resolve().parents[1]
CASES = ROOT / "tests" / "cases"
GRADSLEUTH = str(Path(sys.executable).with_name("gradsleuth"))
SNAKEMAKE = str(Path(sys.executable).with_name("snakemake"))

# The smallest study: two forks as written, and the cold control.
MINIMAL = "matrix: {seed: none, device: cpu, mode: as_written, determinism: off, threads: default}\n"
NO_PATCHES = "patches: off\n"  # They have tests of their own.
NO_CONTROL = "cold_control: off\n" + NO_PATCHES  # A control costs an import of TensorFlow for each script.

SQUARE = """
import tensorflow as tf

w = tf.Variable([1.0, 2.0])
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(w * w)
print(tape.gradient(loss, w))
"""


def needs(available, what):
    """A missing tool is a reason to skip for a user, and a failure in CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return Path(folder)


def write_scenario(folder, scripts, **variant_keys):
    """Variants of one scenario share one import of TensorFlow, which keeps the tests quick."""
    write(folder, {f"{name}.py": text for name, text in scripts.items()})
    variants = {name: {"script": f"{name}.py", **variant_keys.get(name, {})} for name in scripts}
    return write(folder, {"scenario.yaml": json.dumps({"format": 1, "variants": variants})})


def notebook_of(*cells, version=4):
    code = [{"cell_type": "code", "source": cell, "metadata": {}, "outputs": []} for cell in cells]
    return json.dumps({"nbformat": version, "nbformat_minor": version, "metadata": {}, "cells": code})


def command(*words, cwd, env=None):
    return subprocess.run([str(word) for word in words], cwd=cwd, env=env, capture_output=True, text=True, timeout=1500)


def in_process(*words, cwd):
    """The command without the cost of starting Python. Only for those that end before any job starts."""
    words, out, err = [str(word) for word in words], io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(cwd),
        mock.patch.dict(os.environ),  # Undoes what the command sets.
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        commands.run(words)
    return subprocess.CompletedProcess(words, ending.value.code, out.getvalue(), err.getvalue())


def check(cwd, *words, config=MINIMAL, out="out", env=None, program=GRADSLEUTH):
    options = ["--out", out]
    if config is not None:
        options += ["--config", write(cwd, {"study.yaml": config}) / "study.yaml"]
    return Results(Path(cwd, out), command(program, "check", *options, *words, cwd=cwd, env=env))


@dataclass
class Results:
    folder: Path
    process: subprocess.CompletedProcess | None = None

    @cached_property
    def scripts(self):
        assert (self.folder / "findings.json").exists(), self.process and self.process.stderr
        return json.loads((self.folder / "findings.json").read_text())["scripts"]

    @cached_property
    def runs(self):
        return pd.read_csv(self.folder / "runs.csv", dtype=str, keep_default_na=False)

    def script(self, variant, scenario=None):
        (found,) = [s for s in self.scripts if s["variant"] == variant and scenario in (None, s["scenario"])]
        return found

    def findings(self, variant, scenario=None, **wanted):
        return [f for f in self.script(variant, scenario)["findings"] if all(f[k] == v for k, v in wanted.items())]

    def faults(self, variant, scenario=None):
        return [(f["symptom"], f["cause"], f["line"]) for f in self.findings(variant, scenario, severity="fault")]

    def rows(self, variant=None, **wanted):
        rows = self.runs
        for column, value in ({"variant": variant} if variant else {}).items() | wanted.items():
            rows = rows[rows[column] == value]
        assert len(rows), f"no run of {variant} with {wanted}"
        return rows

    def stored(self, variant, scenario=None):
        slug = slug_of(self.script(variant, scenario)["scenario"])
        return StoredScenario(self.folder / "gradsleuth-data" / "scenarios" / slug / "plan.json")

    def gradients(self, variant, scenario=None, **setting):
        """The stored values of each observation, for the first run with this setting."""
        stored = self.stored(variant, scenario)
        row = next(row for row in stored.rows[variant] if setting.items() <= row.setting.items())
        assert row.usable, row.run.reason
        return [stored.values(seen.digest) for seen in row.observations.values()]

    def stored_runs(self):
        """How many runs have ever been done in this folder."""
        return sum(
            len(shard.read_bytes().splitlines()) for shard in self.folder.glob("*/scenarios/*/shards/*.runs.jsonl")
        )
