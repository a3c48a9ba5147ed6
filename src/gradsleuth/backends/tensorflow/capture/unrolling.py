"""Takes a graph's gradient again eagerly, from the values that its run gave, to see inside its loops and calls."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from .. import traits
from ..compat import tensor_lists, tensors
from ..hooks import functions, gradient_calls
from ..hooks.patching import Hooks
from .graph_import import graph_of
from .op_recorder import OpRecorder
from .request import Request
from .tapes import Tapes
from .trajectory_recorder import Observed


def take_again(hooks: Hooks, tapes: Tapes, recorder: OpRecorder, event: Observed) -> Request:
    """The request as an eager one, with its ops in the recorder."""
    call, graph = event.request.call, graph_of(event.request)
    sources = [tf.constant(value) for value in event.values.sources]
    variables = [tensors.tf_variable(source) for source in call.sources]
    handles = [source if v is None else tensors.handle_of(v) for source, v in zip(call.sources, variables)]
    inner = [tensors.captured_as(graph, handle) for handle in handles]
    given = {**_fixed_values(graph, inner, event.fetched), **dict(zip(map(tensors.key_of, inner), sources))}
    interpreter = functions.interpreter(hooks, given, writes=False)

    def value_of(item: Any) -> Any:
        return interpreter.value(item) if isinstance(item, tf.Tensor) and not tensors.is_eager(item) else item

    with tensors.as_the_script(), gradient_calls.unpublished(call):
        upstreams = call.upstreams and [value_of(upstream) for upstream in call.upstreams]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            targets = [value_of(target) for target in call.targets]
        recorder.thread.differentiating = tapes.of(tape)
        gradients = tape.gradient(targets, sources, upstreams)
    eager = dataclasses.replace(
        call,
        targets=targets,
        sources=sources,
        upstreams=upstreams,
        tape=tape,
        gradients=gradients,
        watched_variables=[],
    )
    return dataclasses.replace(event.request, call=eager, tape=tapes.of(tape), executed="eager")


def _fixed_values(graph: Any, sources: list[Any], fetched: dict[Any, np.ndarray]) -> dict[Any, Any]:
    """All that need not be computed again, which keeps the run's data and its draws."""
    arrays = (op for op in graph.get_operations() if op.type in tensor_lists.OPS)
    pending = [
        *(source for source in sources if not tensors.is_eager(source)),
        *(t for op in arrays for t in op.outputs),
    ]
    moving = set()
    while pending:
        tensor = pending.pop()
        if tensors.key_of(tensor) not in moving and not (tensor.dtype.is_integer or tensor.dtype.is_bool):
            moving.add(tensors.key_of(tensor))
            pending += [t for op in tensor.consumers() if op.type not in traits.SHAPE_ONLY for t in op.outputs]
    fixed = {key: tf.constant(value) for key, value in fetched.items() if key not in moving}
    for op in graph.get_operations():
        read = fixed.get(tensors.key_of(op.outputs[0])) if op.type == traits.READ else None
        if read is not None:
            fixed.setdefault(tensors.key_of(op.inputs[0]), read)
    captures = zip(getattr(graph, "internal_captures", ()), getattr(graph, "external_captures", ()))
    return {**{tensors.key_of(inner): outer for inner, outer in captures if tensors.is_eager(outer)}, **fixed}
