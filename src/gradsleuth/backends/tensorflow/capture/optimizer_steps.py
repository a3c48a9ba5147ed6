"""Knows the script's optimizers, and fetches what each of their steps is given and what it leaves."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from ....records import arrays
from ....records.arrays import Array
from ....records.trajectory import Optimizer, Update, Weight
from ..compat import optimizers, tensors
from ..hooks.patching import Hooks
from ..hooks.training_events import Applying, OptimizerCompiled, OptimizerMade, VariableRead
from .request import Fetches, Values, read
from .sites import Sites
from .weights import Weights

_STEPS_AHEAD = [*range(8), *(round(1.3**power) for power in range(8, 64))]  # Up to about ten million.


@dataclass
class OptimizerStep:
    """An optimizer has made a step. Its largest weight comes first."""

    update: Update  # With all that needs no earlier value.
    weights: list[Weight]
    given: list[Array | None]
    after: list[Array | None]


@dataclass
class StepToFetch:
    """An optimizer step was run eagerly, or put into a graph. A listener fetches its values each time it runs.

    `report` takes as gradients what was `given`, as sources the weights afterwards, and as targets the `readings`.
    """

    result: Any  # In a session, the ops that make the step.
    weights: list[Weight]
    given: list[Any]
    variables: list[Any]
    readings: list[Any]
    report: Callable[[Values], None]

    def fetches(self) -> Fetches:
        given = [g if g is None or isinstance(g, tf.IndexedSlices) else _as_tensor(g) for g in self.given]
        readings = [None if reading is None else _as_tensor(reading) for reading in self.readings]
        return Fetches(given, [read(variable) for variable in self.variables], readings)


def _as_tensor(item: Any) -> Any:
    """Optimizers also take variables, NumPy arrays and numbers."""
    return tf.convert_to_tensor(read(item))


class Optimizers:
    def __init__(self, hooks: Hooks, sites: Sites, weights: Weights, known: list[Optimizer]) -> None:
        self._hooks, self._sites, self._weights, self._known = hooks, sites, weights, known
        self._by_id: dict[int, tuple[Any, Optimizer]] = {}
        self._schedules: dict[Optimizer, tuple[Any, int]] = {}  # Each with the step count that it has reached.
        self._scales: dict[int, Optimizer] = {}  # By the id of the variable that holds its loss scale.
        hooks.listen(OptimizerMade, lambda event: self._record_of(event.optimizer))
        hooks.listen(OptimizerCompiled, self._compiled)
        hooks.listen(VariableRead, self._read)
        hooks.around(Applying, self._applying)

    def of(self, optimizer: Any) -> Iterator[Optimizer]:
        """The optimizer, and those that it wraps."""
        return map(self._record_of, optimizers.with_wrapped(optimizer))

    def _record_of(self, optimizer: Any) -> Optimizer:
        reference, known = self._by_id.get(id(optimizer), (None, None))
        if reference is None or known is None or reference() is not optimizer:
            known = Optimizer(len(self._known), type(optimizer).__name__, self._sites.innermost())
            self._by_id[id(optimizer)] = weakref.ref(optimizer), known
            self._known.append(known)
        return known

    def _compiled(self, event: OptimizerCompiled) -> None:
        for optimizer in self.of(event.optimizer):
            optimizer.compiled = True

    def _read(self, event: VariableRead) -> None:
        if id(event.variable) in self._scales:
            self._scales[id(event.variable)].scale_read = True

    def _applying(self, event: Applying) -> Iterator[None]:
        executes = tensors.how_it_executes()
        with tensors.our_work():
            triples = [(self._weights.of(v), g, v) for g, v in zip(event.gradients, event.variables)]
            triples = sorted((t for t in triples if t[0]), key=lambda triple: -triple[0].size if triple[0] else 0)
            if not triples:
                return
            weights, given, variables = map(list, zip(*triples))
            # A session is asked for values later. One more op in its graph would change the seeds of all after it.
            start, scale = (None, None) if executes == "session" else (read(variables[0]), read(event.loss_scale))
        yield
        if event.error:
            return
        with tensors.our_work():
            state = [v for v in optimizers.state(event.optimizer) if tensors.is_float(tf.as_dtype(v.dtype).base_dtype)]
            report = self._reporter(event, weights, [getattr(variable, "path", variable.name) for variable in state])
            if executes == "xla":  # What leaves XLA is copied, and a sum shows a NaN as well.
                state = [tf.reduce_sum(tf.cast(_as_tensor(variable), tf.float32)) for variable in state]
            counter, rate = optimizers.counter(event.optimizer), optimizers.rate(event.optimizer)
            if counter is not None and executes != "session" and optimizers.schedule(event.optimizer) is not None:
                rate = _rate_at(optimizers.schedule(event.optimizer), _as_tensor(counter) - 1)
            readings = [start, scale, rate, event.global_step if counter is None else counter, *state]
            self._hooks.publish(StepToFetch(event.result, weights, given, variables, readings, report))

    def _reporter(self, event: Applying, weights: list[Weight], state_names: list[str]) -> Callable[[Values], None]:
        records, schedule = list(self.of(event.optimizer)), optimizers.schedule(event.optimizer)
        outermost = records[0]
        if not outermost.updated:
            outermost.stateful = optimizers.remembers(event.optimizer)
        if tensors.tf_variable(event.loss_scale) is not None:
            self._scales[id(tensors.tf_variable(event.loss_scale))] = outermost
        numbers = [weight.number for weight in weights]
        blank = Update(0, self._sites.innermost(), numbers, [], optimizer=outermost.number, unscales=event.unscales)

        def digest(value: Array | None) -> str:
            return "" if value is None else arrays.digest(self._weights.sample(value))

        def report(values: Values) -> None:
            start, scale, rate, iteration, *state = values.targets
            if not outermost.updates:
                last = self._weights.last.get(weights[0])
                outermost.started_from = digest(start) or ("" if last is None else arrays.digest(last))
            outermost.updates += 1
            outermost.left_at = digest(values.sources[0])
            for record in records:
                record.updated = sorted({*record.updated, *numbers})
            for weight in weights:
                weight.unread = True
            update = dataclasses.replace(blank, loss_scale=float(1.0 if scale is None else scale))
            update.rate = None if rate is None or np.size(rate) != 1 else float(np.real(rate).item())
            update.iteration = None if iteration is None else int(iteration)
            bad = (
                name for name, value in zip(state_names, state) if value is not None and arrays.count_non_finite(value)
            )
            update.bad_state = next(bad, "")
            if schedule is not None and update.iteration is not None:
                self._schedules[outermost] = schedule, update.iteration
            self._hooks.publish(OptimizerStep(update, weights, values.gradients, values.sources))

        return report

    def evaluate_schedules(self) -> None:
        """Looks ahead, so that a warm-up can be told from a rate that has ended at zero."""
        for optimizer, (schedule, iteration) in self._schedules.items():
            with tensors.our_work(), tensors.eagerly():
                rates = (_rate_at(schedule, tf.constant(iteration + ahead, tf.int64)) for ahead in _STEPS_AHEAD)
                first = next((rate for rate in rates if rate is None or np.any(tensors.to_numpy(rate))), 0.0)
                optimizer.rate_ahead = None if first is None else float(np.max(tensors.to_numpy(first)))


def _rate_at(schedule: Any, iteration: Any) -> Any:
    """None if the user's schedule refuses to be called so."""
    with contextlib.suppress(Exception):
        return _as_tensor(schedule(iteration))
    return None
