"""Two places are compared as a CPU and a GPU would be. Here they are two environments on the CPU."""

import sys

import pytest

from tests.pages import assert_statuses_and_counts
from tests.support import MINIMAL, NO_CONTROL, ROOT, check, write, write_scenario

pytestmark = pytest.mark.slow

LATE_KERNEL = """
import os
import tensorflow as tf
w = tf.Variable([1.0, 2.0])
for step in range(3):
    factor = 2.0 if step == 2 and os.getenv("SIDE") else 1.0
    with tf.GradientTape() as tape:
        x = tf.nn.leaky_relu(tf.constant([-0.5, -3.0]) - step, factor)
        loss = tf.reduce_sum(w * x)
    tape.gradient(loss, w)
"""
DROPOUT = """
import os
import keras
import numpy as np
keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 4)).astype("float32")
layers = keras.layers
model = keras.Sequential([keras.Input((4,)), layers.Dense(8, "tanh"), layers.Dropout(0.5), layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=True if os.getenv("SIDE") else "auto")
model.fit(x, x[:, :1], batch_size=16, verbose=0)
"""
# Keras gives up XLA under determinism, so this one keeps it by itself.
OWN_XLA = """
import os
import tensorflow as tf
tf.random.set_seed(0)
w = tf.Variable(tf.ones(50))
@tf.function(jit_compile=bool(os.getenv("SIDE")))
def step():
    with tf.GradientTape() as tape:
        noisy = tf.DRAW
        loss = tf.reduce_sum(noisy * tf.range(50.0))
    return tape.gradient(loss, w)
step()
"""
CATEGORICAL = "cast(tf.random.stateless_categorical(tf.zeros((1, 9)), 50, [1, 2])[0], tf.float32) * w"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("places"), {"other": f'#!/bin/sh\nSIDE=b exec "{sys.executable}" "$@"\n'})
    (folder / "other").chmod(0o755)
    scripts = {
        "late": LATE_KERNEL,
        "dropout": DROPOUT,
        "own_xla": OWN_XLA.replace("DRAW", "nn.experimental.stateless_dropout(w, 0.5, [1, 2])"),
        "categorical": OWN_XLA.replace("DRAW", CATEGORICAL),
        "racy": (ROOT / "scenarios" / "racy_kernel" / "reported.py").read_text(),
    }
    write_scenario(folder / "s", scripts)
    config = MINIMAL.replace("seed: none", "env: [current, ./other], seed: none") + "cross: [env]\n" + NO_CONTROL
    return check(folder, "s", config=config)


def between_the_places(results, variant):
    (comparison,) = [one for one in results.script(variant)["comparisons"] if one["axis"] == "env"]
    return comparison


def test_they_are_traced_where_they_differ(results):
    (finding,) = results.findings("late", severity="fault")
    assert (finding["symptom"], finding["op"], finding["line"]) == ("mismatch", "LeakyRelu", 7)
    assert finding["message"].endswith("by 50%, from step 3")


def test_the_page_has_the_timeline_of_the_findings(results, visit):
    page = visit(results.folder / "report.html")
    assert_statuses_and_counts(page, results)
    for script in results.scripts:
        table = page.locator(f"#s--{script['variant']} .timeline")
        assert table.locator("th[scope=col]").all_inner_texts() == [one["tf_version"] for one in script["timeline"]]
        for symptom in {symptom for one in script["timeline"] for symptom in one["faults"]} or ["any fault"]:
            cells = table.locator(f"[data-symptom='{symptom}'] td").all_inner_texts()
            assert ["present" in cell for cell in cells] == [symptom in one["faults"] for one in script["timeline"]]
    assert page.locator(".timeline .fault").count() >= 2


def test_a_race_does_not_take_the_comparison_away(results):
    comparison = between_the_places(results, "racy")
    assert comparison["verdict"] == "identical" and "determinism=on" in comparison["conditions"]


@pytest.mark.parametrize("variant", ["dropout", "own_xla"])
def test_xla_on_one_side_is_compared_at_equal_draws(results, variant):
    assert set(results.rows(variant).effective_mode) == {"graph", "xla"}
    assert between_the_places(results, variant)["verdict"] in ("identical", "rounding")
    assert (results.faults(variant), results.script(variant)["status"]) == ([], "checked")


def test_draws_that_cannot_be_made_equal_are_no_fault(results):
    assert (results.faults("categorical"), results.script("categorical")["status"]) == ([], "checked")


def test_the_gpu_risk_of_a_fit_is_that_of_xla(results):
    risks = results.findings("dropout", symptom="gpu_risk")
    assert risks and all("under XLA" in risk["evidence"] for risk in risks)
