"""When a part of gradsleuth fails, or a difference is hard to see, the result is never an all-clear."""

import pytest

from tests.support import MINIMAL, NO_CONTROL, check, write_scenario

pytestmark = pytest.mark.slow

START = """
import os, sys
import numpy as np
import tensorflow as tf
w = tf.Variable([1.0, 2.0])
def break_the_probe(module, owner, method):
    loaded = sys.modules.get(f"gradsleuth_probe.backends.tensorflow.{module}")
    setattr(getattr(loaded, owner, type("Absent", (), {})), method, None)
"""
NUDGE_KILLS = """
with tf.GradientTape() as tape:
    left = (2 * w).numpy()
    if left.tolist() != [2, 4]:
        os.abort()
    loss = tf.reduce_sum({})
tape.gradient(loss, w)
"""
EAGER_DIFFERS = """
@tf.function
def step(eager_factor):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(w) * (eager_factor if tf.executing_eagerly() else tf.ones_like(eager_factor)))
    return tape.gradient(loss, w)
for factor in {}:
    step(tf.constant(factor))
"""
SCRIPTS = {
    "detour_rerun_crashes": NUDGE_KILLS.format("w + left"),
    "cut_rerun_crashes": NUDGE_KILLS.format("tf.constant([3.0])"),
    "recorder_fails": """
break_the_probe("capture.op_recorder", "OpRecorder", "add")
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(tf.sin(w))
tape.gradient(loss, w)
""",
    "stager_fails": """
sys.modules["gradsleuth_probe.backends.tensorflow.capture.staging"].execute = None
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(tf.sin(w))
tape.gradient(loss, w)
""",
    "search_fails": 'break_the_probe("engine.modes", "Compiler", "_compiled")' + EAGER_DIFFERS.format([1.0005]),
    "late_and_small": EAGER_DIFFERS.format([1.000001, 1.0, 1.03]),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    write_scenario(folder / "s", {name: START + text for name, text in SCRIPTS.items()})
    config = MINIMAL.replace("as_written", "[as_written, eager, graph]") + NO_CONTROL
    return check(folder, "s", config=config)


def reasons(script, what):
    return " ".join(gap["reason"] for gap in script["unchecked"] if gap["what"] == what)


def test_a_crashed_detour_rerun_is_a_gap(results):
    script = results.script("detour_rerun_crashes")
    assert (script["status"], results.faults("detour_rerun_crashes")) == ("partly_checked", [])
    assert "SIGABRT" in reasons(script, "wrong_gradient")


def test_a_crashed_cut_rerun_confirms_nothing(results):
    assert [cause for _, cause, _ in results.faults("cut_rerun_crashes")] == ["unused"]
    assert "could not be ruled out" in reasons(results.script("cut_rerun_crashes"), "none_gradient")


@pytest.mark.parametrize("variant", ["recorder_fails", "stager_fails"])
def test_a_bug_in_the_probe_is_not_put_on_the_script(results, variant):
    script = results.script(variant)
    assert (script["status"], results.faults(variant)) == ("partly_checked", [])
    assert "gradsleuth's own code failed" in reasons(script, "gradients")
    assert set(results.rows(variant).outcome) == {"ok"}


def test_a_search_that_fails_does_not_call_the_difference_rounding(results):
    script = results.script("search_fails")
    assert script["status"] == "partly_checked" and "own code failed" in reasons(script, "mismatch")
    assert results.findings("search_fails", symptom="rounding") == []


def test_three_percent_after_a_rounding_difference_is_a_mismatch(results):
    (finding,) = results.findings("late_and_small", severity="fault")
    assert (finding["symptom"], finding["message"]) == (
        "mismatch",
        "mode=eager changes the gradient by 3%, from step 3",
    )
