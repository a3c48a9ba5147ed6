"""Finds values that left TensorFlow inside the tape, and constants that came back afterwards.

No trace shows what Python does with a number. So the diagnosis runs the script again with the escaping
value nudged, to see whether a constant changes with it.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from .... import thresholds
from ....records import Site, arrays
from ....records.arrays import Array
from ....records.evidence import COPY, TERM, Detour, EarlyDetour, Evidence, Heading, Link, Trip
from .. import traits
from ..compat.tensors import to_numpy
from ..step import model
from ..step.model import Escape, Value
from ..step.span import Span, span_of
from . import lost_terms
from .oracle import Oracle, listed
from .replay import Direction, Replay, inner
from .roles import Roles

_EARLY_ESCAPES = 200  # The last ones before the tape. Those of earlier steps are of other weights.
_LISTED_ENTRIES = 4  # Each costs two runs of the script.


def nudged(array: Any, tangent: Array | None, step: float) -> Any:
    """Along a tangent, or without one so far that any dependence must show."""
    value = np.asarray(array)
    if tangent is not None:
        moved = arrays.computable(value) + step * tangent if tangent.shape == value.shape else value
    elif value.dtype.kind in "iub":
        moved = np.zeros_like(value) if value.any() else np.ones_like(value)
    else:
        noise = np.random.RandomState(0).uniform(0.3, 0.9, value.shape)
        moved = arrays.computable(value) * noise + 0.1 * noise
    return np.asarray(moved).astype(value.dtype)[()]


def returning(span: Span, since: int) -> list[Value]:
    """The constants of a span that Python made after `since`, or that were computed from such."""

    def from_python(value: Value) -> bool:
        late = {value} if value.node is None else set()
        for node in model.ancestors([value], since=since):
            if node.op in traits.STOPS or node.op in traits.DRAWS:
                return False
            late.update(v for v in node.inputs if v.node is None)
        return any(v.time > since and v.is_float for v in late)

    return [v for v in span.leaves() if v.is_float and v not in span.entries and v.time > since and from_python(v)]


def suspect(oracle: Oracle) -> Detour | None:
    span, step = oracle.span, oracle.span.step
    inside = [e for e in step.escapes if step.tape in e.tapes and e.value.is_float and e.value.tensor is not None]
    side = span_of(dataclasses.replace(step, targets=[e.value for e in inside], upstreams=[]))
    dependent = {*side.entries, *(value for node in side.nodes for value in node.outputs)}
    inside = [escape for escape in inside if escape.value in dependent]
    constants = returning(span, inside[0].time) if inside else []
    inside = [escape for escape in inside if constants and escape.time < max(value.time for value in constants)]
    if not inside:
        return None
    cotangents, replay = oracle.replay.backward(oracle.upstreams, also=constants), Replay(side)

    def heading(direction: Direction) -> Heading:
        size = thresholds.STEPS[0]
        ahead, behind = replay.forward(direction, size), replay.forward(direction, -size)
        return Heading(
            arrays.encode([to_numpy(ahead[e.value] - behind[e.value]) / (2 * size) for e in inside]),
            sum(float(inner(oracle.gradients[source], along).sum()) for source, along in direction.items()),
            sum(float(np.abs(along).sum()) for along in direction.values()),
        )

    entries = _entry_by_entry(oracle)
    # The script computes in its own precision, where only a move of each source by its own size shows.
    full = {s: along / oracle.factors[s] for s, along in oracle.direction.items()}
    scale = sum(arrays.norm(np.asarray(inner(oracle.gradients[s], along))) ** 2 for s, along in full.items()) ** 0.5
    judge = Roles(span)
    in_float64 = all(escape.value.dtype.real_dtype.size == 8 for escape in inside)
    return Detour(
        [escape.number for escape in inside],
        [escape.site and dataclasses.replace(escape.site, layer=None) for escape in inside],
        [heading(direction) for direction in entries or [full]],
        thresholds.FLOAT64_NUDGE if in_float64 else thresholds.NUDGE,
        scale,
        arrays.encode([to_numpy(value.tensor) for value in constants]),
        arrays.encode([to_numpy(cotangents[v]) if v in cotangents else np.zeros(v.shape or ()) for v in constants]),
        [
            COPY if _from_copied_weights(v, inside) else judge.of(v, [e.value for e in inside if e.time < v.time])
            for v in constants
        ],
        [source.name for source in side.sources],
        {source.name: listed(gradient) for source, gradient in oracle.gradients.items()} if entries else None,
    )


def _from_copied_weights(constant: Value, escapes: list[Escape]) -> bool:
    """What a second model computes from a copy of the weights is meant to be fixed, as in a target network."""
    weights = [escape.value.array() for escape in escapes if model.is_only_read(escape.value)]
    behind = model.ancestors([constant], through_writes=True, since=escapes[0].time)
    written = (node.inputs[1].array() for node in behind if node.op in traits.ASSIGNMENTS)
    return any(np.array_equal(given, weight) for given in written if given is not None for weight in weights)


def suspect_before_the_tape(span: Span) -> EarlyDetour | None:
    """What left before the tape may well be a target. So this looks only for terms that are added."""
    step = span.step
    earlier = [e for e in step.escapes[-_EARLY_ESCAPES:] if e.time < step.since and e.value.is_float]
    dependent = lost_terms.dependents(span, [escape.value for escape in earlier])
    earlier = [escape for escape in earlier if escape.value in dependent]
    constants = returning(span, earlier[0].time) if earlier else []
    judge = Roles(span)
    roles = [judge.of(value, []) for value in constants]
    if not any(role == TERM and np.any(value.array()) for role, value in zip(roles, constants)):
        return None
    by_line: dict[Site | None, list[Escape]] = {}
    for escape in reversed(earlier):
        by_line.setdefault(escape.site and dataclasses.replace(escape.site, layer=None), []).append(escape)
    detail = (
        "A value that depends on the source leaves TensorFlow here, and comes back as a term of the target. "
        "That term adds nothing to the gradient."
    )
    trips = []
    for site, group in by_line.items():
        names = list(dict.fromkeys(dependent[escape.value].name for escape in group))
        evidence = Evidence("wrong_gradient", "lost_term", detail, step.id, site=site, sources=names)
        evidence.facts, evidence.path = {"blame": "script"}, [Link("to NumPy", site, blamed=True)]
        trips.append(Trip(evidence, [escape.number for escape in group]))
    return EarlyDetour(trips, earlier[0].number, arrays.encode([value.array() for value in constants]), roles)


def _entry_by_entry(oracle: Oracle) -> list[Direction]:
    """A direction for each entry of the sources, if there are few enough to give the whole gradient."""
    values = oracle.replay.source_values()
    many = sum(value.size for value in values.values()) > _LISTED_ENTRIES
    if many or not oracle.span.step.is_plain or any(map(np.iscomplexobj, values.values())):
        return []
    return [
        {source: np.eye(value.size)[i].reshape(value.shape) * (abs(value.reshape(-1)[i]) or 0.1)}
        for source, value in values.items()
        for i in range(value.size)
    ]
