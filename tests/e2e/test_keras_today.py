"""Keras on another back end, its quantised layers, and a loop that a library owns."""

import pytest

from tests.support import MINIMAL, NO_CONTROL, check, write_scenario

KERAS = """
import os
os.environ["KERAS_BACKEND"] = "{backend}"
import keras
import numpy as np
keras.utils.set_random_seed(0)
x = np.random.normal(size=(64, 8)).astype("float32")
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4, "tanh"), {last}])
{change}
model.compile(keras.optimizers.Adam(0.02), "mse")
model.fit(x, x[:, :1] - x[:, 1:2], batch_size=16, epochs=2, verbose=0)
"""
LIBRARY_LOOP = """
import collections
import tensorflow as tf
w = tf.Variable([1.0, -2.0])
def descend(loss_of):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(loss_of(w - 3.0))
    w.assign_sub(1e-3 * tape.gradient(loss, w))
collections.deque(map(descend, [tf.square] * 10**6), maxlen=0)
descend(lambda error: tf.sqrt(error))
"""


def on(backend="tensorflow", last="keras.layers.Dense(1)", change=""):
    return KERAS.format(backend=backend, last=last, change=change)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    place = tmp_path_factory.mktemp("keras_today")
    scripts = {
        "on_jax": on("jax", last="keras.layers.Lambda(lambda h: keras.ops.log(h[:, :1]))"),
        "needs_torch": on("torch", change="model.layers[0].kernel.value.requires_grad_()"),
        "int8": on(change="model.quantize('int8'); [layer.enable_lora(2) for layer in model.layers]"),
        "float8": on(change="model.quantize('float8')"),
        "library_loop": LIBRARY_LOOP,
    }
    write_scenario(place / "s", scripts)
    return check(place, "s", config=MINIMAL + NO_CONTROL + "repeats: 1\nwatch: 0.1\nmax_steps: 8\n")


def test_a_script_for_jax_runs_on_tensorflow_and_says_so(results):
    (fault,) = results.findings("on_jax", severity="fault")
    assert (fault["symptom"], fault["op"], fault["line"]) == ("non_finite", "Log", 7)
    assert "on Keras's TensorFlow back end" in fault["message"]
    assert results.script("on_jax")["status"] == "partly_checked"
    assert "JAX back end is not supported" in results.script("on_jax")["reason"]


def test_a_script_that_needs_its_own_back_end_is_told_that_it_is_not_supported(results):
    script = results.script("needs_torch")
    assert (script["status"], script["findings"]) == ("not_checked", [])
    assert "PyTorch back end is not supported" in script["reason"] and "no gradient" not in script["reason"]


@pytest.mark.parametrize("variant", ["int8", "float8"])
def test_the_surrogate_gradients_of_quantised_layers_are_no_fault(results, variant):
    script = results.script(variant)
    assert (results.faults(variant), script["reason"]) == ([], None)
    assert any("surrogate" in entry["reason"] for entry in script["ledger"])


def test_the_phase_after_a_loop_without_a_gate_is_reached(results):
    assert [(symptom, line) for symptom, _, line in results.faults("library_loop")] == [("non_finite", 9)]
