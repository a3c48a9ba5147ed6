"""`nan_risk` needs a witness, and a guard that holds in the dtype keeps it quiet."""

import numpy as np
import pytest
import tensorflow as tf

from gradsleuth import in_process
from gradsleuth.backends.tensorflow.engine import edges
from gradsleuth.diagnosis import diagnose
from gradsleuth.records import arrays
from tests.unit.steps import Builder


def unguarded(op, *guards, dtype=np.float32):
    """The op after a sigmoid and these guards, each an op with its other input."""
    build = Builder()
    weights = build.value(dtype([0.5, -0.5]))
    value = build.op("Sigmoid", weights)
    for guard, other in guards:
        value = build.op(guard, dtype(other), value)
    step = build.step(build.op(op, value), weights)
    step.sources[0].is_variable = True
    return [node.op for node in edges.unguarded(edges.flow_of(step))]


@pytest.mark.parametrize(
    ("op", "guards", "dtype", "holds"),
    [
        ("Log", [], np.float32, False),
        ("Log", [("AddV2", 1e-8)], np.float32, True),
        ("Log", [("AddV2", 1e-8)], np.float16, False),
        ("Log", [("Minimum", 1 - 1e-6), ("Sub", 1)], np.float32, True),
        ("Log", [("Minimum", 1 - 1e-8), ("Sub", 1)], np.float32, False),
        ("Log", [("Minimum", 1 - 1e-8), ("Sub", 1)], np.float64, True),
        ("Sqrt", [("Maximum", 0)], np.float32, False),
        ("Reciprocal", [("Sub", -1)], np.float32, True),
        ("Exp", [("Mul", 20)], np.float32, True),
        ("Exp", [("Mul", 20)], np.float16, False),
        ("Acos", [], np.float32, False),
        ("Acos", [("Mul", 0.999)], np.float32, True),
    ],
)
@np.errstate(all="ignore")  # As in a traced run.
def test_a_guard_is_judged_in_the_scripts_dtype(op, guards, dtype, holds):
    assert unguarded(op, *guards, dtype=dtype) == ([] if holds else [op])


def risks(loss_of, project=None):
    def train():
        w = tf.Variable([0.5, 0.6])
        for _ in range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(loss_of(w))
            w.assign_sub(1e-3 * tape.gradient(loss, w))
            if project:
                w.assign(project(w))

    diagnosis = diagnose.look_for("nan_risk", in_process.subject_of(train))
    assert all(entry.state != "not_checked" for entry in diagnosis.ledger)
    return diagnosis.findings


@pytest.mark.parametrize(
    ("op", "loss_of"),
    [
        ("Log", lambda w: -0.0 * tf.math.log(1 - tf.sigmoid(w)) - tf.math.log(tf.sigmoid(w))),
        ("Sqrt", lambda w: tf.sqrt(tf.reduce_sum((w - 2) ** 2))),
        ("Acos", tf.acos),
        ("Exp", lambda w: 0 * tf.exp(-w) + w),
        ("Cholesky", lambda w: tf.linalg.cholesky(tf.linalg.diag(w))),
    ],
)
def test_the_witness_fails_in_plain_tensorflow(op, loss_of):
    (note,) = risks(loss_of)
    assert (note.severity, note.op) == ("note", op) and note.facts["margin"] < note.facts["first_margin"]
    w = tf.Variable(arrays.decode(note.witness_values)[0])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(loss_of(w))
    assert not np.isfinite([loss, *tape.gradient(loss, w)]).all()


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda w: tf.math.log(w) + 0.01 / w,  # The loss has a wall before the edge.
        lambda w: tf.exp(w - tf.stop_gradient(tf.reduce_mean(w))) - w,  # What is stopped moves with the weights too.
    ],
)
def test_an_edge_that_the_descent_does_not_reach_is_no_risk(loss_of):
    assert risks(loss_of) == []


def test_a_projection_after_the_update_is_a_guard():
    assert risks(tf.sqrt) and not risks(tf.sqrt, project=lambda w: tf.maximum(w, 0.01))
