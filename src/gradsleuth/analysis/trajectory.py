"""A stored trajectory, with its samples loaded and its numbers resolved to the weights that they stand for."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gradsleuth.records.arrays import Array
from gradsleuth.records.base import BlobKey, CallId, StepId
from gradsleuth.records.trajectory import Inventory, Observation, Optimizer, Update, Weight, WeightNumber

Lookup = Callable[[BlobKey], list[Array] | None]


class Recorded(Protocol):
    """A run, or the answer of an experiment."""

    observations: list[Observation]
    updates: list[Update]
    inventory: Inventory | None


@dataclass(eq=False)
class StepSample:
    """One step. The mappings are of its sources that are variables, and lack a sample that was not kept."""

    seen: Observation
    norms: dict[Weight, float] = field(default_factory=dict)  # Of the whole gradient. NaN where it is not finite.
    gradients: dict[Weight, Array] = field(default_factory=dict)
    values: dict[Weight, Array] = field(default_factory=dict)
    others: list[Weight] = field(default_factory=list)  # Trainable and used, but no source.

    @property
    def id(self) -> StepId:
        return self.seen.id

    @property
    def loss(self) -> float:
        return math.nan if self.seen.loss is None else self.seen.loss

    @property
    def norm(self) -> float:
        return math.hypot(*self.norms.values())


@dataclass(eq=False)
class UpdateSample:
    """One change of the weights. Only an optimizer is `given` anything."""

    record: Update
    optimizer: Optimizer | None
    weights: list[Weight]
    moved: set[Weight]
    given_norms: dict[Weight, float] = field(default_factory=dict)
    given: dict[Weight, Array] = field(default_factory=dict)
    after: dict[Weight, Array] = field(default_factory=dict)


class Trajectory:
    """What the analyses of training and the comparison of programs read.

    `steps` and `updates` are each in the order of the run, and their records' times interleave them. Arrays are
    samples, taken at the same entries from a weight, its gradient and its update.
    """

    def __init__(self, run: Recorded, values: Lookup, cut_short: bool = False) -> None:
        """`cut_short` says that the script would have trained on."""
        self.cut_short = cut_short
        self.inventory = run.inventory or Inventory()
        self.weights, self.optimizers = self.inventory.weights, self.inventory.optimizers
        self.is_whole = run.inventory is not None  # False too if a blob of samples is missing.
        self._values = values
        observed = [seen for seen in run.observations if not seen.built_only] if run.inventory else []
        self.steps = [self._step(seen) for seen in observed]
        self.updates = [self._update(update) for update in run.updates] if run.inventory else []

    def named(self, numbers: Iterable[WeightNumber]) -> list[Weight]:
        return [self.weights[number] for number in numbers]

    def pairs_in(self, key: BlobKey) -> list[tuple[Array, Array]]:
        samples = self._values(key) if key else []
        self.is_whole &= samples is not None
        return list(zip(samples[::2], samples[1::2], strict=True)) if samples else []

    def _step(self, seen: Observation) -> StepSample:
        step = StepSample(seen, others=self.named(seen.other_weights))
        for gradient, pair in itertools.zip_longest(seen.gradients, self.pairs_in(seen.samples)):
            if gradient.weight is None:
                continue
            weight = self.weights[gradient.weight]
            step.norms[weight] = math.nan if gradient.non_finite else gradient.norm
            if pair and pair[0].size:
                step.values[weight] = pair[0]
                if gradient.digest and gradient.shape == weight.shape and pair[0].shape == pair[1].shape:
                    step.gradients[weight] = pair[1]
        return step

    def _update(self, record: Update) -> UpdateSample:
        optimizer = None if record.optimizer is None else self.optimizers[record.optimizer]
        update = UpdateSample(record, optimizer, self.named(record.weights), set(self.named(record.moved)))
        norms = zip(update.weights, record.given_norms, strict=False)
        update.given_norms = {weight: norm for weight, norm in norms if norm is not None}
        for weight, (given, after) in zip(update.weights, self.pairs_in(record.samples), strict=False):
            if after.size:
                update.after[weight] = after
            if given.size and given.shape == after.shape:
                update.given[weight] = given
        return update

    @functools.cached_property
    def by_call(self) -> dict[CallId, list[StepSample]]:
        calls: dict[CallId, list[StepSample]] = {}
        for step in self.steps:
            calls.setdefault(step.seen.call, []).append(step)
        return calls

    @functools.cached_property
    def optimizer_steps(self) -> list[UpdateSample]:
        return [update for update in self.updates if update.optimizer]

    @functools.cached_property
    def optimized(self) -> set[Weight]:
        return {weight for optimizer in self.optimizers for weight in self.named(optimizer.updated)}

    @functools.cached_property
    def trained(self) -> set[Weight]:
        """The weights that have a gradient, and move or are given to an optimizer."""
        return {weight for step in self.steps for weight in step.norms if weight.moved or weight in self.optimized}

    def step_before(self, update: UpdateSample) -> StepSample | None:
        """The last one that took a gradient for any of its weights."""
        earlier = (step for step in reversed(self.steps) if step.seen.time < update.record.time)
        return next((step for step in earlier if not step.norms.keys().isdisjoint(update.weights)), None)


def same(first: Array, second: Array) -> bool:
    return bool(first.tobytes() == second.tobytes())


def cosine(first: Array, second: Array) -> float:
    """NaN where either has no direction."""
    if first.shape != second.shape:
        return math.nan
    first, second = first.astype(np.float64), second.astype(np.float64)
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.sum(first * second)) / lengths if lengths else math.nan


def names_of(weights: list[Weight], shown: int = 3) -> str:
    more = len(weights) - shown
    return ", ".join(weight.name for weight in weights[:shown]) + (f" and {more} more" if more > 0 else "")
