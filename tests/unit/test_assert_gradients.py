import gc
import sys

import numpy as np
import pytest
import tensorflow as tf

from gradsleuth.backends.tensorflow.capture.op_recorder import OpRecorder
from gradsleuth.testing import assert_gradients

X = np.float32([0.3, -1.2])


@tf.custom_gradient
def forgetful(x):
    return x * x, lambda upstream: 2 * x


@tf.custom_gradient
def right_only_once(x):
    slope = tf.stop_gradient(2 * x)
    return x * x, lambda upstream: upstream * slope


@tf.custom_gradient  # gradsleuth: ignore[wrong_gradient]
def reversed_on_purpose(x):
    return x, lambda upstream: -upstream


def quantised(x):
    return tf.quantization.fake_quant_with_min_max_args(x, -6, 6)


@pytest.mark.parametrize(
    "function",
    [tf.nn.softmax, tf.nn.relu, tf.function(tf.sin), reversed_on_purpose, lambda x: tf.sin(quantised(tf.exp(x)))],
)
def test_right_gradients_pass(function):
    assert assert_gradients(function, X) is None


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (forgetful, "The custom gradient of forgetful disagrees"),
        (lambda x: tf.round(x), "no gradient for input 0"),
        (lambda x: tf.sqrt(x), "Sqrt(-1.2) gives NaN"),
        (lambda x: x + np.sin(x), "leaves TensorFlow here"),
        (lambda x: quantised(forgetful(x)), "The custom gradient of forgetful disagrees"),
        (lambda x: tf.sin(forgetful(quantised(x))), "The custom gradient of forgetful disagrees"),
    ],
)
def test_a_fault_raises_with_the_findings_text(function, words):
    with pytest.raises(AssertionError) as raised:
        assert_gradients(function, X)
    assert words in str(raised.value) and "test_assert_gradients.py:" in str(raised.value)


def test_variables_are_found_or_given():
    used, idle = tf.Variable(X), tf.Variable(1.0)
    with pytest.raises(AssertionError, match="wrong gradient"):
        assert_gradients(lambda: forgetful(used))
    assert_gradients(lambda: tf.sin(used))
    with pytest.raises(AssertionError, match="no gradient for idle"):
        assert_gradients(lambda: tf.sin(used), variables=[used, idle])


def test_a_keras_layer_with_nested_and_integer_inputs():
    embed, dense = tf.keras.layers.Embedding(4, 2), tf.keras.layers.Dense(3, "tanh")
    assert (
        assert_gradients(lambda batch: dense(embed(batch["ids"]) * batch["x"]), {"ids": np.int32([1, 3]), "x": X})
        is None
    )


def test_higher_orders():
    assert_gradients(right_only_once, X)
    assert_gradients(tf.tanh, X, order=3)
    assert_gradients(lambda x: 2 * x, X, order=2)
    with pytest.raises(AssertionError, match="wrong gradient"):
        assert_gradients(lambda x: tf.math.xdivy(x * x - 1, 3.0) ** 2 + tf.math.xdivy(x - 1, 2.0), 1.0, order=2)


def test_what_cannot_be_checked_does_not_pass():
    with pytest.raises(AssertionError, match="not checked: there is no floating-point input"):
        assert_gradients(lambda n: tf.cast(n, tf.float32), np.int32(3))
    with pytest.raises(ZeroDivisionError):
        assert_gradients(lambda x: 1 / 0, X)


def test_a_bug_in_the_recorder_does_not_pass(monkeypatch):
    monkeypatch.setattr(OpRecorder, "add", None)
    with pytest.raises(AssertionError, match=r"not checked: .*gradsleuth's own code failed"):
        assert_gradients(tf.sin, X)


def test_a_hook_whose_target_is_missing_does_not_pass(monkeypatch):
    monkeypatch.delattr(tf.GradientTape, "batch_jacobian")
    with pytest.raises(AssertionError, match=r"not checked: .*cannot hook GradientTape\.batch_jacobian"):
        assert_gradients(tf.sin, X)


def patchable():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(("tensorflow", "keras"))]
    kinds = (kind for kind in gc.get_objects() if issubclass(type(kind), type))
    classes = [kind for kind in kinds if type.__repr__(kind).startswith(("<class 'tensorflow", "<class 'keras"))]
    return {(id(owner), name): id(value) for owner in modules + classes for name, value in list(vars(owner).items())}


def test_no_hook_is_left_behind():
    def fail():
        with pytest.raises(AssertionError):
            assert_gradients(forgetful, X)

    fail()  # TensorFlow loads some of its parts on first use.
    before, finders = patchable(), list(sys.meta_path)
    fail()
    after = patchable()
    assert [key for key in before if after.get(key) != before[key]] == []
    assert sys.meta_path == finders and not tf.config.functions_run_eagerly()
    assert memoryview(tf.constant(X)).nbytes == 8
    assert "gradsleuth" not in tf.GradientTape.gradient.__code__.co_filename
