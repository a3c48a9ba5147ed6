"""Tensors, variables and graphs, alike in every version."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from typing import Any, Callable, Iterator, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.ops import control_flow_util

from ....records.arrays import Array
from .. import traits
from ..threads import map_on

T = TypeVar("T")

try:
    record = importlib.import_module("tensorflow.python.eager.record")
except ImportError:
    record = importlib.import_module("tensorflow.python.eager.tape")

_read_buffer = ops.EagerTensor._numpy


class _Own(threading.local):
    depth = 0


_own = _Own()


def is_our_work() -> bool:
    return _own.depth > 0


@contextlib.contextmanager
def our_work() -> Iterator[None]:
    """Hide what the probe itself does from its own hooks and from the script's tapes."""
    _own.depth += 1
    try:
        with record.stop_recording():
            yield
    finally:
        _own.depth -= 1


@contextlib.contextmanager
def as_the_script() -> Iterator[None]:
    """From inside `our_work`, call the script's code with the hooks listening."""
    depth, _own.depth = _own.depth, 0
    try:
        yield
    finally:
        _own.depth = depth


def eagerly() -> Any:
    """A context in which ops run at once, even while a graph is being built."""
    return context.eager_mode()


def on_own_thread(work: Callable[[], T]) -> T:
    """Run the probe's own tapes and graphs where the script's open ones cannot see them."""

    def apart() -> T:
        _own.depth += 1
        with context.eager_mode():
            return work()

    return map_on(1, apart, [()])[0]


def is_eager(tensor: Any) -> bool:
    return isinstance(tensor, ops.EagerTensor)


def key_of(tensor: Any) -> Any:
    """Identifies a tensor, even after it has been freed."""
    return tensor._id if is_eager(tensor) else (id(tensor.graph), tensor.name)


def shape_of(tensor: Any) -> tuple[int, ...] | None:
    shape = tensor._shape_tuple()
    return None if shape is None or None in shape else tuple(shape)


# Cached, since a trace asks these of every tensor.
@functools.lru_cache(maxsize=None)
def is_resource(dtype: Any) -> bool:
    return bool(dtype == tf.resource)


@functools.lru_cache(maxsize=None)
def is_numeric(dtype: Any) -> bool:
    return bool(is_float(dtype) or dtype.is_integer or dtype.is_bool)


@functools.lru_cache(maxsize=None)
def is_float(dtype: Any) -> bool:
    return bool(dtype.is_floating or dtype.is_complex)


def to_numpy(tensor: Any) -> Array:
    """A view of the tensor's memory where possible. Never write to it."""
    return np.asarray(_read_buffer(tensor)) if is_eager(tensor) else np.asarray(tensor)


def tf_variable(source: Any) -> Any:
    """The TensorFlow variable behind a source, or None if the source is a plain tensor."""
    inner = source if isinstance(source, tf.Variable) else getattr(source, "_value", None)
    if not isinstance(inner, tf.Variable):
        return None
    return inner._variable if type(inner).__name__ == "AutoCastVariable" else inner


def handle_of(variable: Any) -> Any:
    """The tensor through which ops reach the variable: a resource handle, or a v1 reference."""
    return variable.handle if hasattr(variable, "handle") else variable._ref()


def is_reference(variable: Any) -> bool:
    """Whether it is a v1 variable that ops read and write in place."""
    return not hasattr(type(variable), "handle") and hasattr(variable, "_ref")


def captured_as(graph: Any, tensor: Any) -> Any:
    """The placeholder that stands for an outer tensor inside a function's graph."""
    if getattr(graph, "building_function", False) and (is_eager(tensor) or tensor.graph is not graph):
        outer = captured_as(graph.outer_graph, tensor)
        for external, internal in zip(graph.external_captures, graph.internal_captures):
            if external is outer or external is tensor:  # A nested tf.function captures past its callers.
                return internal
    return tensor


def current_graph() -> Any:
    return ops.get_default_graph()


def how_it_executes() -> str:
    """Whether an op made now runs eagerly, in a function's graph, under XLA or in a session."""
    if context.executing_eagerly():
        return "eager"
    graph = ops.get_default_graph()
    if control_flow_util.GraphOrParentsInXlaContext(graph):
        return "xla"
    return "graph" if graph.building_function and ops.executing_eagerly_outside_functions() else "session"


def replica() -> int:
    """Which replica of a distribution strategy this thread runs. The first is 0, as is a plain thread."""
    return int(getattr(threading.current_thread(), "replica_id", 0))


def is_replica_thread(thread: threading.Thread) -> bool:
    return type(thread).__name__ == "_MirroredReplicaThread"


def device_of(tensor: Any) -> str:
    name = getattr(tensor, "backing_device", None) or getattr(tensor, "device", "") or ""
    return kind_of_device(name)


def kind_of_device(name: str) -> str:
    return "gpu" if "GPU" in name.upper() else "cpu" if name else ""


def can_fetch(tensor: Any) -> bool:
    dtype = tensor.dtype.base_dtype
    return bool(is_numeric(dtype) and tensor.graph.is_fetchable(tensor.op) and not in_v1_control_flow(tensor.op))


def in_v1_control_flow(op: Any) -> bool:
    """A loop's exit belongs to the loop, but its result lies outside."""
    return op.type in traits.V1_SWITCHES or control_flow_util.GetOutputContext(op) is not None


def is_stateful(op: Any) -> bool:
    return bool(op._is_stateful if hasattr(op, "_is_stateful") else op.op_def.is_stateful)
