"""Trains a program on its captured examples under the reference optimizer, away from the script."""

from __future__ import annotations

import copy
import time
from dataclasses import dataclass, field
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records.arrays import Array
from ....records.evidence import Curve
from ..step.model import Value
from . import labels
from .examples import Batch, Examples, is_constant, varies
from .program import Edit, Env, Program

_SCORED_AT = (5, 10, 20, 40, 70, 100, 150, 200, 250)
_FITTING_STEPS = 40

Slope = Callable[[Array], "tuple[float, Array]"]


class OutOfTime(Exception):
    pass


@dataclass
class Substitution:
    """What is replaced in the program. Anything else stays as the script has it."""

    label: str
    edits: dict[Value, Edit] = field(default_factory=dict)
    weights: dict[int, Array] = field(default_factory=dict)  # Other starting values, by the number of the source.
    added: dict[Value, Array] = field(default_factory=dict)  # New weights, which the edits read.
    examples: Examples | None = None
    loss: Callable[[Env], Any] | None = None


@dataclass
class Levels:
    """The loss on the held-out examples with the best constant prediction, and with the best prediction of each."""

    constant: float
    perfect: float
    rewards_a_constant: bool  # Telling the examples apart gains nothing.
    agreement: float | None  # Of the best predictions with the labels.

    @property
    def has_a_floor(self) -> bool:
        return self.perfect > -thresholds.EXPLODES

    def skill(self, loss: float) -> float:
        """1 for a perfect model, and 0 for one that ignores its inputs. Neither scale nor offset of the loss matter."""
        room = self.constant - self.perfect
        return (self.constant - loss) / room if room > 0 and np.isfinite(loss) and not self.rewards_a_constant else 0.0


@dataclass
class Outcome:
    curve: Curve
    skill: float  # The best that it reached.
    rate: float
    distance: float  # How far a typical weight had moved when it had learned.

    @property
    def learns(self) -> bool:
        return self.skill >= thresholds.LEARNS


class Retraining:
    """One substitution, staged as two graphs: the whole step with its gradient, and the tail alone.

    All weights lie in one flat vector, so that the optimizer is a few lines of NumPy and needs no graph of its own.
    """

    def __init__(
        self, program: Program, examples: Examples, start: list[Array], substitution: Substitution, deadline: float
    ) -> None:
        """`deadline` is in `time.process_time`, which a busy machine does not use up."""
        self._program, self._deadline = program, deadline
        self._examples = substitution.examples or examples
        self._held_out = self._examples.held_out()
        self._fed = list(self._held_out[0])
        self._substitute(substitution, start)
        self._tail = self._stage(self._tail_alone, sum(int(np.prod(shape)) for shape in self._prediction_shapes))
        self.levels = self._measure_levels()

    def with_another_model(self, substitution: Substitution) -> Retraining:
        """For a substitution that leaves the examples and the tail alone, so that their levels still hold."""
        other = copy.copy(self)
        other._substitute(substitution, self._start)
        return other

    def _substitute(self, substitution: Substitution, start: list[Array]) -> None:
        self._substitution = substitution
        own = [substitution.weights.get(number, array) for number, array in enumerate(start)]
        self._start = own + list(substitution.added.values())
        self._step = self._stage(self._whole_step, _flat(self._start).size)

    @property
    def _prediction_shapes(self) -> list[tuple[int, ...]]:
        return [value.shape or () for value in self._program.predictions]

    # The graphs

    def _stage(self, function: Callable[[Any, Env], list[Any]], size: int) -> Callable[[Array, Batch], list[Array]]:
        specs = [tf.TensorSpec([size], tf.float64), *(tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in self._fed)]
        graph = tf.function(lambda flat, *fed: function(flat, dict(zip(self._fed, fed))), autograph=False)
        concrete = graph.get_concrete_function(*specs)

        def call(flat: Array, batch: Batch) -> list[Array]:
            if time.process_time() > self._deadline:
                raise OutOfTime
            given = [tf.constant(flat), *(tf.constant(batch[leaf], leaf.dtype) for leaf in self._fed)]
            return [tensor.numpy() for tensor in concrete(*given)]

        return call

    def _weights_from(self, flat: Any) -> Env:
        program, parts = self._program, _unflatten(flat, [array.shape for array in self._start])
        by_source = dict(zip(program.sources, parts))
        env = {value: by_source[source] for value, source in program.weights.items()}
        env.update(zip(self._substitution.added, parts[len(program.sources) :]))
        return {value: tf.cast(tensor, value.dtype) for value, tensor in env.items()}

    def _whole_step(self, flat: Any, batch: Env) -> list[Any]:
        env = self._program.run({**batch, **self._weights_from(flat)}, self._substitution.edits)
        predictions = [tf.reshape(tf.cast(env[value], tf.float64), [-1]) for value in self._program.predictions]
        return [_gradient(self._loss(env), flat), tf.concat(predictions, 0)]

    def _tail_alone(self, flat: Any, batch: Env) -> list[Any]:
        program = self._program
        parts = zip(program.predictions, _unflatten(flat, self._prediction_shapes))
        given = {value: tf.cast(part, value.dtype) for value, part in parts}
        model = program.upstream(program.predictions)
        edits = {value: edit for value, edit in self._substitution.edits.items() if value not in model}
        env = program.run_tail({**batch, **given}, edits)
        loss = self._loss(env)
        return [loss, _gradient(loss, flat), env[program.comparison[1]]]

    def _loss(self, env: Env) -> Any:
        return (self._substitution.loss or self._program.loss)(env)

    # Measuring

    def _measure_levels(self) -> Levels:
        """The constant is fitted to the very examples that judge it, so that no model beats it by luck."""
        shapes = self._prediction_shapes
        # Each entry of the predictions has the number of the entry that it shares with all other examples.
        offsets = np.cumsum([0] + [int(np.prod(shape[1:])) for shape in shapes])
        shared = np.concatenate([np.tile(np.arange(*offsets[n : n + 2]), shape[0]) for n, shape in enumerate(shapes)])

        def of_a_constant(constant: Array, batches: list[Batch] = self._held_out) -> tuple[float, Array]:
            results = [self._tail(constant[shared], batch) for batch in batches]
            slope = np.bincount(shared, sum(result[1] for result in results))
            return float(np.mean([result[0] for result in results])), slope

        def of_each_example(flat: Array) -> tuple[float, Array]:
            loss, slope, _ = self._tail(flat, batch)
            return float(loss), slope

        constant, at_constant = _minimise(of_a_constant, int(offsets[-1]))
        # A constant is the right prediction for a batch whose labels are alike, as in a small one or with a rare class.
        all_labels = [self._tail(constant[shared], batch)[2] for batch in self._held_out]
        telling = [batch for batch, own in zip(self._held_out, all_labels) if not is_constant(own)]
        batch = (telling or self._held_out)[0]
        can_tell = bool(telling) or not varies(all_labels)
        best, at_best = _minimise(of_each_example, len(shared))
        parts = _split(best, shapes)
        mispaired, _, own_labels = self._tail(_flat([np.roll(part, 1, axis=0) for part in parts]), batch)
        room = of_each_example(constant[shared])[0] - at_best
        # Only one batch was fitted, and its own best constant is the fair rival of its best predictions.
        _, own_constant = _minimise(lambda point: of_a_constant(point, [batch]), int(offsets[-1]))
        # Sure predictions cost without limit when mispaired, as logits do. Unfitted ones give a scale that is bounded.
        cost = min(float(mispaired), of_each_example(_unfitted(len(shared)))[0]) - at_best
        least_gain = max(thresholds.NO_ROOM * cost, thresholds.NO_GAIN * abs(at_best))
        indifferent = can_tell and own_constant - at_best <= least_gain
        perfect = at_best if at_best < at_constant else at_constant - room
        return Levels(at_constant, perfect, indifferent, labels.agreement(parts, own_labels))

    def skill_at(self, weights: list[Array]) -> float:
        return self._skill(_flat(weights))

    def _skill(self, flat: Array) -> float:
        losses = [self._tail(self._step(flat, batch)[1], batch)[0] for batch in self._held_out]
        return self.levels.skill(float(np.mean(losses)))

    def values_at(self, weights: list[Array], wanted: list[Value], most: int) -> list[Array]:
        """What these values are for each of the distinct examples."""

        def read(flat: Any, batch: Env) -> list[Any]:
            env = self._program.run({**batch, **self._weights_from(flat)})
            return [env[value] for value in wanted]

        flat, (batches, count) = _flat(weights), self._examples.each_once(most)
        reader = self._stage(read, flat.size)
        rows = self._program.batch_size
        columns = zip(*(reader(flat, batch) for batch in batches))
        return [np.concatenate([_by_example(part, rows) for part in column])[:count] for column in columns]

    # Training

    def train(self, patience: int = thresholds.REFERENCE_STEPS) -> Outcome:
        """With Adam, at the first reference rate that learns. It gives up after `patience` steps without skill."""
        outcomes = []
        for rate in thresholds.REFERENCE_RATES:
            outcomes.append(self._train_at(rate, patience))
            if outcomes[-1].learns:
                break
        return max(outcomes, key=lambda outcome: outcome.skill)

    def _train_at(self, rate: float, patience: int) -> Outcome:
        start = flat = _flat(self._start)
        mean, square = np.zeros((2, flat.size))
        skills, distance = {0: self._skill(flat)}, 0.0
        for step, batch in zip(range(1, thresholds.REFERENCE_STEPS + 1), self._examples.training()):
            gradient = np.nan_to_num(self._step(flat, batch)[0], posinf=0.0, neginf=0.0)
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (np.square(gradient) - square)
            flat = flat - rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-12)
            if step in _SCORED_AT or step == thresholds.REFERENCE_STEPS:
                skills[step] = self._skill(flat)
                if not distance and skills[step] >= thresholds.LEARNS:
                    distance = float(np.sqrt(np.mean(np.square(flat - start))))
                is_hopeless = step >= patience and max(skills.values()) < thresholds.SOME_SKILL / 2
                if is_hopeless or skills[step] >= thresholds.HAS_LEARNED:
                    break
        curve = Curve(self._substitution.label, list(skills), [1 - skill for skill in skills.values()])
        return Outcome(curve, max(skills.values()), rate, distance)


def _by_example(array: Array, rows: int) -> Array:
    return array if array.shape[:1] == (rows,) else array.reshape(rows, -1)


def _flat(parts: list[Array]) -> Array:
    return np.concatenate([np.ravel(part).astype(np.float64) for part in parts])


def _split(flat: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes)]


def _unflatten(flat: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    parts = tf.split(flat, [int(np.prod(shape)) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes)]


def _gradient(loss: Any, flat: Any) -> Any:
    return tf.convert_to_tensor(tf.gradients(loss, flat, unconnected_gradients="zero")[0])


def _unfitted(size: int) -> Array:
    """Predictions at which no usual activation is flat."""
    return np.random.RandomState(0).uniform(0.1, 0.3, size)


def _minimise(slope: Slope, size: int) -> tuple[Array, float]:
    """Rprop, which goes by signs alone and so needs no rate."""
    point = _unfitted(size)
    steps, previous = np.full(size, 0.05), np.zeros(size)
    best, lowest = point, np.inf
    for _ in range(_FITTING_STEPS):
        loss, gradient = slope(point)
        if loss < lowest:
            best, lowest = point, float(loss)
        signs = np.sign(np.nan_to_num(gradient))
        steps *= np.where(signs * previous > 0, 1.5, np.where(signs * previous < 0, 0.4, 1.0))
        previous = np.where(signs * previous < 0, 0.0, signs)
        point = point - signs * steps
    return best, lowest
