"""Records what happens to the weights between the steps of a trajectory."""

from __future__ import annotations

import math
import threading
import weakref
from collections import Counter
from typing import Any, Callable, Iterable, Iterator

import numpy as np

from ....records import Site, arrays
from ....records.arrays import Array
from ....records.base import BlobKey, CallId, CallKey
from ....records.trajectory import Fit, Inventory, Update, Weight
from ..compat import holders, tensors
from ..hooks import models
from ..hooks.events import GradientCall, LossScaled, RunEnding
from ..hooks.patching import Hooks
from ..hooks.training_events import Fitting, TrainableSet, VariableWritten
from ..step.model import tick
from .optimizer_steps import Optimizers, OptimizerStep
from .sites import Sites
from .trajectory_recorder import Recording, StepSkipped, TrajectoryRecorder
from .weights import Weights

_UPDATES_PER_STEP = 64  # More belong to a loop that takes no gradient.
_SEARCHES_FOR_HOLDERS = 3  # For each line. A model may be built by its first step, and each search walks all of it.
_STEPS_WITH_SAMPLES = 64  # Of each call. Later ones have samples too, for as long as these bytes last:
_SAMPLE_BYTES = 8_000_000
_NOTHING = np.zeros(0, np.float32)


class UpdateRecorder:
    """Every change of a differentiated weight becomes an `Update`.

    An optimizer step reports its own result. Any other change is noticed when the weight is next read: at a step,
    before the script writes it again, or at the end of the run. It is then credited to the line that wrote it last.
    """

    def __init__(
        self, hooks: Hooks, sites: Sites, trajectory: TrajectoryRecorder, weights: Weights, sample_all_steps: bool
    ) -> None:
        self.inventory = Inventory(weights.known)
        self.optimizers = Optimizers(hooks, sites, weights, self.inventory.optimizers)
        self.used_in_graph: Callable[[GradientCall], list[Weight]] = lambda call: []
        self.writers: dict[Weight, Site | None] = {}
        self.followed: dict[Weight, int] = {}  # The sources, each with its count of entries that are not finite.
        self._sites, self._trajectory, self._weights = sites, trajectory, weights
        self._calls: weakref.WeakKeyDictionary[GradientCall, tuple[list[Weight], bool]] = weakref.WeakKeyDictionary()
        self._searches: Counter[Site | None] = Counter()
        self._steps: Counter[CallId] = Counter()
        self._skipping: set[CallKey] = set()
        self._unobserved: set[Weight] = set()  # Their latest gradient was not observed.
        self._latest: list[Any] = []  # So that the last update can be read after the script has let go of them.
        self._bytes_left = math.inf if sample_all_steps else _SAMPLE_BYTES
        self._sampling, self._scaled = True, False
        self._updates_left = 0
        self._model: Any = None
        self._fit: Fit | None = None
        self._lock = threading.RLock()
        hooks.listen(LossScaled, self._loss_scaled)
        hooks.listen(Recording, self._describe_step)
        hooks.listen(StepSkipped, self._skipped)
        hooks.listen(OptimizerStep, self._optimizer_step)
        hooks.listen(VariableWritten, self._written)
        hooks.listen(RunEnding, self._ending)
        hooks.around(GradientCall, self._gradient_call)
        hooks.around(Fitting, self._fitting)
        hooks.around(TrainableSet, self._trainable_set)
        sites.follow_layers(hooks)
        models.install(hooks)

    # Steps

    def _loss_scaled(self, _: LossScaled) -> None:
        self._scaled = True

    def _gradient_call(self, call: GradientCall) -> Iterator[None]:
        if not self._trajectory.follows_updates:
            return
        with tensors.our_work():
            sources = set(self._weights.all_of(call.sources))
            used = self._weights.all_of(call.watched_variables) if call.tape else self.used_in_graph(call)
            others = [weight for weight in dict.fromkeys(used) if weight not in sources and weight.trainable]
            self._calls[call] = others, self._scaled
            self._weights.read(weight for weight in others if weight not in self.followed)
            line = self._sites.innermost()
            if others and self._searches[line] < _SEARCHES_FOR_HOLDERS:
                self._searches[line] += 1
                self._weights.explain_absence(others, sources)
        self._scaled = self._scaled and not call.spends_tape
        yield

    def _describe_step(self, event: Recording) -> None:
        seen, call, values = event.observation, event.request.call, event.values
        others, seen.scaled = self._calls.get(call, ([], False))
        seen.other_weights, seen.fit = _numbers(others), self._fit
        sources: dict[Weight, Array | None] = {}
        for source, summary, value in zip(call.sources, seen.gradients, values.sources):
            weight = self._weights.of(source)
            if weight:
                weight.name, summary.weight, sources[weight] = summary.name, weight.number, value
        self._record_writes(sources)
        self._latest = list(call.sources)
        self._skipping.discard(event.request.key)
        self._unobserved -= sources.keys()
        self._steps[seen.call] += 1
        self._updates_left = _UPDATES_PER_STEP
        self._sampling = self._steps[seen.call] <= _STEPS_WITH_SAMPLES or self._bytes_left > 0
        seen.samples = self._keep(part for pair in zip(values.sources, values.gradients) for part in pair)

    def _skipped(self, event: StepSkipped) -> None:
        if event.request.key not in self._skipping:
            self._skipping.add(event.request.key)
            self._unobserved.update(self._weights.all_of(event.request.call.sources))

    def _keep(self, whole: Iterable[Array | None]) -> BlobKey:
        if not self._sampling:
            return ""
        samples = [_NOTHING if array is None else self._weights.sample(array) for array in whole]
        self._bytes_left -= sum(sample.nbytes + 128 for sample in samples)
        return self._trajectory.keep(samples)

    # Changes

    def is_observed(self, weights: Iterable[Weight]) -> bool:
        """Whether an update of these weights now would follow an observed step."""
        return self._updates_left > 0 and self._unobserved.isdisjoint(weights)

    def look(self, weights: Iterable[Weight], in_session: bool = False, overridden: bool = False) -> None:
        """Reads these weights, and records the writes that have changed them."""
        followed = (weight for weight in weights if overridden or weight in self.followed)
        self._record_writes({weight: self._weights.value_of(weight, in_session) for weight in followed}, overridden)

    def _written(self, event: VariableWritten) -> None:
        """It comes before the write, so what it finds is the work of the previous one."""
        weight = self._weights.of(event.variable)
        if weight and (weight.trainable or weight in self.followed):
            if tensors.how_it_executes() == "eager" and self.is_observed([weight]):
                self.look([weight])
            self.writers[weight] = self._sites.innermost()

    def _record_writes(self, values: dict[Weight, Array | None], overridden: bool = False) -> None:
        with self._lock:
            moved, non_finite = self._see(values)
            by_line: dict[Site | None, list[Weight]] = {}
            for weight in values:
                if overridden or weight in moved or weight in non_finite:
                    by_line.setdefault(self.writers.get(weight), []).append(weight)
            for site, weights in by_line.items():
                update = Update(tick(), site, _numbers(weights), _numbers(w for w in weights if w in moved))
                update.non_finite = _numbers(weight for weight in weights if weight in non_finite)
                update.late, update.overridden = not self._unobserved.isdisjoint(weights), overridden
                update.samples = self._keep(part for weight in weights for part in (None, values[weight]))
                self._trajectory.journal.add(update)

    def _see(self, values: dict[Weight, Array | None]) -> tuple[set[Weight], set[Weight]]:
        """Those that have moved, and those with more bad entries than before. A mask may hold Inf from the start."""
        moved, non_finite = set(), set()
        for weight, value in values.items():
            if value is None:
                continue
            if self._weights.see(weight, value) and weight in self.followed:
                moved.add(weight)
            count = arrays.count_non_finite(value)
            if count > self.followed.get(weight, count):
                non_finite.add(weight)
            self.followed[weight] = count
        return moved, non_finite

    def _optimizer_step(self, step: OptimizerStep) -> None:
        with self._lock:
            if not self.is_observed(step.weights):
                self._weights.see(step.weights[0], step.after[0])
                return
            self._updates_left -= 1
            for weight in step.weights:
                self.followed.setdefault(weight, 0)
            moved, non_finite = self._see(dict(zip(step.weights, step.after)))
            update = step.update
            update.time = tick()
            update.moved = _numbers(weight for weight in step.weights if weight in moved)
            update.non_finite = _numbers(weight for weight in step.weights if weight in non_finite)
            update.given_norms = [None if given is None else _norm_or_nan(given) for given in step.given]
            update.samples = self._keep(part for pair in zip(step.given, step.after) for part in pair)
            self._trajectory.journal.add(update)

    def _ending(self, _: RunEnding) -> None:
        self.look(list(self.followed))
        self._weights.read(list(self._weights.last))
        self.optimizers.evaluate_schedules()

    # Keras's `fit`

    def _fitting(self, event: Fitting) -> Iterator[None]:
        outer = self._model, self._fit
        self._model = event.model
        self._describe_fit()
        yield
        self._model, self._fit = outer

    def _trainable_set(self, _: TrainableSet) -> Iterator[None]:
        yield
        if self._model is not None:
            self._describe_fit()

    def _describe_fit(self) -> None:
        model = self._model
        optimizer = next(self.optimizers.of(getattr(model, "optimizer", None)), None)
        with tensors.our_work():
            trainable = self._weights.all_of(holders.trainable(model) if model.built else ())
            frozen = self._weights.all_of(model.non_trainable_weights if model.built else ())
        frozen = [weight for weight in frozen if weight.frozen_at or weight.unfrozen_at]
        unfrozen = [weight for weight in trainable + frozen if weight.unfrozen_at]
        numbers = map(_numbers, (trainable, frozen, unfrozen))
        self._fit = Fit(self._sites.innermost(), optimizer.number if optimizer else None, *numbers)
        self._weights.read(weight for weight in unfrozen + frozen if weight not in self.followed)


def _numbers(weights: Iterable[Weight]) -> list[int]:
    return [weight.number for weight in weights]


def _norm_or_nan(array: Array) -> float:
    return math.nan if arrays.count_non_finite(array) else arrays.norm(array)
