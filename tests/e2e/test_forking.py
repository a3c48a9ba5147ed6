"""Forking hides nothing, and each axis really does what its label says."""

import os

import pytest

from tests.support import NO_PATCHES, check, write_scenario

SCRIPT = """
{before}
import numpy as np
import tensorflow as tf
{after}
w = tf.Variable(1.0)
with tf.GradientTape() as tape:
    loss = w * tf.reduce_sum({value})
tape.gradient(loss, w)
"""
UNSEEDED = {
    "with_python": ("import random", "", "random.random()"),
    "with_numpy": ("", "", "np.float32(np.random.rand())"),
    "with_tensorflow": ("", "", "tf.random.normal([3])"),
    "with_keras": ("", "import keras", "keras.initializers.GlorotUniform()((3, 3))"),
}
OTHERS = {
    "seeded_early": ("import random; random.seed(5)", "", "random.random()"),
    "own_flags": (
        "import os; os.environ.update(TF_ENABLE_ONEDNN_OPTS='0', TF_USE_LEGACY_KERAS='1')",
        "assert tf.keras.layers.Dense.__module__.startswith('tf_keras')",
        "2.0",
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forking")
    scripts = {name: SCRIPT.format(before=b, after=a, value=v) for name, (b, a, v) in (UNSEEDED | OTHERS).items()}
    write_scenario(folder / "s", scripts)
    config = "matrix: {seed: [none, 0, 1], device: cpu, mode: as_written, threads: [default, 3]}\ncross: [seed]\n"
    return check(folder, "s", config=config + NO_PATCHES, env=os.environ | {"MY_SECRET": "hunter2"})


def digests(results, variant, **wanted):
    return set(results.rows(variant, **{"determinism": "off", "threads": "default"} | wanted).digest)


@pytest.mark.parametrize(
    ("variant", "generator"),
    [("with_python", "Python"), ("with_numpy", "NumPy"), ("with_tensorflow", "TensorFlow"), ("with_keras", "Python")],
)
def test_unseeded_generators_show_and_the_seed_axis_reaches_them(results, variant, generator):
    assert len(digests(results, variant, seed="none")) == 2
    assert len(digests(results, variant, seed="0")) == 1
    assert digests(results, variant, seed="0") != digests(results, variant, seed="1")
    (finding,) = results.findings(variant, severity="fault")
    assert (finding["symptom"], finding["cause"], finding["code"][:4]) == ("run_to_run", "unseeded", "loss")
    assert generator in finding["facts"]["generator"]
    assert [cure["result"] for cure in finding["cures"]] == ["3 extra runs all gave the same gradient"]


def test_a_seed_set_before_the_import_is_mixed_and_draws_as_in_a_cold_run(results):
    assert [len(digests(results, "seeded_early", seed=seed)) for seed in ("none", "0", "1")] == [1, 1, 1]
    assert len(digests(results, "seeded_early")) == 3


def test_the_scripts_own_import_time_flags_take_effect(results):
    rows = results.rows("own_flags")
    assert (set(rows.outcome), set(rows.effective_onednn)) == ({"ok"}, {"off"})


def test_threads_and_determinism_are_measured(results):
    assert set(results.rows("with_python", threads="3").effective_threads) == {"3"}
    assert set(results.rows("with_python", determinism="on").effective_determinism) == {"on"}
    assert set(results.rows("with_tensorflow", determinism="on", seed="none").outcome) == {"refused"}
    assert results.script("with_tensorflow")["status"] == "checked"


def test_provenance_holds_what_matters_and_no_secret(results):
    row = results.rows("own_flags").iloc[0]
    assert all(
        row[name] for name in ("host", "cpu_model", "python", "tf_version", "numpy", "script_digest", "probe_digest")
    )
    assert "TF_USE_LEGACY_KERAS=1" in row["flags"]
    assert not any(b"hunter2" in path.read_bytes() for path in results.folder.rglob("*") if path.is_file())
