"""Finds the updates that a run of a v1 session executes, and the reads that they race with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from ....records.arrays import Array
from ....records.history import History, Penalty, Race, Weight
from .. import traits
from ..capture.request import Fetches, Values
from ..capture.weights import Weights, sample
from ..compat import graphs, tensors
from ..hooks.events import GradientCall, SessionRun
from ..hooks.patching import Hooks

Report = Callable[[Values], None]


@dataclass
class _Update:
    ops: list[Any]
    gradients: list[Any]
    weights: list[Weight]
    report: Report


class SessionUpdates:
    def __init__(self, hooks: Hooks, weights: Weights, history: History) -> None:
        self._hooks = hooks
        self._weights = weights
        self._history = history
        self._updates: list[_Update] = []
        self._reached: dict[Any, set[Any]] = {}
        self._running: list[tuple[_Update, Fetches]] = []
        self._penalties: dict[Any, Penalty] = {}
        self._searched: set[Any] = set()
        self._key: Any = None
        hooks.around(SessionRun, self._report_last)

    def add_fetches(self) -> None:
        """After the gradients' own listener, which does not expect any."""
        self._hooks.around(SessionRun, self._fetch)

    def register(self, result: Any, gradients: list[Any], weights: list[Weight], report: Report) -> None:
        ops = [getattr(part, "op", part) for part in tf.nest.flatten(result) if part is not None]
        self._updates.append(_Update(ops, gradients, weights, report))

    def read_by(self, call: GradientCall) -> list[Weight]:
        """The weights behind the targets of `tf.gradients`."""
        if tensors.how_it_executes() != "session":
            return []
        behind = _behind(call.targets)
        for term in tensors.current_graph().get_collection(tf.compat.v1.GraphKeys.REGULARIZATION_LOSSES):
            if term.op not in self._penalties:
                weights = self._weights_among(_behind([term]))
                site = weights[0].site if weights else None
                self._penalties[term.op] = Penalty("the regulariser", site, weights)
                self._history.penalties.append(self._penalties[term.op])
            self._penalties[term.op].reached |= term.op in behind
        return self._weights_among(behind)

    def _weights_among(self, ops: set[Any]) -> list[Weight]:
        return [weight for weight in self._weights.known if self._op_of(weight) in ops]

    def _op_of(self, weight: Weight) -> Any:
        variable = self._weights.variable(weight)
        return None if variable is None or tensors.is_eager(getattr(variable, "_handle", None)) else variable.op

    def _fetch(self, event: SessionRun) -> Iterator[None]:
        try:
            elements = graphs.graph_elements(event.graph, event.fetches)
            fed = {tensor.name for tensor in graphs.graph_elements(event.graph, list(event.feeds))}
        except (TypeError, ValueError, KeyError):
            return  # TensorFlow will say what is wrong.
        key = self._key = (id(event.graph), tuple(element.name for element in elements), frozenset(fed))
        if key not in self._reached:
            self._reached[key] = _behind(elements, fed)
        reached = self._reached[key]

        def free(gradient: Any) -> Any:
            if isinstance(gradient, tf.Variable):  # A sum of gradients.
                return graphs.graph_elements(event.graph, gradient)[0]
            tensor = getattr(gradient, "values", gradient)
            known = isinstance(tensor, tf.Tensor) and (tensor.name in fed or tensor.op in reached)
            return gradient if known and tensors.can_fetch(tensor) else None

        running = [update for update in self._updates if reached.intersection(update.ops)]
        self._running = [(update, Fetches(list(map(free, update.gradients)), [], [])) for update in running]
        event.extra = event.extra + [tensor for _, fetches in self._running for tensor in fetches.tensors]
        yield

    def _report_last(self, event: SessionRun) -> Iterator[None]:
        """An update comes after its gradient, even where one run computes both."""
        count, self._running = len(self._history.taken), []
        yield
        if event.error:
            return
        fetched = [np.asarray(value) for value in event.extra_values]
        for update, fetches in reversed(self._running):
            start = len(fetched) - len(fetches.tensors)
            given = fetches.rebuild(fetched[start:]).gradients
            update.report(Values(given, self._values(event, update.weights), [None, None]))
            del fetched[start:]
        for taken in self._history.taken[count:]:
            watched = taken.others + [w for w in (taken.fit.trainable if taken.fit else ()) if w.thawed_at]
            for weight, value in zip(watched, self._values(event, watched)):
                if value is not None:
                    weight.has(sample(value))
            if self._key not in self._searched:
                self._searched.add(self._key)
                self._history.races += self._races(taken.call, self._reached[self._key], taken.norms)

    def _values(self, event: SessionRun, weights: list[Weight]) -> list[Array]:
        variables = [self._weights.variable(weight) for weight in weights]
        try:
            return event.fetch_now(variables) if variables else []
        except tf.errors.FailedPreconditionError:  # One lies on a branch that never ran, and has no value.
            return [None] * len(weights)

    def _races(self, call: str, reached: set[Any], weights: Iterable[Weight]) -> list[Race]:
        """A reference variable is read in place. So a reader must be done before its update starts, or wait for it."""
        for weight in weights:
            op = self._op_of(weight)
            if op is None or op.type not in traits.REFERENCE_VARIABLES:
                continue
            users = [user for user in op.outputs[0].consumers() if user in reached]
            writers = [user for user in users if user.type in traits.ASSIGNMENTS or user.type in traits.UPDATES]
            views = [user.outputs[0] for user in users if user.type in traits.COPIES]
            for writer in writers:
                before = _behind([writer])
                for reader in (user for view in views for user in view.consumers() if user in reached):
                    ordered = reader in before or reader.type in traits.SHAPE_ONLY or writer in _behind([reader])
                    if not ordered and "gradients" in reader.name:
                        return [Race(call, weight, reader.type, writer.type)]
        return []


def _behind(elements: Iterable[Any], fed: Any = ()) -> set[Any]:
    pending, found = [getattr(e, "op", e) for e in elements if e.name not in fed], set()
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.name not in fed] + list(op.control_inputs)
    return found
