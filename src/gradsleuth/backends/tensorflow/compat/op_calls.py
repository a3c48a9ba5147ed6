"""Runs an op again from its type, attributes and flat inputs."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry, ops

from .. import traits


@dataclass(frozen=True)
class Signature:
    inputs: list[tuple[str, str]]  # Each argument's name, and the attribute that gives its length.
    attrs: list[tuple[str, str, str]]  # Each argument's name, and the name and type of its attribute.


@functools.lru_cache(maxsize=None)
def signature(op: str) -> Signature | None:
    lookup = getattr(op_def_registry, "get", None) or op_def_registry.get_registered_ops().get
    definition, function = lookup(op), getattr(tf.raw_ops, op, None)
    if definition is None or function is None:
        return None
    decorator = getattr(function, "_tf_decorator", None)
    names = list(inspect.signature(decorator.decorated_target if decorator else function).parameters)
    inferred = {name for arg in definition.input_arg for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
    attrs = [attr for attr in definition.attr if attr.name not in inferred]
    # Python renames some, as `squeeze_dims` to `axis`. Those keep their order, the required ones first.
    defined = [*definition.input_arg, *sorted(attrs, key=lambda attr: attr.HasField("default_value"))]
    renamed = iter([name for name in names if name not in {part.name for part in defined}])
    python = {part.name: part.name if part.name in names else next(renamed) for part in defined}
    return Signature(
        [(python[arg.name], arg.number_attr or arg.type_list_attr) for arg in definition.input_arg],
        [(python[attr.name], attr.name, attr.type) for attr in attrs],
    )


def arguments(op: str, attrs: dict[str, Any], inputs: list[Any]) -> dict[str, Any]:
    """The keyword arguments of `tf.raw_ops.<op>`."""
    known = signature(op)
    if known is None:
        raise LookupError(f"{op} is not in tf.raw_ops")
    named: dict[str, Any] = {}
    rest = list(inputs)
    for name, length_attr in known.inputs:
        if length_attr:
            length = attrs[length_attr]
            count = length if isinstance(length, int) else len(length)
            named[name], rest = rest[:count], rest[count:]
        else:
            named[name] = rest.pop(0)
    for name, attr, kind in known.attrs:
        value = attrs.get(attr)
        if value is not None:
            named[name] = _plain(kind, value)
    return named


def _plain(kind: str, value: Any) -> Any:
    if kind.startswith("list("):
        return [_plain(kind[5:-1], item) for item in value]
    if kind == "type":
        return tf.as_dtype(value)
    if kind == "shape":
        return tf.TensorShape(value)
    return value.decode() if isinstance(value, bytes) else value


def call(op: str, named: dict[str, Any]) -> list[Any]:
    return list(tf.nest.flatten(getattr(tf.raw_ops, op)(**named)))


def has_gradient(op: str) -> bool:
    try:
        return ops._gradient_registry.lookup(op) is not None
    except LookupError:
        return False


def lacks_a_gradient(error: Exception) -> bool:
    """TensorFlow's own complaint, as opposed to a `KeyError` or `IndexError` in a gradient function."""
    return type(error) is LookupError


def attrs_of(operation: Any) -> dict[str, Any]:
    return {name: operation.get_attr(name) for name in operation.node_def.attr if name != "value" and name[0] != "_"}


def overrides_gradient(operation: Any) -> bool:
    return "_gradient_op_type" in operation.node_def.attr and operation.type not in traits.CALLS


def ops_in_function(function: Any) -> list[Any]:
    graph = getattr(function, "graph", None)
    return list(graph.get_operations()) if graph is not None else []


def as_plain_gather(op: str, attrs: dict[str, Any]) -> tuple[str, dict[str, Any], list[int]]:
    """The op, attributes and last inputs that do a variable's lookup on its value, so that replay needs no variable."""
    batch_dims = attrs.get("batch_dims") or 0
    return ("GatherV2", {"batch_dims": batch_dims}, [batch_dims]) if op == "ResourceGather" else ("GatherNd", {}, [])
