"""Writes down each gradient and each update of a run, whether it is eager, in a function or in a session."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from ...records.arrays import Array
from ...records.history import Applied, Fit, History, Optimizer, Taken, Weight
from .capture.layer_notes import LayerNotes
from .capture.observer import Observed
from .capture.request import Fetches, Values, read
from .capture.sites import Sites
from .capture.weights import Weights, sample
from .compat import holders, tensors
from .hooks import models, updates
from .hooks.events import GradientCall, ListenerFailed, LossScaled, RunEnding
from .hooks.patching import Hooks
from .hooks.training_events import Fitting, OptimizerCompiled, OptimizerMade, TrainableSet, Update
from .step.model import tick
from .v1.session_updates import SessionUpdates

_STEPS_WITH_VALUES = 64  # Of each call. Later steps tell only what moves.
_UPDATES_PER_GRADIENT = 8  # Beyond these, a loop has left the observed steps.
_SEARCHES_FOR_HOLDERS = 3  # For each line. A model may be built by its first step, and each search walks all of it.


class Historian:
    """Make it before the gradients are observed, and call `follow_sessions` after."""

    def __init__(self, hooks: Hooks, sites: Sites) -> None:
        self.history = History()
        self.weights = Weights(hooks, sites, self.history.weights)
        self._hooks = hooks
        self._sites = sites
        self._optimizers: dict[int, tuple[Any, Optimizer]] = {}
        self._calls: weakref.WeakKeyDictionary[GradientCall, tuple[list[Weight], bool]] = weakref.WeakKeyDictionary()
        self._searches: Counter[Any] = Counter()
        self._steps: Counter[str] = Counter()
        self._scaled = False
        self._updates_left = 0
        self._model: Any = None
        self._fit: Fit | None = None
        self._sessions = SessionUpdates(hooks, self.weights, self.history)
        LayerNotes(hooks, sites, self.weights, self.history)
        hooks.listen(LossScaled, self._loss_scaled)
        hooks.listen(Observed, self._observed)
        hooks.listen(OptimizerMade, lambda event: self._optimizer(event.optimizer))
        hooks.listen(OptimizerCompiled, self._compiled)
        hooks.listen(RunEnding, lambda _: self.weights.read(w for w in self.history.weights if w.first is not None))
        hooks.around(GradientCall, self._gradient_call)
        hooks.around(Update, self._update)
        hooks.around(Fitting, self._fitting)
        hooks.around(TrainableSet, self._trainable_set)
        sites.follow_layers(hooks)
        updates.install(hooks)
        models.install(hooks)

    def follow_sessions(self) -> None:
        self._sessions.add_fetches()

    def _loss_scaled(self, _: LossScaled) -> None:
        self._scaled = True

    def _gradient_call(self, call: GradientCall) -> Iterator[None]:
        with tensors.our_work():
            sources = set(self.weights.all_of(call.sources))
            used = self.weights.all_of(call.watched_variables) if call.tape else self._sessions.read_by(call)
            others = [weight for weight in dict.fromkeys(used) if weight not in sources and weight.trainable]
            self._calls[call] = others, self._scaled
            self.weights.read(others)
            line = self._sites.innermost()
            if others and self._searches[line] < _SEARCHES_FOR_HOLDERS:
                self._searches[line] += 1
                self.weights.explain_absence(others, sources)
        self._scaled = self._scaled and not call.spends_tape
        yield

    def _observed(self, event: Observed) -> None:
        seen, call, values = event.observation, event.request.call, event.values
        if seen.built_only:
            return
        others, scaled = self._calls.get(call, ([], False))
        loss = sum(float(np.sum(np.real(t), dtype=np.float64)) for t in values.targets if t is not None)
        loss = math.nan if seen.target is None else loss
        taken = Taken(seen.call, seen.step, tick(), seen.site, loss, {}, {}, {}, others, scaled, self._fit)
        for source, summary, gradient, value in zip(call.sources, seen.gradients, values.gradients, values.sources):
            weight = self.weights.of(source)
            if weight is None:
                continue
            weight.name, taken.norms[weight] = summary.name, math.nan if summary.non_finite else summary.norm
            if value is not None:
                weight.has(sample(value))
            if value is not None and gradient is not None and self._keeps_values(seen.call):
                taken.values[weight] = sample(value)
                if gradient.shape == value.shape:
                    taken.gradients[weight] = sample(gradient)
        self._steps[seen.call] += 1
        self._updates_left = _UPDATES_PER_GRADIENT if self._keeps_values(seen.call) else 0
        self.history.taken.append(taken)

    def _keeps_values(self, call: str) -> bool:
        return self._steps[call] < _STEPS_WITH_VALUES

    def _optimizer(self, optimizer: Any) -> Optimizer:
        reference, known = self._optimizers.get(id(optimizer), (None, None))
        if reference is None or known is None or reference() is not optimizer:
            known = Optimizer(type(optimizer).__name__, self._sites.innermost())
            self._optimizers[id(optimizer)] = weakref.ref(optimizer), known
            self.history.optimizers.append(known)
        return known

    def _layers_of(self, optimizer: Any) -> Iterator[Optimizer]:
        """The optimizer, and those that it wraps."""
        while optimizer is not None and not isinstance(optimizer, str):
            yield self._optimizer(optimizer)
            own = vars(optimizer)
            optimizer = next((own[n] for n in ("inner_optimizer", "_optimizer", "optimizer", "_opt") if n in own), None)

    def _compiled(self, event: OptimizerCompiled) -> None:
        for optimizer in self._layers_of(event.optimizer):
            optimizer.compiled = True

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
        model, site = self._model, self._sites.innermost()
        optimizer = next(self._layers_of(getattr(model, "optimizer", None)), None)
        with tensors.our_work():
            trainable = self.weights.all_of(holders.trainable(model) if model.built else ())
            frozen = self.weights.all_of(model.non_trainable_weights if model.built else ())
        flagged = [weight for weight in frozen if weight.frozen_at or weight.thawed_at]
        self._fit = Fit(site, optimizer, trainable, flagged, [w for w in trainable + flagged if w.thawed_at])
        self.weights.read([weight for weight in trainable if weight.thawed_at] + self._fit.frozen)

    def _update(self, event: Update) -> Iterator[None]:
        executes = tensors.how_it_executes()
        with tensors.our_work():
            pairs = [(g, v) for g, v in zip(event.gradients, event.variables) if self.weights.of(v)]
            pairs.sort(key=lambda pair: -self.weights.all_of(pair[1:])[0].size)
            weights = self.weights.all_of(variable for _, variable in pairs)
            if not pairs:
                return
            # Both are read before the update changes them.
            start = None if executes == "session" else read(pairs[0][1])
            scale = None if event.loss_scale is None else tf.cast(read(event.loss_scale), tf.float32)
        yield
        if event.error:
            return
        with tensors.our_work():
            report = self._reporter(event, weights)
            if executes == "session":
                self._sessions.register(event.result, [g for g, _ in pairs], weights, report)
            elif executes == "xla":
                report(Values([], [], [None, None]))
                self.history.unseen.append(self._sites.innermost())
            else:
                pairs = pairs if self._updates_left or executes == "graph" else [(None, pairs[0][1])]
                fetches = Fetches([_as_tensor(g) for g, _ in pairs], [read(v) for _, v in pairs], [start, scale])
                self._fetch(fetches, report)

    def _fetch(self, fetches: Fetches, report: Callable[[Values], None]) -> None:
        def fetched(*parts: Any) -> bool:
            try:
                report(fetches.rebuild([tensors.to_numpy(part) for part in parts]))
            except Exception as error:
                self._hooks.publish(ListenerFailed(None, error))
            return True

        if tf.executing_eagerly():
            fetched(*fetches.tensors)
        else:
            tf.numpy_function(fetched, fetches.tensors, tf.bool)

    def _reporter(self, event: Update, weights: list[Weight]) -> Callable[[Values], None]:
        """It takes what was given, the weights after it, and the first weight before it with the loss scale."""
        optimizers, site, unscales = list(self._layers_of(event.optimizer)), self._sites.innermost(), event.unscales
        outermost = optimizers[0]
        if not outermost.updated:
            outermost.stateful = holders.has_state(getattr(event.optimizer, "inner_optimizer", event.optimizer))

        def report(values: Values) -> None:
            start, scale = values.targets
            if not outermost.updates:
                outermost.started_from = self._last_seen(weights[0]) if start is None else sample(start)
            outermost.updates += 1
            for optimizer in optimizers:
                optimizer.updated.update(weights)
            for weight in weights:
                weight.unread = True
            after = {weight: sample(value) for weight, value in zip(weights, values.sources) if value is not None}
            outermost.left_at = after.get(weights[0])
            for weight, value in after.items():
                weight.has(value)
            if self._updates_left:
                self._updates_left -= 1
                given = {w: sample(g) for w, g in zip(weights, values.gradients) if g is not None and g.size == w.size}
                self.history.applied.append(Applied(tick(), site, given, after, float(scale or 1.0), unscales))

        return report

    def _last_seen(self, weight: Weight) -> Array:
        return self.history.taken[-1].values.get(weight) if self.history.taken else None


def _as_tensor(gradient: Any) -> Any:
    """Optimizers also take variables and NumPy arrays."""
    return (
        gradient if gradient is None or isinstance(gradient, tf.IndexedSlices) else tf.convert_to_tensor(read(gradient))
    )
