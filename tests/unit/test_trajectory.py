"""What a run records of a training, and that a trajectory with a planted fault never passes."""

import dataclasses
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from gradsleuth import in_process
from gradsleuth.analysis import learning
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.diagnosis import diagnose
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Ending, arrays, from_tagged, to_tagged
from gradsleuth.records.experiments import Answer
from gradsleuth.results.rows import Row

STEPS = 16
RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(STEPS, 16, 12)).astype("float32")
Y = np.tanh(X @ RANDOM.normal(size=(12, 6)).astype("float32"))
START = [0.3 * RANDOM.normal(size=shape).astype("float32") for shape in ((12, 16), (16, 6))]
OPTIMIZERS = {
    "sgd": lambda: keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.2, 1, 0.99)),
    "adam": lambda: keras.optimizers.Adam(0.02),
}


@functools.cache
def recorded(name):
    def train():
        weights, optimizer = [tf.Variable(value) for value in START], OPTIMIZERS[name]()
        optimizer.iterations.assign(100)
        for x, y in zip(X, Y, strict=True):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(tf.tanh(x @ weights[0]) @ weights[1] - y))
            optimizer.apply(tape.gradient(loss, weights), weights)

    return in_process.subject_of(train)


def test_a_step_holds_its_batch_loss_gradient_rate_update_and_weights():
    subject = recorded("sgd")
    trajectory = Trajectory(subject.rows[0].run, subject.values)
    assert [update.record.iteration for update in trajectory.updates] == list(range(101, 101 + STEPS))
    for index, (step, update) in enumerate(zip(trajectory.steps, trajectory.updates, strict=True)):
        inputs, labels = subject.values(step.seen.batch)
        assert np.array_equal(inputs, X[index].ravel()) and np.array_equal(labels, Y[index].ravel())
        first, second = (step.values[weight].reshape(weight.shape) for weight in step.values)
        assert step.loss == pytest.approx(np.mean((np.tanh(X[index] @ first) @ second - Y[index]) ** 2), rel=1e-5)
        assert update.record.rate == pytest.approx(0.2 * 0.99 ** (100 + index), rel=1e-4)
        for weight, gradient in step.gradients.items():
            assert np.array_equal(update.given[weight], gradient)
            np.testing.assert_allclose(
                update.after[weight], step.values[weight] - update.record.rate * gradient, atol=1e-6
            )


class Planted:
    """A copy of a recorded run to tamper with. No experiment can be done on it."""

    def __init__(self, subject):
        self._subject, self.blobs = subject, {}
        run = subject.rows[0].run
        steps, updates, inventory = from_tagged(to_tagged([run.observations, run.updates, run.inventory]))
        self.run = dataclasses.replace(run, observations=steps, updates=updates, inventory=inventory)

    def samples(self, record):
        """They alternate: value and gradient for a step, given and value afterwards for an update."""
        if record.samples not in self.blobs:
            own = [array.copy() for array in self._subject.values(record.samples)]
            record.samples = f"planted {len(self.blobs)}"
            self.blobs[record.samples] = own
        return self.blobs[record.samples]

    def shift(self, weight, since, change):
        """Moves the weight by `change` from this update on."""
        for update in self.run.updates[since:]:
            self.samples(update)[2 * weight + 1] += change
        for seen in self.run.observations[since + 1 :]:
            self.samples(seen)[2 * weight] += change

    def move_of(self, weight, step):
        return (
            self.samples(self.run.updates[step])[2 * weight + 1] - self.samples(self.run.observations[step])[2 * weight]
        )

    def passes(self):
        def values(key):
            return self.blobs.get(key) or self._subject.values(key)

        row = Row(self._subject.rows[0].planned, self.run)
        subject = Subject(
            self._subject.script, [row], self._subject.limits, values, lambda order: Answer("", Ending("skipped"))
        )
        parts = [diagnose.look_for(name, subject) for name in ("non_finite", "misapplied_gradient")]
        gaps = [entry.reason for part in parts for entry in part.ledger if entry.state == "not_checked"]
        assert not any("own code failed" in gap for gap in gaps)
        return not gaps and not any(finding.severity == "fault" for part in parts for finding in part.findings)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_healthy_trajectory_passes(name):
    assert Planted(recorded(name)).passes()


@given(
    st.sampled_from(sorted(OPTIMIZERS)),
    st.integers(0, STEPS - 1),
    st.sampled_from(["loss", "gradient", "weight", "state"]),
)
def test_a_nan_never_passes(name, step, where):
    planted = Planted(recorded(name))
    seen, update = planted.run.observations[step], planted.run.updates[step]
    seen.bad_loss, seen.gradients[0].non_finite = where == "loss", int(where == "gradient")
    update.non_finite, update.bad_state = (
        update.weights[:1] if where == "weight" else [],
        "v" if where == "state" else "",
    )
    assert not planted.passes()


@settings(max_examples=30)
@given(st.sampled_from(sorted(OPTIMIZERS)), st.integers(0, STEPS - 4), st.integers(0, 1))
def test_a_frozen_weight_never_passes(name, step, weight):
    """It takes four steps to tell a frozen weight from a pause."""
    planted = Planted(recorded(name))
    for later in range(step, STEPS):
        planted.shift(weight, later, -planted.move_of(weight, later))
        planted.run.updates[later].moved.remove(planted.run.updates[later].weights[weight])
    planted.run.inventory.weights[planted.run.updates[0].weights[weight]].moved = step > 0
    assert not planted.passes()


@settings(max_examples=40)
@given(st.sampled_from(sorted(OPTIMIZERS)), st.integers(0, STEPS - 1), st.booleans(), st.integers(0, 99))
def test_a_garbage_update_never_passes(name, step, from_then_on, seed):
    planted, random = Planted(recorded(name)), np.random.RandomState(seed)
    for later in range(step, STEPS if from_then_on else step + 1):
        for weight in (0, 1):
            move = planted.move_of(weight, later)
            garbage = random.normal(size=move.shape) * arrays.norm(move) / np.sqrt(move.size)
            planted.shift(weight, later, (garbage - move).astype("float32"))
    assert not planted.passes()


@pytest.mark.parametrize(
    ("losses", "trend"),
    [
        (np.exp(-np.arange(50) / 20), "falls"),
        (1 - 0.0002 * np.arange(50), "falls"),
        (np.r_[9.0, np.ones(49)] + 0.01 * RANDOM.normal(size=50), "falls"),
        (2.3 + 0.02 * RANDOM.normal(size=50), "flat"),
        (np.ones(3), "flat"),
        (1 + RANDOM.normal(size=12), "unclear"),
        (np.r_[10.0 ** np.arange(30), np.inf, np.nan], "rises"),
        (np.full(9, np.nan), "unclear"),
    ],
)
def test_the_trend_of_a_loss(losses, trend):
    assert learning.trend_of(list(losses)) == trend
