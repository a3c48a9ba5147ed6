"""Finds the updates that a run of a v1 session executes, and the reads that they race with."""

from __future__ import annotations

import numbers
import threading
from typing import Any, Iterable, Iterator

import numpy as np
import tensorflow as tf

from ....records import Observation
from ....records.arrays import Array
from ....records.trajectory import Penalty, Race, Weight
from .. import traits
from ..capture.optimizer_steps import StepToFetch
from ..capture.request import Fetches, Values
from ..capture.sites import Sites
from ..capture.trajectory_recorder import Observed, Recording
from ..capture.updates import UpdateRecorder
from ..capture.weights import Weights
from ..compat import graphs, tensors
from ..hooks.events import GradientCall, SessionRun
from ..hooks.patching import Hooks


class _Run(threading.local):
    """The run of a session that this thread is making. Queue runners make others beside it."""

    def __init__(self) -> None:
        self.reached: set[Any] = set()
        self.updates: list[tuple[StepToFetch, Fetches]] = []
        self.steps: list[Observation] = []


class SessionUpdates:
    """Make it before the gradients are observed, and call `add_fetches` after."""

    def __init__(
        self, hooks: Hooks, sites: Sites, weights: Weights, updates: UpdateRecorder, penalties: dict[Any, Penalty]
    ) -> None:
        """`penalties` are by the op that computes them."""
        self._hooks, self._weights, self._updates, self._penalties = hooks, weights, updates, penalties
        self._sites = sites
        self._steps: list[tuple[set[Any], StepToFetch]] = []  # Each with the ops that make it.
        self._reached: dict[Any, set[Any]] = {}
        self._searched: set[int] = set()
        self._run = _Run()
        updates.used_in_graph = self._used_by
        hooks.listen(StepToFetch, self._register)
        hooks.listen(Observed, self._observed)
        hooks.around(SessionRun, self._report)

    def add_fetches(self) -> None:
        """After the gradients' own listener, which does not expect any."""
        self._hooks.around(SessionRun, self._fetch)

    def _register(self, step: StepToFetch) -> None:
        if tensors.how_it_executes() == "session":
            parts = (part for part in tf.nest.flatten(step.result) if part is not None)
            self._steps.append(({getattr(part, "op", part) for part in parts}, step))

    def _observed(self, event: Observed) -> None:
        seen = event.observation
        if seen.executed == "session" and not seen.built_only and Recording not in self._hooks.muted:
            self._run.steps.append(event.observation)

    def _used_by(self, call: GradientCall) -> list[Weight]:
        """The weights behind the targets of `tf.gradients`."""
        if tensors.how_it_executes() != "session":
            return []
        behind = graphs.ops_behind(call.targets)
        for term in tensors.current_graph().get_collection(tf.compat.v1.GraphKeys.REGULARIZATION_LOSSES):
            if term.op not in self._penalties:
                weights = self._weights_among(graphs.ops_behind([term]))
                site = weights[0].site if weights else None
                self._penalties[term.op] = Penalty("the regulariser", site, [weight.number for weight in weights])
                self._updates.inventory.penalties.append(self._penalties[term.op])
        for op, penalty in self._penalties.items():
            penalty.reached |= op in behind or _has_a_twin(op, behind)
        return self._weights_among(behind)

    def _weights_among(self, ops: set[Any]) -> list[Weight]:
        return [weight for weight in self._weights.known if self._op_of(weight) in ops]

    def _op_of(self, weight: Weight) -> Any:
        variable = self._weights.variable(weight)
        return None if variable is None or tensors.is_eager(getattr(variable, "_handle", None)) else variable.op

    def _fetch(self, event: SessionRun) -> Iterator[None]:
        if Recording in self._hooks.muted:
            return
        try:
            elements = graphs.graph_elements(event.graph, event.fetches)
            fed = {tensor.name for tensor in graphs.graph_elements(event.graph, list(event.feeds))}
        except (TypeError, ValueError, KeyError):
            return  # TensorFlow will say what is wrong.
        key = (id(event.graph), tuple(element.name for element in elements), frozenset(fed))
        if key not in self._reached:
            self._reached[key] = graphs.ops_behind(elements, fed)
        reached = self._run.reached = self._reached[key]

        def free(item: Any) -> Any:
            """The item, if this run computes it anyway."""
            if isinstance(item, tf.Variable):  # A sum of gradients, or a rate.
                return graphs.graph_elements(event.graph, item)[0]
            tensor = getattr(item, "values", item)
            known = isinstance(tensor, tf.Tensor) and (tensor.name in fed or tensor.op in reached)
            return item if known and tensors.can_fetch(tensor) else None

        for ops, step in self._steps:
            if not reached.isdisjoint(ops):
                fetches = Fetches(list(map(free, step.given)), [], [free(step.readings[2])])
                self._run.updates.append((step, fetches))
                event.extra = event.extra + fetches.tensors
        yield

    def _report(self, event: SessionRun) -> Iterator[None]:
        """An update comes after its gradient, even where one run computes both."""
        run = self._run
        run.updates, run.steps = [], []
        yield
        if event.error:
            return
        fetched = [np.asarray(value) for value in event.extra_values]
        for step, fetches in reversed(run.updates):
            start = len(fetched) - len(fetches.tensors)
            during = fetches.rebuild(fetched[start:])
            del fetched[start:]
            rate = np.float64(step.readings[2]) if isinstance(step.readings[2], numbers.Real) else during.targets[0]
            after = self._values(event, [*map(self._weights.variable, step.weights), *step.readings[3:]])
            count = len(step.weights)
            step.report(Values(during.gradients, after[:count], [None, None, rate, *after[count:]]))
        known = self._weights.known
        for seen in run.steps:
            sources = [known[gradient.weight] for gradient in seen.gradients if gradient.weight is not None]
            if not run.updates:  # The script may assign to them itself.
                self._credit_assignments(run.reached, sources)
                self._updates.look(sources, in_session=True)
            numbered = seen.other_weights + (seen.fit.unfrozen if seen.fit else [])
            others = [known[number] for number in numbered if known[number] not in self._updates.followed]
            for weight, value in zip(others, self._values(event, list(map(self._weights.variable, others)))):
                self._weights.see(weight, value)
            if id(run.reached) not in self._searched:
                self._searched.add(id(run.reached))
                self._updates.inventory.races += self._races(run.reached, sources)

    def _credit_assignments(self, reached: set[Any], weights: list[Weight]) -> None:
        """No hook sees an assignment to a reference variable, but its op knows the line that built it."""
        for weight in weights:
            op = None if weight in self._updates.writers else self._op_of(weight)
            for writer in _writers(op, reached) if op else ():
                sites = (self._sites.at(frame[0], frame[1]) for frame in reversed(list(writer.traceback)))
                self._updates.writers[weight] = next(filter(None, sites), None)

    @staticmethod
    def _values(event: SessionRun, variables: list[Any]) -> list[Array | None]:
        present = [variable for variable in variables if variable is not None]
        try:
            values = iter(event.fetch_now(present) if present else ())
        except tf.errors.FailedPreconditionError:  # One lies on a branch that never ran, and has no value.
            return [None] * len(variables)
        return [None if variable is None else np.asarray(next(values)) for variable in variables]

    def _races(self, reached: set[Any], weights: Iterable[Weight]) -> list[Race]:
        """A reference variable is read in place. So a reader must be done before its update starts, or wait for it."""
        for weight in weights:
            op = self._op_of(weight)
            if op is None or op.type not in traits.REFERENCE_VARIABLES:
                continue
            for writer in _writers(op, reached):
                before = graphs.ops_behind([writer])
                for reader in (reader for reader in graphs.readers_in_place(op) if reader in reached):
                    ordered = reader in before or writer in graphs.ops_behind([reader])
                    if not ordered and "gradients" in reader.name:
                        return [Race(weight.number, reader.type, writer.type)]
        return []


def _writers(variable: Any, reached: set[Any]) -> list[Any]:
    users = (user for user in variable.outputs[0].consumers() if user in reached)
    return [user for user in users if user.type in traits.ASSIGNMENTS or user.type in traits.UPDATES]


def _has_a_twin(penalty: Any, ops: set[Any]) -> bool:
    """`get_variable` builds its regulariser anew at each use, always in the same name scope."""
    variable, scope, _ = penalty.name.partition("/Regularizer/")
    return bool(scope) and any(op.name.startswith(variable + scope) for op in ops)
