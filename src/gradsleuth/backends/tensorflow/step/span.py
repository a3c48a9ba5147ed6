"""The part of a trace that lies between a gradient's sources and its targets."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Collection

import numpy as np
import tensorflow as tf

from .. import traits
from ..compat import op_calls, tensors
from . import model
from .model import Node, Source, Step, Value

# How TensorFlow turns down an op or its inputs.
REFUSALS = (tf.errors.OpError, TypeError, ValueError, LookupError)


class Unreplayable(Exception):
    def __init__(self, op: str, why: str) -> None:
        super().__init__(f"{op} {why}")
        self.op = op


@dataclass(eq=False)
class Span:
    step: Step
    nodes: list[Node] = field(default_factory=list)
    entries: dict[Value, Source] = field(default_factory=dict)  # Where sources come in: each read of a variable.
    surrogates: list[Node] = field(default_factory=list)  # Nodes whose gradient is by design not their slope.

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(self.entries.values()))

    @property
    def hides_ops(self) -> bool:
        """Whether it passes a call, a loop or a cond."""
        kinds = (traits.V1_ENTRIES, traits.V1_JOINS, traits.RUN_FUNCTIONS)
        return any(node.op in ops for node in self.nodes for ops in kinds)

    def leaves(self) -> list[Value]:
        """What the nodes take from outside, entries included."""
        made = {value for node in self.nodes for value in node.outputs}
        used = [value for node in self.nodes for value in node.inputs] + self.step.targets
        return [value for value in dict.fromkeys(used) if value not in made]


def span_of(step: Step, held: Collection[Node] = ()) -> Span:
    """Only sources that got a gradient count. What the tape did not record is a constant, as is what `held` gives."""
    span = Span(step)
    sources = {source.value: source for source in step.sources if source.gradient}
    span.entries = {value: source for value, source in sources.items() if not tensors.is_resource(value.dtype)}
    live = set(sources)
    history = model.ancestors(step.targets)
    # A source that is used only before `watch` got its gradient from ops that were recorded for other inputs.
    watched = {value: source.watched_since or 0 for value, source in sources.items()}
    since = {v: watched[v] for node in history for v in node.inputs if v in watched and node.time > watched[v]}
    for node in history:
        feeding = [value for value in node.inputs if value in live and node.time > since.get(value, 0)]
        if not feeding or not step.recorded(node) or node.op in traits.SHAPE_ONLY or node in held:
            continue
        if node.op == traits.READ and node.inputs[0] in sources and tensors.is_resource(node.inputs[0].dtype):
            span.entries[node.outputs[0]] = sources[node.inputs[0]]
        elif (node.op in traits.STOPS and not node.in_custom) or (
            node.op in traits.DRAWS and (node.in_custom or not op_calls.has_gradient(node.op))
        ):
            continue
        else:
            span.nodes.append(node)
        live.update(node.outputs)
    # A v1 loop feeds its results back to earlier ops, so all that enters one may reach the target.
    needed = _needed(span.nodes, step.targets + [node.outputs[0] for node in span.nodes if node.op == "Enter"])
    span.nodes = [node for node in span.nodes if any(value in needed for value in node.outputs)]
    span.entries = {value: source for value, source in span.entries.items() if value in needed}
    span.surrogates = [node for node in span.nodes if _is_surrogate(node)]
    return span


def require_checkable(span: Span) -> None:
    """Refuses a span in which differences would agree with autodiff only because both miss a part."""
    for node in span.nodes:
        _require_ops(node)
        custom = node.forward and node.forward.custom
        if custom and custom.runs_python:
            raise Unreplayable(custom.name, "runs NumPy or Python code, so its higher derivatives are not in the trace")
    for node in span.surrogates:
        if node.op in traits.DRAWS and node.backward is None:
            raise Unreplayable(node.op, "draws random numbers, and its gradient is not in the trace")
    replayed = set(span.sources)
    if span.step.api != "jvp":
        for source in span.step.sources:
            gradient = source.gradient.array() if source.gradient and source not in replayed else None
            if gradient is not None and gradient.any():
                raise Unreplayable(source.name, "reaches the target by a path that is not in the trace")


def _require_ops(node: Node) -> None:
    if node.op in traits.V1_ENTRIES or node.op in traits.V1_JOINS:
        raise Unreplayable(node.op, "belongs to a loop or cond of a v1 graph")
    if node.op in traits.RUN_FUNCTIONS:
        raise Unreplayable(node.op, "runs a compiled function, whose ops are not in the trace")


def _needed(nodes: list[Node], targets: list[Value]) -> set[Value]:
    needed = set(targets)
    for node in reversed(nodes):
        if any(value in needed for value in node.outputs):
            # Only the recorded result of a surrogate counts, not the ops that made it.
            needed.update(node.inputs[len(node.outputs) :] if node.custom and _is_surrogate(node) else node.inputs)
    return needed


def _is_surrogate(node: Node) -> bool:
    if node.custom:  # A library's sampler has a gradient in distribution, not draw by draw.
        samples = node.custom.random and node.custom.defined_at is None and not node.custom.recomputes
        quantises = node.custom.module in traits.SURROGATE_MODULES
        return samples or quantises or node.custom.name in traits.SURROGATE_FUNCTIONS
    return node.op in traits.SURROGATES or node.op in traits.DRAWS


def execute(node: Node, inputs: list[Any], retype: Callable[[Any], Any] = lambda dtype: dtype) -> list[Any]:
    """Run one node on other inputs, eagerly or into the current graph."""
    if node.op == traits.CUSTOM:
        return inputs[: len(node.outputs)]
    if node.op in (traits.READ, "IdentityN") or node.op in traits.STOPS:
        return inputs
    _require_ops(node)
    if any(value.dtype in (tf.resource, tf.variant) for value in node.inputs):
        raise Unreplayable(node.op, "depends on state that the trace does not hold")
    named = op_calls.arguments(node.op, node.attrs, inputs)
    kinds = op_calls.signature(node.op)
    if kinds:
        for name, _, kind in kinds.attrs:
            if kind == "type" and name in named:
                named[name] = retype(named[name])
    return op_calls.call(node.op, named)


def custom_backward(
    node: Node, cotangents: list[Any], known: Callable[[Value], Any], run: Callable[[Node, list[Any]], list[Any]]
) -> list[Any]:
    """Run the ops that the node's gradient function ran, on other cotangents. `known` gives forward values."""
    backward = node.backward
    if backward is None:
        return [None] * len(node.inputs)
    env = {value: tensor for value, tensor in zip(backward.cotangents, cotangents) if value and tensor is not None}
    for part in model.ancestors([value for value in backward.results if value], since=backward.start):
        held = part.op == traits.READ or any(
            part.op in ops for ops in (traits.SHAPE_ONLY, traits.DRAWS, traits.RUN_PYTHON)
        )
        if not held and part.inputs:
            env.update(zip(part.outputs, run(part, [env[v] if v in env else known(v) for v in part.inputs])))
    results = [None if value is None else env[value] if value in env else known(value) for value in backward.results]
    return results + [None] * (len(node.inputs) - len(results))


def recorded(value: Value) -> Any:
    if value.tensor is None:
        raise Unreplayable(value.node.op if value.node else "an input", "has a value that could not be read")
    return value.tensor


def is_pure(node: Node) -> bool:
    """Whether the trace holds all that the op needs, and running it again has no effect."""
    effects = node.op == traits.CALL or node.op in traits.RUN_PYTHON or node.op in traits.DRAWS
    numeric = all(tensors.is_numeric(v.dtype) and v.tensor is not None for v in node.inputs + node.outputs[:1])
    return bool(node.inputs and node.outputs and numeric and not effects)


def is_literal(value: Value) -> bool:
    """What `tf.function` would see as a constant: shapes, axes, and numbers written in the code."""
    small = value.shape is not None and len(value.shape) <= 2 and np.prod(value.shape) <= 16
    return (value.node is None and value.shape == ()) or bool(value.dtype.is_integer and small)


def with_custom_gradient(node: Node, inputs: list[Any], known: Callable[[Value], Any]) -> list[Any]:
    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def staged(*given: Any) -> Any:
        def backward(*cotangents: Any) -> list[Any]:
            dense = [None if cotangent is None else tf.convert_to_tensor(cotangent) for cotangent in cotangents]
            return custom_backward(node, dense, known, execute)

        return [tf.identity(tensor) for tensor in given[: len(node.outputs)]], backward

    return list(staged(*inputs))
