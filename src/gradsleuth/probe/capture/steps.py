"""Makes a captured step of a gradient call, whether it ran eagerly or in a graph."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from ..compat import tensors
from ..step.model import Step, Value
from .backward import BackwardPasses
from .describe import describe
from .graph_import import GraphImport
from .observer import Observed
from .recorder import Recorder
from .request import Request


class Steps:
    def __init__(self, recorder: Recorder, backward: BackwardPasses) -> None:
        self.recorder = recorder
        self._backward = backward

    def of(self, event: Observed) -> Step:
        identity = event.observation.id
        if event.request.executed.startswith("eager"):
            step = self.of_eager_call(event.request, identity)
        else:
            imported = GraphImport(self.recorder, self._backward, event.request, event.fetched)
            step = tensors.on_own_thread(lambda: imported.step(identity, event.values.sources))
        step.escapes = self.recorder.escapes
        for source, gradient in zip(step.sources, event.values.gradients):
            source.observed = gradient
        return step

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
        if request.call.api != "gradient":
            self._backward.record_missing(step)
        return step
