"""The ops of a step that fail beyond an edge of their input, and whether a guard keeps each from getting there."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, Callable, Dict, Tuple

import numpy as np

from ....records import arrays
from ....records.arrays import Array
from .. import traits
from ..compat import tensors
from ..step import model
from ..step.model import Node, Source, Step, Value

Bounds = Tuple[float, float]
Known = Dict[Value, Bounds]

_ANY = (-math.inf, math.inf)


@dataclass
class Flow:
    """All that a step computes from its weights. Unlike a span, it goes on through `stop_gradient` and comparisons."""

    nodes: list[Node]
    reads: dict[Value, Source]


def flow_of(step: Step) -> Flow:
    sources = {source.value: source for source in step.sources if source.gradient and source.is_variable}
    flow = Flow([], {value: source for value, source in sources.items() if not tensors.is_resource(value.dtype)})
    live = set(sources)
    for node in model.ancestors(step.targets, since=step.since):
        if live.isdisjoint(node.inputs) or node.op in traits.SHAPE_ONLY:
            continue
        if node.op == traits.READ and node.inputs[0] in sources:
            flow.reads[node.outputs[0]] = sources[node.inputs[0]]
        else:
            flow.nodes.append(node)
        live.update(node.outputs)
    return flow


def unguarded(flow: Flow) -> list[Node]:
    """The user's ops whose input the weights can move, with no bounds on it that hold in its dtype."""
    live = {*flow.reads, *(value for node in flow.nodes for value in node.outputs)}
    at_risk = [
        node
        for node in flow.nodes
        if node.op in traits.EDGES and not node.by_keras and operand(node) in live and operand(node).dtype.is_floating
    ]
    if not at_risk:
        return []
    known: Known = dict.fromkeys(live, _ANY)

    def bounds(value: Value) -> Bounds:
        if value not in known:
            array = value.array()
            has_values = array is not None and array.size and array.dtype.kind != "c"
            known[value] = _range(arrays.computable(array)) if has_values else _ANY
        return known[value]

    for node in flow.nodes:
        if node.outputs and node.outputs[0].dtype.is_floating:
            known[node.outputs[0]] = _rounded(_bounds_after(node, bounds), node.outputs[0].dtype)
    return [node for node in at_risk if not _holds(node, bounds)]


def operand(node: Node) -> Value:
    return node.inputs[traits.EDGES[node.op][0]]


def margin(node: Node, given: Array) -> float:
    """How far the nearest entry of the op's input is from the edge."""
    given = np.asarray(arrays.computable(given), np.float64)
    _, kind, edge = traits.EDGES[node.op]
    if kind == "definite":
        return float(np.min(np.linalg.eigvalsh(given)))
    distances = {"above": given - edge, "apart": np.abs(given), "within": edge - np.abs(given)}
    return float(np.min(distances.get(kind, _largest_exponent(node) - given), initial=math.inf))


def _largest_exponent(node: Node) -> float:
    dtype = node.outputs[0].dtype
    return math.log(float(dtype.max))


def _holds(node: Node, bounds: Callable[[Value], Bounds]) -> bool:
    low, high = bounds(operand(node))
    _, kind, edge = traits.EDGES[node.op]
    if node.op == "Pow" and _whole_power(node, bounds):
        return True
    if node.op == "Pow" and low == 0 and bounds(node.inputs[1])[0] >= 1:
        return True
    holds = {
        "above": low > edge,
        "apart": low > 0 or high < 0,
        "within": -edge < low and high < edge,
        "exponent": high < _largest_exponent(node),
    }
    return holds.get(kind, False)


def _whole_power(node: Node, bounds: Callable[[Value], Bounds]) -> int:
    """The exponent, if it is one positive whole number."""
    low, high = bounds(node.inputs[1])
    return int(low) if low == high and 0 < low < math.inf and low == int(low) else 0


def _range(array: Array) -> Bounds:
    return float(np.min(array)), float(np.max(array))


def _rounded(bounds: Bounds, dtype: Any) -> Bounds:
    """This is where `1 - 1e-8` becomes 1. TensorFlow's CPU kernels also flush denormal numbers to 0."""
    low, high = arrays.computable(np.array(bounds).astype(dtype.as_numpy_dtype)).tolist()
    if math.isnan(low) or math.isnan(high):
        return _ANY
    tiny = float(np.finfo(np.float64 if dtype.size == 8 else np.float32).tiny)
    return 0.0 if abs(low) < tiny else low, 0.0 if abs(high) < tiny else high


def _bounds_after(node: Node, bounds: Callable[[Value], Bounds]) -> Bounds:
    op = node.op
    if op in traits.RANGES:
        return traits.RANGES[op]
    if op in traits.KEEP_VALUES or op in traits.KEEP_BOUNDS:
        return bounds(node.inputs[0])
    if op in traits.SELECTS:
        return _range(np.array([bounds(value) for value in node.inputs[1:]]))
    if op == "Sum":
        low, high = bounds(node.inputs[0])
        return low if low >= 0 else -math.inf, high if high <= 0 else math.inf
    if op in traits.EVEN or (op == "Pow" and (_whole_power(node, bounds) or 1) % 2 == 0):
        return 0.0, math.inf
    if op == "Mul" and node.inputs[0] is node.inputs[1]:
        return 0.0, math.inf
    if op == "LogSoftmax" or (op == "Sub" and _is_the_largest_of(node.inputs[1], node.inputs[0])):
        return -math.inf, 0.0
    if op not in _MONOTONIC or (op == "RealDiv" and not _holds(node, bounds)):
        return _ANY
    corners = itertools.product(*(np.array(bounds(value)) for value in node.inputs))
    return _range(np.array([_MONOTONIC[op](*corner) for corner in corners]))


def _is_the_largest_of(maximum: Value, values: Value) -> bool:
    node = maximum.node
    while node and node.inputs and (node.op in traits.KEEP_VALUES or node.op in traits.STOPS):
        node = node.inputs[0].node
    return node is not None and node.op == "Max" and node.inputs[0] is values


# In each input apart, so their extremes lie at the corners.
_MONOTONIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), np.add),
    "Sub": np.subtract,
    "Mul": lambda one, other: one * other if one and other else 0.0,
    "RealDiv": np.divide,
    "Neg": np.negative,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "ClipByValue": np.clip,
    "Exp": np.exp,
    "Sqrt": np.sqrt,
    "Log": np.log,
}
