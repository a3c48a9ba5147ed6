"""Checks each of the user's custom gradients by itself: input by input, and with a random upstream.

That shows what the whole step hides: a term that is small here, or an upstream that happens to be all ones.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import Site, arrays
from ....records.evidence import Evidence
from .. import traits
from ..step import model
from ..step.model import Backward, Node, Source, Value
from ..step.span import Span, Unreplayable
from . import narrowing
from .oracle import Oracle
from .replay import rms

_USES_PER_LINE = 3  # Of one function, as in an unrolled loop.


@dataclass
class WrongInput:
    node: Node
    name: str
    evidence: Evidence
    sources: list[str]  # Those that the input is computed from.
    as_called: bool  # Otherwise only another upstream shows it.

    @property
    def function(self) -> Site | None:
        return self.node.custom.defined_at if self.node.custom else None


def check(span: Span, random: np.random.RandomState) -> list[WrongInput]:
    by_line: dict[object, list[Node]] = {}
    for node in span.nodes:
        if node.custom and node.custom.defined_at and node.backward and node not in span.surrogates:
            by_line.setdefault((node.site, node.custom.defined_at), []).append(node)
    found: list[WrongInput] = []
    for nodes in by_line.values():
        for index in sorted(random.permutation(len(nodes))[:_USES_PER_LINE]):
            found += _wrong_inputs(span, nodes[index], random)
    return found


def not_made_up_for(oracle: Oracle, random: np.random.RandomState) -> set[Site | None]:
    """The functions whose error reaches the step's gradient, by where they are defined.

    That the whole step agrees does not clear them: their share of its slope may be tiny, or the direction unlucky.
    An error is harmless only if no move of the sources shows it, or if another custom gradient cancels it.
    """
    functions: set[Site | None] = set()
    for _ in range(narrowing.DIRECTIONS):
        oracle.turn(random)
        oracle.verdict()  # It settles the size of the differences' step.
        suspects = narrowing.Narrowing(oracle).suspects(however_small=True)
        errors = [(one.node.custom.defined_at, one.residual) for one in suspects if one.node.custom]
        left_over = abs(sum(error for _, error in errors))
        for function in {function for function, _ in errors}:
            largest = max(abs(error) for other, error in errors if other == function)
            if left_over > thresholds.NOTABLE_SHARE * largest:
                functions.add(function)
    return functions


def _wrong_inputs(span: Span, node: Node, random: np.random.RandomState) -> Iterator[WrongInput]:
    assert node.custom and node.backward
    wraps_ops = node.op in (traits.CUSTOM, "IdentityN")
    inside = set(model.ancestors(node.inputs, since=node.custom.start)) if wraps_ops else set()
    region = [part for part in span.nodes if part in inside and part is not node]
    live = {*span.entries, *(value for part in span.nodes for value in part.outputs)}
    given = node.inputs[len(node.outputs) :] if wraps_ops else node.inputs
    recorded = [None if value is None else value.array() for value in node.backward.cotangents]
    inputs = {span.entries.get(value, value): value for value in reversed(given) if value in live and value.is_float}
    for owner, value in reversed(list(inputs.items())):
        position, names = given.index(value), node.custom.parameters
        name = names[position] if position < len(names) else getattr(owner, "name", f"input {position + 1}")
        # A variable comes in again at each of its reads.
        entries = [value, *(v for part in [*region, node] for v in part.inputs if span.entries.get(v) is owner)]
        try:
            upstreams = [None if array is None else _varied(array, random) for array in recorded]
            evidence = _judge(span, region, _given_upstreams(node, upstreams), upstreams, entries, name, random)
            if evidence:
                as_called = _judge(span, region, node, recorded, entries, name, random)
                behind = {value, *(v for part in model.ancestors([value]) for v in part.inputs)}
                sources = [source.name for v, source in span.entries.items() if v in behind]
                yield WrongInput(node, name, as_called or evidence, sources, bool(as_called))
        except Unreplayable:
            continue  # The check of the whole step says what cannot be replayed.


def _varied(upstream: Any, random: np.random.RandomState) -> Any:
    """Never larger than the real one, so that a gradient which clips is not made to."""
    values = arrays.computable(upstream)
    filled = np.where(values == 0, 0.1 * rms(values) if values.any() else 1e-3, values)
    return np.asarray(filled * random.uniform(0.2, 0.8, values.shape)).astype(upstream.dtype)


def _constant(array: Any) -> Value | None:
    if array is None:
        return None
    tensor = tf.convert_to_tensor(array)
    value = Value(object(), tensor.dtype, tuple(tensor.shape), 0)
    value.tensor = tensor
    return value


def _given_upstreams(node: Node, upstreams: list[Any]) -> Node:
    """A backward pass that runs Python cannot be replayed on other upstreams, so it is called again."""
    assert node.custom and node.backward
    parts = model.ancestors([value for value in node.backward.results if value], since=node.backward.start)
    hidden = any(part.op in traits.RUN_PYTHON or part.op in traits.RUN_FUNCTIONS for part in parts)
    if not (node.custom.runs_python or hidden):
        return node
    if node.custom.plain_backward is None:
        raise Unreplayable(node.custom.name, "runs Python inside a graph")
    try:
        results = node.custom.plain_backward(*[None if u is None else tf.constant(u) for u in upstreams])
    except Exception as error:  # The user's own code, which may not expect a second call.
        raise Unreplayable(node.custom.name, str(error)) from None
    results = [None] * len(node.outputs) + list(results if isinstance(results, (list, tuple)) else [results])
    return dataclasses.replace(node, backward=Backward([], [_constant(result) for result in results], model.tick()))


def _judge(
    span: Span,
    region: list[Node],
    node: Node,
    upstreams: list[Any],
    entries: list[Value],
    name: str,
    random: np.random.RandomState,
) -> Evidence | None:
    used = [(value, _constant(u)) for value, u in zip(node.outputs, upstreams) if u is not None and value.is_float]
    source = Source(name, entries[0], entries[0].dtype, False, False, entries[0], 0)
    step = dataclasses.replace(
        span.step, api="gradient", sources=[source], targets=[v for v, _ in used], upstreams=[u for _, u in used]
    )
    alone = Span(step, [*region, node], dict.fromkeys(entries, source), [n for n in span.surrogates if n in region])
    oracle = Oracle(alone, random)
    if not used or not np.isfinite(oracle.autodiff):
        return None
    _, found = narrowing.examine(oracle, random)
    if not found or found[1].node is not node:
        return None
    for of_this_input_alone in ("right_value", "given_value"):
        found[0].facts.pop(of_this_input_alone, None)
    return found[0]
