"""Gets gradients out of v1 sessions, as extra fetches of the script's own runs."""

from __future__ import annotations

import dataclasses
import threading
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from ....records import Gap, key_of
from ....records.arrays import Array
from .. import traits
from ..capture.request import Fetches, Request
from ..capture.step_windows import Turn
from ..capture.trajectory_recorder import TrajectoryRecorder
from ..compat import graphs, tensors
from ..hooks.events import SessionRun
from ..hooks.patching import Hooks
from .resets import ResetWatcher

_UNFETCHABLE = (
    "could not observe a gradient inside a loop, cond or function of a v1 graph, which a session cannot fetch"
)


@dataclass
class _Wanted:
    request: Request
    fetches: Fetches
    extra: list[Any]


@dataclass
class _Plan:
    """What one combination of fetches and feeds will execute."""

    ops: set[Any]
    wanted: list[_Wanted]
    before: list[Any]  # Variables, which the run itself may update before they could be fetched.
    during: list[Any]


class SessionGradients:
    def __init__(
        self, hooks: Hooks, trajectory: TrajectoryRecorder, resets: ResetWatcher, confirm_placement: bool
    ) -> None:
        self._trajectory = trajectory
        self._resets = resets
        self._confirm_placement = confirm_placement
        self._requests: list[Request] = []
        self._plans: dict[Any, _Plan] = {}
        self.running: dict[str, Turn | None] = {}  # The steps of the current run, by gradient call.
        hooks.around(SessionRun, self._run)

    def register(self, request: Request) -> None:
        self._trajectory.built(request)
        self._requests.append(request)
        if tensors.current_graph().building_function:
            self._trajectory.journal.add(Gap(_UNFETCHABLE, request.site))

    def _run(self, event: SessionRun) -> Iterator[None]:
        try:
            elements = graphs.graph_elements(event.graph, event.fetches)
            fed = graphs.graph_elements(event.graph, list(event.feeds))
        except (TypeError, ValueError, KeyError):
            return  # TensorFlow will say what is wrong.
        key = (id(event.graph), tuple(e.name for e in elements), tuple(t.name for t in fed), event.graph.version)
        if key not in self._plans:
            self._plans[key] = self._plan(elements, {tensor.name for tensor in fed})
        plan = self._plans[key]
        self._resets.running(event.graph, key, plan.ops, bool(plan.wanted))
        steps = [self._trajectory.next_step(wanted.request) for wanted in plan.wanted]
        if threading.current_thread() is threading.main_thread() or steps:  # Queue runners have runs of their own.
            self.running.clear()
            self.running.update(zip((key_of(wanted.request.key) for wanted in plan.wanted), steps))
        if not any(steps):
            return
        only_watched = all(step.only_watched for step in steps if step) and not self._trajectory.needs_sources()
        early = [] if only_watched else plan.before  # They would cost a run of the session.
        try:
            before = event.fetch_now(early) if early else []
        except tf.errors.FailedPreconditionError:
            return  # A variable has no value, and the script's own run is about to say so.
        event.extra, event.partitions = plan.during, [] if self._confirm_placement else None
        yield
        if event.error:
            return
        values = zip(early + plan.during, before + event.extra_values)
        fetched = {tensors.key_of(tensor): np.asarray(value) for tensor, value in values}
        for wanted, step in zip(plan.wanted, steps):
            if step:
                with self._trajectory.guarded(wanted.request):
                    self._record(wanted, step, fetched, graphs.device_of_gradient_ops(event.partitions or []))

    def _record(self, wanted: _Wanted, step: Turn, fetched: dict[Any, Array], device: str) -> None:
        values = wanted.fetches.rebuild([fetched.get(tensors.key_of(tensor)) for tensor in wanted.fetches.tensors])
        extra = {key: fetched[key] for key in map(tensors.key_of, wanted.extra) if key in fetched}
        self._trajectory.record(wanted.request, step, values, device, extra)

    def _plan(self, elements: list[Any], fed: set[str]) -> _Plan:
        reached = graphs.ops_behind(elements, fed)
        wanted = [w for w in (self._wanted(request, reached, fed) for request in self._requests) if w]
        needed = list({t.name: t for w in wanted for t in w.fetches.tensors + w.extra}.values())
        before = [tensor for tensor in needed if _is_variable_value(tensor) and tensor.name not in fed]
        early = {tensor.name for tensor in before}
        return _Plan(reached, wanted, before, [tensor for tensor in needed if tensor.name not in early])

    def _wanted(self, request: Request, reached: set[Any], fed: set[str]) -> _Wanted | None:
        """The part of a request that this run computes anyway."""

        def free(item: Any) -> Any:
            """The item, if fetching it needs no further feed and has no effect of its own."""
            variable = tensors.tf_variable(item)
            tensor = item if variable is None else graphs.graph_elements(variable.graph, variable)[0]
            more = graphs.ops_behind([tensor], fed, reached)
            harmless = all(
                op.type in traits.VARIABLE_ACCESS or not (tensors.is_stateful(op) or op.type == "Placeholder")
                for op in more
            )
            return tensor if harmless and tensors.can_fetch(tensor) else None

        call = request.call
        parts = [g.values if isinstance(g, tf.IndexedSlices) else g for g in call.gradients]
        computed = [
            i for i, part in enumerate(parts) if part is not None and not tensors.is_eager(part) and part.op in reached
        ]
        if not computed:
            return None
        if not all(tensors.can_fetch(parts[i]) for i in computed):
            self._trajectory.journal.add(Gap(_UNFETCHABLE, request.site))
            return None
        kept = [i for i, part in enumerate(parts) if part is None or i in computed]
        if len(kept) < len(parts):
            call = dataclasses.replace(
                call, sources=[call.sources[i] for i in kept], gradients=[call.gradients[i] for i in kept]
            )
            key = f"{request.key}.{kept[0]}.{len(kept)}"
            request = dataclasses.replace(request, call=call, key=key, names=[request.names[i] for i in kept])
        fetches = Fetches(call.gradients, [free(source) for source in call.sources], [free(t) for t in call.targets])
        extra = [free(tensor) for tensor in self._trajectory.also_wanted(request)]
        return _Wanted(request, fetches, [tensor for tensor in extra if tensor is not None])


def _is_variable_value(tensor: Any) -> bool:
    op = tensor.op
    if op.type == "Identity" and not op.control_inputs:
        return _is_variable_value(op.inputs[0])
    return op.type in traits.VARIABLE_VALUES and not op.control_inputs
