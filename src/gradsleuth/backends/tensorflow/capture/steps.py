"""Makes a captured step of a gradient call, whether it ran eagerly or in a graph."""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from .. import traits
from ..compat import tensors
from ..hooks.patching import Hooks
from ..step.model import Node, Step, Value, ancestors
from . import unrolling
from .backward import BackwardPasses
from .describe import describe
from .graph_import import GraphImport
from .op_recorder import OpRecorder
from .request import Request
from .tapes import Tapes
from .trajectory_recorder import Observed


class Steps:
    def __init__(self, hooks: Hooks, tapes: Tapes, recorder: OpRecorder, backward: BackwardPasses) -> None:
        self._hooks = hooks
        self._tapes = tapes
        self.recorder = recorder
        self._backward = backward

    def of(self, event: Observed, with_writes: bool = True) -> Step:
        """Without the writes to variables, and all behind them, a large graph is read far more quickly."""
        identity = event.observation.id
        if event.request.executed.startswith("eager"):
            step = self.of_eager_call(event.request, identity)
        else:
            imported = GraphImport(self.recorder, self._backward, event.request, event.fetched)
            step = tensors.on_own_thread(lambda: imported.step(identity, event.values.sources, with_writes))
        step.escapes = self.recorder.escapes
        step.failed = self._failed_op(event.request)
        for source, gradient in zip(step.sources, event.values.gradients):
            source.observed = gradient
        return step

    def unrolled(self, event: Observed) -> Step | None:
        """A graph's step with its loops, conds and calls spelled out, if that gives the gradient that the run gave."""
        if event.request.executed.startswith("eager") or "jacobian" in event.request.call.api:
            return None
        try:
            request = unrolling.take_again(self._hooks, self._tapes, self.recorder, event)
        except Exception:
            traceback.print_exc()
            return None  # The step as it is then says which op cannot be replayed.
        step = self.of_eager_call(request, event.observation.id)
        self._spent = request.call.tape  # Its values are kept for as long as it lives.
        again = [None if g is None else tensors.to_numpy(tf.convert_to_tensor(g)) for g in request.call.gradients]
        # Draws inside a loop could not be fetched, so they are other ones now.
        drew = any(node.op in traits.DRAWS for node in ancestors(step.targets))
        for source, own in zip(step.sources, again):
            source.observed = own
        return step if drew or all(map(_is_close, again, event.values.gradients)) else None

    def _failed_op(self, request: Request) -> Node | None:
        if request.failed_op is not None:
            stamp = self.recorder.stamps.get(request.failed_op)
            return stamp and (stamp.forward or (stamp if stamp.op in traits.CALLS else None))
        failure = self._backward.failure
        return failure[1] if failure and request.call.error else None

    def of_eager_call(self, request: Request, identity: str = "") -> Step:
        def kept(item: Any) -> Value:
            value = self.recorder.value_of(item)
            self.recorder.hold([value], [item], (request.tape,) if request.tape else ())
            return value

        def gradient_value(gradient: Any) -> Value | None:
            return None if gradient is None else kept(getattr(gradient, "values", gradient))

        def upstream_value(upstream: Any) -> Value | None:
            return None if upstream is None else kept(tf.convert_to_tensor(upstream))

        step = describe(request, identity, kept, gradient_value, upstream_value)
        step.tangents = [tensors.to_numpy(tf.convert_to_tensor(tangent)) for tangent in request.call.tangents]
        if "jacobian" in request.call.api and not request.call.error:
            self._backward.record_missing(step)
        return step


def _is_close(again: Array | None, observed: Array | None) -> bool:
    if again is None or observed is None:
        return not any(np.any(gradient) for gradient in (again, observed) if gradient is not None)
    if arrays.count_non_finite(again) or arrays.count_non_finite(observed):
        return bool(arrays.count_non_finite(again) and arrays.count_non_finite(observed))
    gap = arrays.norm(np.asarray(arrays.computable(again) - arrays.computable(observed)))
    return gap <= thresholds.SAME_STEP * arrays.norm(observed) + thresholds.DEAD_CANDIDATE
