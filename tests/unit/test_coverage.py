"""Faults off the main path, on programs in this process."""

import numpy as np
import pytest
import tensorflow as tf

from gradsleuth import in_process
from gradsleuth.backends.tensorflow.compat.interpreter import Interpreter
from gradsleuth.backends.tensorflow.compat.tensors import key_of
from gradsleuth.diagnosis import diagnose

X = np.random.RandomState(0).normal(size=(6, 3)).astype("float32")


def findings(symptom, program):
    return diagnose.look_for(symptom, in_process.subject_of(program)).findings


def training(loss, before=lambda w: None, steps=1):
    def program():
        w = tf.Variable([[0.5], [-1.0], [2.0]])
        for step in range(steps):
            early = before(w)
            with tf.GradientTape() as tape:
                target = loss(w, early if steps == 1 else step)
            tape.gradient(target, w)

    return program


def error(w):
    return (X @ w - 1) ** 2


@pytest.mark.parametrize(
    ("before", "loss", "expected"),
    [
        (tf.nn.l2_loss, lambda w, early: tf.reduce_mean(error(w)) + 0.1 * early, [("lost_term", "fault")]),
        (lambda w: np.sum(w.numpy() ** 2), lambda w, early: tf.reduce_mean(error(w)) + early, [("lost_term", "fault")]),
        (lambda w: tf.stop_gradient(tf.nn.l2_loss(w)), lambda w, early: tf.reduce_mean(error(w)) + early, []),
        (lambda w: 0.9 * X[::-1] @ w, lambda w, aim: tf.reduce_mean(tf.abs(X @ w - aim)), []),
        (error, lambda w, weight: tf.reduce_mean(weight * error(w)), []),
        (error, lambda w, old: tf.reduce_mean(error(w) - old), []),
        (id, lambda w, _: tf.reduce_mean(error(w) * error(w).numpy()), [("held_constant", "note")]),
        (id, lambda w, _: tf.reduce_mean(error(w)) + tf.reduce_mean(tf.round(X @ w)), [("lost_term", "fault")]),
        (id, lambda w, _: tf.reduce_mean(error(w)) + tf.where(w[0, 0] > 9, 1e6, 0.0), [("lost_term", "note")]),
        (id, lambda w, _: tf.reduce_mean(error(w)) + tf.Variable(0.0, False).assign(w[0, 0]), [("lost_term", "fault")]),
        (
            id,
            lambda w, _: tf.reduce_mean(error(w)) + tf.where(w[0, 0] > 9, 0.0, tf.stop_gradient(w)[0, 0]),
            [("lost_term", "note")],
        ),
        (id, lambda w, _: tf.reduce_mean((X @ w - tf.round(X @ w)) ** 2), []),
        (id, lambda w, _: tf.reduce_sum(w * np.sin(w.numpy())), [("numpy", "fault")]),
    ],
    ids=[
        "term",
        "numpy term",
        "stopped",
        "target",
        "factor",
        "baseline",
        "numpy factor",
        "round",
        "edge",
        "stored",
        "stopped beside an edge",
        "wrap",
        "formula",
    ],
)
def test_what_the_tape_did_not_see_is_judged_by_its_role(before, loss, expected):
    assert [(f.cause, f.severity) for f in findings("wrong_gradient", training(loss, before))] == expected


def test_a_custom_gradient_is_checked_at_every_step_and_its_wrong_input_is_named():
    def loss(w, step):
        @tf.custom_gradient
        def shifted(large, small):
            return large + small, lambda up: (up, tf.reduce_sum(up) * (-1 if step == 22 else 1))

        return tf.reduce_sum(shifted(1e3 * X @ w, 1e-3 * w[0, 0]) ** 2)

    (finding,) = findings("wrong_gradient", training(loss, steps=40))
    assert (finding.facts["inputs"], finding.at.rpartition("@")[2]) == (["small"], "23")


def test_a_small_source_is_not_drowned_by_a_large_one():
    def program():
        large, small = tf.Variable(1e3 * X), tf.Variable([0.0, 1e-3])
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(large)) + tf.reduce_sum(tf.math.xdivy(small, 20.0))
        tape.gradient(loss, [large, small])

    (finding,) = findings("wrong_gradient", program)
    assert (finding.op, finding.sources) == ("Xdivy", ["small"])


def test_a_swallowed_error_names_the_forward_op():
    def program():
        w = tf.Variable(tf.ones((1, 2, 2, 4)))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.nn.max_pool2d(w, (1, 1, 1, 2), (1, 1, 1, 2), "VALID"))
        with pytest.raises(tf.errors.UnimplementedError):
            tape.gradient(loss, w)

    (finding,) = findings("backward_error", program)
    assert (finding.op, finding.site.line - program.__code__.co_firstlineno) == ("MaxPool", 3)
    assert finding.facts["caught"]
    assert findings("backward_error", training(lambda w, _: error(w))) == []


def test_a_reset_is_blamed_for_the_path_that_it_drops():
    def program():
        a, b = tf.Variable(1.0), tf.Variable(2.0)
        with tf.GradientTape() as tape:
            early = tf.exp(b)
            tape.reset()
            total = a * early
        tape.gradient(total, [a, b])

    (finding,) = findings("none_gradient", program)
    assert (finding.cause, finding.site.line - program.__code__.co_firstlineno) == ("tape_reset", 4)


def test_a_normalisation_over_one_entry_names_the_axis():
    def loss(w, _):
        out = X @ w
        return tf.reduce_sum((out - tf.reduce_mean(out, 1, keepdims=True) - 1) ** 2)

    (finding,) = findings("zero_gradient", training(loss))
    assert finding.cause == "axis_of_one" and "axis 1 of shape (6, 1)" in finding.evidence


@pytest.mark.parametrize("version_2", [False, True])
def test_the_interpreter_gives_what_a_session_gives(version_2):
    v1 = tf.compat.v1
    (v1.enable_control_flow_v2 if version_2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default():
            x = v1.placeholder("float32", (6, 3))

            def turn(state, row):
                inner = tf.while_loop(lambda i, s: i < 2, lambda i, s: (i + 1, tf.tanh(s + row)), (0, state))[1]
                return tf.cond(row[0] > 0, lambda: 2 * inner, lambda: inner - 1)

            out = tf.scan(turn, x, tf.zeros(3))
            with v1.Session() as session:
                expected = session.run(out, {x: X})
    finally:
        v1.enable_control_flow_v2()
    interpreter = Interpreter({key_of(x): tf.constant(X)}, lambda op, work: work(), writes=False)
    np.testing.assert_allclose(interpreter.value(out), expected, rtol=1e-6)
