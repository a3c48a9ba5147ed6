"""The GPU path. `make verify-gpu` runs the marked tests; the rest checks its parts on a CPU."""

import os
import sys

import numpy as np
import pytest

from gradsleuth.runner import gpu_inventory
from tests.e2e.test_observing import DATA, MODES, SCRIPTS, descent
from tests.e2e.test_places import DROPOUT
from tests.support import ROOT, check, command, write, write_scenario

VARIANTS = ("tape", "loop", "keras_3", "v1")


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    if not gpu_inventory.visible():
        (pytest.fail if os.environ.get("GRADSLEUTH_REQUIRE_GPU") else pytest.skip)(
            "needs an NVIDIA GPU that nvidia-smi lists"
        )
    python = os.environ.get("GRADSLEUTH_GPU_PYTHON") or sys.executable

    def study(script, config):
        folder = tmp_path_factory.mktemp("gpu")
        write_scenario(folder / "s", {name: DATA + SCRIPTS[name] for name in VARIANTS})
        return check(folder, script, "--python", python, config=config)

    return study


@pytest.mark.gpu
def test_every_mode_runs_on_the_gpu_with_the_right_values(on_gpu):
    results = on_gpu(
        "s", "matrix: {seed: none, device: [gpu, cpu], determinism: off, threads: default, tf32: [off, on]}\n"
    )
    for variant in VARIANTS:
        for mode in ("as_written",) if variant == "v1" else MODES:
            rows = results.rows(variant, device="gpu", mode=mode, tf32="off")
            assert (set(rows.outcome), set(rows.effective_device), set(rows.effective_tf32)) == (
                {"ok"},
                {"gpu"},
                {"off"},
            ), set(rows.reason)
            steps = results.gradients(variant, device="gpu", mode=mode, tf32="off")
            np.testing.assert_allclose([values[0] for values in steps], list(descent()), rtol=1e-4)
        assert results.faults(variant) == []
    assert all(results.rows(device="gpu", outcome="ok").iloc[0][name] for name in ("gpu_model", "driver"))
    assert set(results.rows(device="cpu", outcome="ok").effective_device) == {"cpu"}


@pytest.mark.gpu
def test_the_determinism_switch_makes_the_bias_gradient_repeat(on_gpu):
    config = (
        "matrix: {seed: none, device: gpu, mode: as_written, determinism: [off, cudnn, on], threads: default}\n"
        "repeats: 10\n"
    )
    results = on_gpu(ROOT / "scenarios" / "bias_nondeterminism" / "reported.py", config)
    assert len(set(results.rows(determinism="off", outcome="ok").digest)) > 1
    assert len(set(results.rows(determinism="on", outcome="ok").digest)) == 1
    assert set(results.rows(determinism="cudnn", outcome="ok").effective_device) == {"gpu"}


@pytest.mark.gpu
def test_a_fit_with_dropout_is_compared_between_the_devices(on_gpu, tmp_path):
    results = on_gpu(write(tmp_path, {"fit.py": DROPOUT}) / "fit.py", None)
    (devices,) = [one for one in results.script("fit")["comparisons"] if one["axis"] == "device"]
    assert devices["verdict"] in ("identical", "rounding") and not results.findings("fit", symptom="mismatch")


AS_IF_ON_A_GPU = """
import os, tensorflow as tf
from pathlib import Path
from gradsleuth.config.schema import Config
from gradsleuth.backends.tensorflow import watch
from gradsleuth.backends.tensorflow.capture.sites import Sites
from gradsleuth.backends.tensorflow.hooks.patching import Hooks
from gradsleuth.records import Observation, Placement, Script
from gradsleuth.records.experiments import Launch
from gradsleuth.records.journal import Journal
from gradsleuth.runner.forks import setup
from tensorflow.python.eager import context

sites, limits, journal = Sites(*[Path.cwd()] * 3), Config().limits, Journal()
setting = {"device": "gpu", "mode": "as_written", "determinism": "off", "tf32": "default"}
launch = Launch(Script("a", "a.py", "a.py", [], "", [], {}), setting, limits)
with Hooks() as hooks:
    setup.start(launch, hooks, journal, sites)
    print("devices listed:", context.context()._physical_devices is not None)

with Hooks() as hooks:
    watch.record(hooks, journal, sites, launch)
    w = tf.Variable([1.0, 2.0])

    @tf.function
    def steps():
        for _ in tf.range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.sin(w))
            w.assign_sub(tape.gradient(loss, w))

    steps()
print([getattr(entry, "device", "") for entry in journal.entries if isinstance(entry, (Observation, Placement))])
"""


def test_cuda_waits_for_the_script_and_placement_does_not_wait_for_the_call(tmp_path):
    write(tmp_path, {"a.py": AS_IF_ON_A_GPU})
    process = command(sys.executable, "a.py", cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"})
    assert process.stdout.splitlines() == ["devices listed: False", "['cpu', '', '', '']"], process.stderr
