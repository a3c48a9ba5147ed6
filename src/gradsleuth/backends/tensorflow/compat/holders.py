"""Layers, modules and optimizers: what they hold and what they list, alike in every Keras."""

from __future__ import annotations

import sys
from collections import deque
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any, Iterator, Mapping

import tensorflow as tf

from . import tensors


def is_layer(item: Any) -> bool:
    return any(base.__name__ == "Layer" and "keras" in base.__module__ for base in type(item).__mro__)


def running_layers() -> list[Any]:
    """The layers and modules that have a method on the stack, innermost first."""
    found: dict[int, Any] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame:
        owner = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames + frame.f_code.co_freevars else None
        if is_layer(owner) or isinstance(owner, tf.Module):
            found[id(owner)] = owner
        frame = frame.f_back
    return list(found.values())


def trainable(owner: Any) -> list[Any]:
    return list(owner.trainable_weights if is_layer(owner) else owner.trainable_variables)


def listed(owner: Any) -> list[Any]:
    return list(owner.weights if is_layer(owner) else owner.variables)


def held(owner: Any, seen: dict[int, Any] | None = None, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each trainable variable that the attributes lead to, and each layer on the way, with its attribute's name.

    A loss or a metric with a network of its own is not part of the model.
    """
    seen = {} if seen is None else seen
    if id(owner) in seen:
        return
    seen[id(owner)] = owner
    if tensors.tf_variable(owner) is not None:
        if owner.trainable:
            yield name, owner
        return
    parts: list[tuple[str, Any]] = []
    if is_layer(owner) or isinstance(owner, tf.Module):
        if not getattr(owner, "trainable", True):
            return
        yield name, owner
        parts = [part for part in vars(owner).items() if "loss" not in part[0] and "metric" not in part[0]]
        parts.sort(key=lambda part: part[0].startswith("_"))  # The script's own name for a part comes first.
        function = vars(owner).get("_function", vars(owner).get("function"))
        parts += _names_in(function)
        # A layer that `call` takes from outside may well be a fixed extractor.
        parts += [
            part for part in _names_in(getattr(type(owner), "call", None)) if tensors.tf_variable(part[1]) is not None
        ]
    elif isinstance(owner, Mapping):
        parts = [(name, part) for part in owner.values()]
    elif isinstance(owner, (list, tuple, set, deque)):
        parts = [(name, part) for part in owner]
    elif isinstance(owner, SimpleNamespace) or (type(owner).__module__ == "__main__" and hasattr(owner, "__dict__")):
        parts = list(vars(owner).items())
    for attribute, part in parts:
        yield from held(part, seen, attribute)


def _names_in(function: Any) -> list[tuple[str, Any]]:
    """What a layer's function uses from outside."""
    if not isinstance(function, FunctionType):
        return []
    code = function.__code__
    cells = [(name, cell.cell_contents) for name, cell in zip(code.co_freevars, function.__closure__ or ())]
    return cells + [(name, function.__globals__[name]) for name in code.co_names if name in function.__globals__]


def whole(variable: Any) -> Any:
    """The variable that the script knows, for one replica's part of it."""
    container = getattr(variable, "_distributed_container", None)
    return variable if container is None or container() is None else container()
