"""Tells whether the op at which a graph failed belongs to a backward pass."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, Iterator

import tensorflow as tf

from .. import traits
from ..compat import graphs, tensors
from ..hooks.events import CompiledCall, SessionRun
from ..hooks.patching import Hooks
from .request import Request
from .step_windows import Turn
from .trajectory_recorder import TrajectoryRecorder

_NAMED_NODE = re.compile(r"\[\[(?:\{\{)?(?:node )?([^\s\]}]+)")


class GraphFailures:
    def __init__(self, hooks: Hooks, trajectory: TrajectoryRecorder, in_session: dict[str, Turn | None]) -> None:
        self._in_session = in_session
        self._trajectory = trajectory
        self._passes: list[tuple[Request, Any, int, int]] = []  # Each with its graph, and which of its ops it made.
        hooks.around(CompiledCall, self._run)
        hooks.around(SessionRun, self._run)

    def register(self, request: Request, ops_before: int) -> None:
        if request.executed != "eager":
            self._passes.append((request, tensors.current_graph(), ops_before, graphs.count_ops()))

    def _run(self, event: CompiledCall | SessionRun) -> Iterator[None]:
        yield
        # An iterator's end, a missing feed or a variable without a value is no fault of the backward pass.
        if not isinstance(event.error, tf.errors.OpError) or isinstance(event.error, tf.errors.FailedPreconditionError):
            return
        for name in _NAMED_NODE.findall(event.error.message):
            for request, graph, start, end in reversed(self._passes):
                # An inlined function puts its call's name before its ops, and a loop its own.
                made = graphs.ops_between(graph, start, end)
                op = next((op for op in reversed(made) if f"/{op.name}/" in f"/{name}/"), None)
                if op is None and isinstance(event.error, tf.errors.UnimplementedError):
                    op = _call_that_hands_over_lists(made, name)
                if op is not None:
                    counted = isinstance(event, SessionRun) and request.key in self._in_session
                    turn = self._in_session[request.key] if counted else self._trajectory.next_step(request)
                    with tensors.our_work():
                        self._trajectory.raised(dataclasses.replace(request, failed_op=op), event.error, turn)
                    return


def _call_that_hands_over_lists(backward: list[Any], name: str) -> Any:
    """A loop in a called function keeps its values in lists only for the backward pass, and XLA cannot return them."""
    makers = (given.op for op in backward for given in op.inputs if given.dtype == tf.variant)
    return next((op for op in makers if op.type in traits.CALLS and f"/{name}".endswith(f"/{op.name}")), None)
