"""Makes a trace of a graph, with whatever values a run fetched from it."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from ....records import arrays
from ....records.arrays import Array
from .. import traits
from ..compat import op_calls, tensors
from ..step.model import Backward, Custom, Node, Step, Value, tick
from .backward import BackwardPasses
from .describe import describe
from .op_recorder import OpRecorder
from .request import Request


def graph_of(request: Request) -> Any:
    return next(target.graph for target in request.call.targets if not tensors.is_eager(target))


def _ops_behind(request: Request) -> dict[Any, None]:
    roots = [getattr(g, "values", g) for g in request.call.gradients if g is not None] + request.call.targets
    pending = [root.op for root in roots if isinstance(root, tf.Tensor) and not tensors.is_eager(root)]
    found: dict[Any, None] = {}
    while pending:
        op = pending.pop()
        if op not in found:
            found[op] = None
            pending += [tensor.op for tensor in op.inputs]
    return found


def tensors_behind(request: Request) -> list[Any]:
    """Every tensor that the gradients and the target are computed from."""
    found = _ops_behind(request)
    # A loop reads a variable for itself, where no fetch reaches. Any read from outside serves.
    handles = [op.outputs[0] for op in found if op.type == "VarHandleOp"]
    found.update(dict.fromkeys(op for handle in handles for op in handle.consumers()[:8] if op.type == traits.READ))
    unsure = _on_a_branch(graph_of(request))
    sure = [op for op in found if op not in unsure]
    return [tensor for op in sure for tensor in op.outputs if tensors.can_fetch(tensor) and _has_value(tensor)]


def _on_a_branch(graph: Any) -> set[Any]:
    """What lies between a v1 cond's switch and its merge, and so may not run."""
    unsure: set[Any] = set()
    for op in graph.get_operations():
        before = [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        if op.type in traits.V1_SWITCHES or (op.type not in traits.V1_JOINS and unsure.intersection(before)):
            unsure.add(op)
    return unsure


def _has_value(tensor: Any) -> bool:
    """Kernels may leave their scratch outputs unset."""
    return bool(tensor.value_index == 0 or tensor.consumers())


class GraphImport:
    def __init__(
        self, recorder: OpRecorder, backward: BackwardPasses, request: Request, fetched: dict[Any, Array]
    ) -> None:
        self._recorder = recorder
        self._backward = backward
        self._request = request
        self._fetched = dict(fetched)
        self._graph = graph_of(request)
        self._values: dict[Any, Value] = {}
        self._nodes: dict[Any, Node] = {}
        self._by_stamp: dict[Node, Node] = {}
        self._writes: dict[Value, list[Node]] = {}

    def step(self, identity: str, source_values: list[Array | None], with_writes: bool) -> Step:
        self._tables = {
            tensors.key_of(self._inner(tensors.handle_of(tensors.tf_variable(source)))): value
            for source, value in zip(self._request.call.sources, source_values)
            if tensors.tf_variable(source) is not None
        }
        wanted = (
            self._recorder.stamps.keys() if with_writes else self._recorder.stamps.keys() & _ops_behind(self._request)
        )
        ops = [op for op in self._graph.get_operations() if op in wanted]
        for op in ops:
            self._add(op)
        for op in ops:
            self._link(op)

        def optional(item: Any) -> Value | None:
            return None if item is None else self._value(getattr(item, "values", item))

        def upstream(item: Any) -> Value | None:
            return optional(item) if isinstance(item, tf.Tensor) or item is None else self._constant(item, 0)

        return describe(self._request, identity, self._value, optional, upstream)

    def _inner(self, tensor: Any) -> Any:
        return tensors.captured_as(self._graph, tensor)

    def _value(self, outer: Any) -> Value:
        tensor = self._inner(outer)
        if tensors.is_eager(tensor):
            return self._recorder.value_of(tensor)
        key = tensors.key_of(tensor)
        if key not in self._values:
            stamp = self._recorder.stamps.get(tensor.op)
            value = self._values[key] = Value(
                key, tensor.dtype.base_dtype, tensors.shape_of(tensor), stamp.time if stamp else 0
            )
            if stamp:
                value.site, value.tapes = stamp.site, stamp.tapes
            array = self._fetched.get(key)
            if array is None and tensor.op.type == "Const" and tensors.is_numeric(value.dtype) and self._fetched:
                array = tf.make_ndarray(tensor.op.get_attr("value"))
            if array is not None:
                _fill(value, array)
            if tensor.op.type in traits.REFERENCE_VARIABLES:
                value.digest = "variable"  # Its reads show its value, and know which writes they follow.
            value.known_at = tick()
        return self._values[key]

    @staticmethod
    def _constant(array: Array, time: int) -> Value:
        tensor = tf.constant(array)
        return _fill(Value(object(), tensor.dtype, None, time), tensors.to_numpy(tensor))

    def _add(self, op: Any) -> None:
        if op.type in traits.GRAPH_INPUTS:
            return
        stamp = self._recorder.stamps[op]
        node = dataclasses.replace(stamp, attrs=op_calls.attrs_of(op), outputs=[], after=[])
        node.inputs = [self._value(tensor) for tensor in op.inputs]
        node.outputs = [self._value(tensor) for tensor in op.outputs]
        node.forward = self._by_stamp.get(stamp.forward, stamp.forward) if stamp.forward else None
        for value in node.outputs:
            value.node = node
        if op.type == "Identity" and op.inputs[0].op.type in traits.REFERENCE_VARIABLES:
            node.op = traits.READ
        elif op.type in traits.LOOKUPS_IN_VARIABLES:
            self._gather_from_read(node)
        elif op_calls.overrides_gradient(op) and not node.custom:
            node.custom = Custom(node.time, node.site, f"the gradient override of {op.type}")
        if node.custom and op.type == "IdentityN":
            node.in_custom = False
        if op.type in traits.WRITES:
            self._writes.setdefault(node.inputs[0], []).append(node)
        self._nodes[op] = self._by_stamp[stamp] = node

    def _gather_from_read(self, node: Node) -> None:
        handle, indices = node.inputs
        read = dataclasses.replace(node, op=traits.READ, inputs=[handle], time=node.time - 1, after=[])
        table = Value(object(), node.outputs[0].dtype, None, read.time, read)
        if self._tables.get(handle.key) is not None:
            _fill(table, self._tables[handle.key])
        read.outputs = [table]
        node.op, node.attrs, more = op_calls.as_plain_gather(node.op, node.attrs)
        node.inputs = [table, indices, *(self._constant(value, read.time) for value in more)]

    def _link(self, op: Any) -> None:
        node = self._nodes.get(op)
        if node is None:
            return
        if node.op == traits.READ:
            # In a session the script decides when a write runs, so any plain assignment may come first.
            writes = self._writes.get(node.inputs[0], [])
            node.after = [
                w
                for w in writes
                if w.time < node.time or (not self._graph.building_function and w.op in traits.ASSIGNMENTS)
            ]
        if op in self._backward.in_graphs:
            cotangents, results, start = self._backward.in_graphs[op]
            node.backward = Backward([self._part(c) for c in cotangents], [self._part(r) for r in results], start)

    def _part(self, gradient: Any) -> Value | None:
        tensor = getattr(gradient, "values", gradient)
        return self._value(tensor) if isinstance(tensor, tf.Tensor) else None


def _fill(value: Value, array: Array) -> Value:
    array = np.asarray(array)
    value.tensor, value.shape, value.digest = tf.constant(array), array.shape, arrays.digest(array)
    if value.is_float and arrays.count_non_finite(array):
        value.bad = "nan" if np.isnan(arrays.computable(array)).any() else "inf"
    return value
