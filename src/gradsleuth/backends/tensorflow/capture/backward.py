"""Ties backward ops to the forward op that they belong to, and records what custom gradients do."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import tensorflow as tf

from .. import traits
from ..compat import tensors
from ..hooks.events import BackwardOp, CustomForward, CustomRecorded, Lasting
from ..hooks.patching import Hooks
from ..step import model
from ..step.model import Backward, Custom, Node, Step, Value, tick
from .op_recorder import OpRecorder, Region
from .sites import Sites


@dataclass
class _CustomBackward(Lasting):
    node: Node
    cotangents: list[Any]


class BackwardPasses:
    def __init__(self, hooks: Hooks, recorder: OpRecorder, sites: Sites) -> None:
        self.in_graphs: dict[Any, tuple[list[Any], list[Any], int]] = {}  # By op: cotangents, results, start.
        self.failure: tuple[Exception, Node] | None = None  # The last error, and the innermost op that it came from.
        self._hooks = hooks
        self._recorder = recorder
        self._thread = recorder.thread
        self._sites = sites
        hooks.around(BackwardOp, self._backward_op)
        hooks.around(CustomForward, self._custom_forward)
        hooks.listen(CustomRecorded, self._custom_recorded)
        hooks.around(_CustomBackward, self._custom_backward)

    def _backward_op(self, event: BackwardOp) -> Iterator[None]:
        if isinstance(event.forward, tuple) or event.forward is None:
            yield from self._follow(self._recorder.by_attrs.get(id(event.forward), (None, None))[1], event)
            return
        start = tick()
        with self._differentiating(self._recorder.stamps.get(event.forward)):
            yield
        self._notice_failure(event, self._recorder.stamps.get(event.forward))
        if not event.error:
            self.in_graphs[event.forward] = (event.cotangents, _as_list(event.result), start)

    def _custom_backward(self, event: _CustomBackward) -> Iterator[None]:
        outer, self._thread.forced = self._thread.forced, next(iter(self._recorder.holders()), None)
        if tf.executing_eagerly():
            event.cotangents = [_dense(cotangent) for cotangent in event.cotangents]
        yield from self._follow(event.node, event)
        self._thread.forced = outer

    def _follow(self, node: Node | None, event: BackwardOp | _CustomBackward) -> Iterator[None]:
        start = tick()
        with self._differentiating(node):
            yield
            self._notice_failure(event, node)
            if node and not event.error and tf.executing_eagerly():
                flat = _as_list(event.result)
                if node.custom:
                    flat = [None] * len(node.outputs) + [_dense(result) for result in flat]
                node.backward = Backward(self._kept(event.cotangents), self._kept(flat), start)

    def _notice_failure(self, event: Lasting, node: Node | None) -> None:
        if event.error and node and not (self.failure and self.failure[0] is event.error):
            self.failure = event.error, node

    def _kept(self, gradients: list[Any]) -> list[Value | None]:
        parts = [getattr(gradient, "values", gradient) for gradient in gradients]
        values = [self._recorder.value_of(part) if tensors.is_eager(part) else None for part in parts]
        self._recorder.hold([v for v in values if v], [p for p, v in zip(parts, values) if v], self._recorder.holders())
        return values

    @contextlib.contextmanager
    def _differentiating(self, node: Node | None) -> Iterator[None]:
        outer, self._thread.forward = self._thread.forward, node or self._thread.forward
        try:
            yield
        finally:
            self._thread.forward = outer

    def _custom_forward(self, event: CustomForward) -> Iterator[None]:
        code = getattr(event.function, "__code__", None)
        site = self._sites.of_code(code) if code else None
        custom = Custom(tick(), site, getattr(event.function, "__name__", "custom_gradient"))
        custom.recomputes = "recompute_grad" in getattr(event.function, "__qualname__", "")
        custom.module = getattr(event.function, "__module__", None) or ""
        custom.parameters = _parameters(event.function, event.args)
        built = self._thread.interpreted and self._thread.interpreted.custom
        if built:
            custom = dataclasses.replace(built, start=custom.start)
        self._thread.regions += (Region(custom, event.function, event.args, event.kwargs),)
        yield
        self._thread.regions = self._thread.regions[:-1]

    def _custom_recorded(self, event: CustomRecorded) -> None:
        if not self._thread.regions or not event.outputs:
            return
        region, backward, during = self._thread.regions[-1], event.backward, self._hooks.during
        if not tensors.is_eager(event.outputs[0]):
            op = event.outputs[0].op
            if op in self._recorder.stamps:
                self._recorder.stamps[op].custom = region.custom
                event.backward = lambda *given: during(BackwardOp(op, list(given)), lambda: backward(*given))
            return
        if not self._recorder.active():
            return
        node = self._recorder.add(traits.CUSTOM, {}, event.outputs + event.inputs, event.outputs)
        node.in_custom = len(self._thread.regions) > 1
        node.custom = region.custom
        inside = model.ancestors(node.inputs, since=region.custom.start)
        if region.escaped or any(part.op in traits.RUN_PYTHON for part in inside):
            region.custom.call_forward = _forward_caller(region)
            region.custom.runs_python = True

        def recorded_backward(*given: Any) -> Any:
            running = _CustomBackward(node, list(given))
            return during(running, lambda: backward(*running.cotangents))

        event.backward = region.custom.call_backward = recorded_backward
        region.custom.plain_backward = backward

    def record_missing(self, step: Step) -> None:
        """A Jacobian runs its backward pass in a graph, so ask custom gradients again, eagerly."""
        for node in model.ancestors(step.targets):
            if node.custom and node.custom.call_backward and not node.backward and step.recorded(node):
                self._thread.forced = step.tape
                try:
                    with tensors.as_the_script():
                        node.custom.call_backward(*[tf.ones_like(value.tensor) for value in node.outputs])
                finally:
                    self._thread.forced = None


def _parameters(function: Any, args: Any) -> list[str]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[int(hasattr(function, "__self__")) : code.co_argcount] if code else ()
    return [
        names[position] if position < len(names) else f"argument {position + 1}"
        for position, argument in enumerate(args)
        for _ in tf.nest.flatten(argument)
    ]


def _forward_caller(region: Region) -> Callable[[list[Any]], list[Any]]:
    def call(flat_args: list[Any]) -> list[Any]:
        count = len(tf.nest.flatten(region.args))
        result, _ = region.function(*tf.nest.pack_sequence_as(region.args, flat_args[:count]), **region.kwargs)
        return [tf.convert_to_tensor(part) for part in tf.nest.flatten(result)]

    return call


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (list, tuple)) else [results]


def _dense(gradient: Any) -> Any:
    return gradient if gradient is None or isinstance(gradient, tf.Tensor) else tf.convert_to_tensor(gradient)
