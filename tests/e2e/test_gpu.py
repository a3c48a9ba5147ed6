"""The GPU path. `make verify-gpu` runs the marked tests; the rest checks its parts on a CPU."""

import json
import os
import sys

import numpy as np
import pytest

from gradsleuth.probe import machine
from tests.e2e.test_observing import DATA, MODES, SCRIPTS, descent
from tests.support import ROOT, check, command, write_scenario

VARIANTS = ("tape", "loop", "keras_3", "v1")


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    if not machine.visible_cards():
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
    assert all(
        results.rows(device="gpu", outcome="ok").iloc[0][name] for name in ("gpu_model", "driver", "cuda", "cudnn")
    )
    assert set(results.rows(device="cpu", outcome="ok").effective_device) == {"cpu"}


@pytest.mark.gpu
def test_the_determinism_switch_makes_the_bias_gradient_repeat(on_gpu):
    config = (
        "matrix: {seed: none, device: gpu, mode: as_written, determinism: [off, cudnn, on], threads: default}\n"
        "repeats: 10\n"
    )
    results = on_gpu(ROOT / "scenarios" / "bias_nondeterminism" / "reported.py", config)
    assert len(set(results.rows(determinism="on", outcome="ok").digest)) == 1
    assert set(results.rows(determinism="cudnn", outcome="ok").effective_device) == {"gpu"}


PLACEMENT = """
import json, tensorflow as tf
from gradsleuth.probe.compat.graphs import collecting_partitions, device_of_gradient_ops

w = tf.Variable([1.0, 2.0])

@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(w))
    return tape.gradient(loss, w)

with tf.device("CPU"), collecting_partitions() as partitions:
    step()
print(json.dumps(device_of_gradient_ops(partitions)))
"""


def test_placement_is_read_from_the_graph_that_ran(tmp_path):
    process = command(sys.executable, "-c", PLACEMENT, cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"})
    assert json.loads(process.stdout) == "cpu", process.stderr
