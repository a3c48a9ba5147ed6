"""The parts of a program that can be replaced, and what replaces each."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import Site
from ....records.arrays import Array
from .. import traits
from ..step.model import Node, Value
from .program import Edit, Env, Program, size_of
from .retraining import Substitution

_LARGEST_BRIDGE = 2_000_000


@dataclass(eq=False)
class Segment:
    """What one line or layer does to one tensor, without any weights."""

    entry: Value
    exit: Value
    nodes: list[Node]

    @property
    def site(self) -> Site | None:
        return self.nodes[-1].site

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(node.op for node in self.nodes)

    @property
    def working_op(self) -> Node:
        return next((node for node in reversed(self.nodes) if node.op not in traits.REARRANGE), self.nodes[-1])

    @property
    def keeps_the_shape(self) -> bool:
        return self.entry.shape == self.exit.shape


def segments(program: Program) -> list[Segment]:
    """On the way from the inputs to the comparison with the labels, in the order in which they run."""
    compared = (value for value in program.comparison[0].inputs if value in program.learned)
    path = program.downstream(program.inputs) & program.upstream(compared)
    layers = set(program.layers)
    inside = {value: node for node in program.nodes if node not in layers for value in node.outputs if value in path}

    def continues(value: Value, user: Node) -> bool:
        return value in inside and inside[value].site == user.site and user.outputs[0] in inside

    exits = {v: None for node in program.nodes for v in node.inputs if v in inside and not continues(v, node)}
    found = []
    for last in exits:
        nodes: dict[Node, None] = {}
        entries: dict[Value, None] = {}
        pending = [inside[last]]
        while pending:
            node = pending.pop()
            if node not in nodes:
                nodes[node] = None
                pending += [inside[value] for value in node.inputs if continues(value, node)]
                entries.update({value: None for value in node.inputs if value in path and not continues(value, node)})
        is_idle = all(node.op in traits.COPIES or node.op in traits.ADD_AN_AXIS for node in nodes)
        if len(entries) == 1 and not (is_idle and size_of(last) == size_of(next(iter(entries)))):
            found.append(Segment(next(iter(entries)), last, sorted(nodes, key=lambda node: node.time)))
    return [segment for segment in found if program.has_rows(segment.entry) and program.has_rows(segment.exit)]


def bypassed(chosen: list[Segment]) -> Substitution:
    """A segment that changes the shape is bridged by a new dense layer."""
    substitution = Substitution(_without_lines([segment.site for segment in chosen]))
    for segment in chosen:
        if segment.keeps_the_shape:
            substitution.edits[segment.exit] = functools.partial(_copy, segment)
            continue
        kernel = Value(object(), segment.exit.dtype, _bridge_shape(segment), 0)
        substitution.added[kernel] = _glorot(_bridge_shape(segment))
        substitution.edits[segment.exit] = functools.partial(_bridge, segment, kernel)
    return substitution


def _without_lines(sites: list[Site | None], what: str = "") -> str:
    lines = sorted({site.line for site in sites if site})
    return f"without {what}line{'s' if lines[1:] else ''} {', '.join(map(str, lines))}" if lines else "without one op"


def can_bypass(segment: Segment, program: Program) -> bool:
    if not (segment.entry.is_float and segment.exit.is_float):
        return False
    in_the_tail = segment.exit in program.downstream(program.predictions)
    return segment.keeps_the_shape or (not in_the_tail and int(np.prod(_bridge_shape(segment))) <= _LARGEST_BRIDGE)


def _bridge_shape(segment: Segment) -> tuple[int, ...]:
    return tuple(int(np.prod((value.shape or ())[1:])) for value in (segment.entry, segment.exit))


def _copy(segment: Segment, env: Env) -> Any:
    return tf.cast(env[segment.entry], segment.exit.dtype)


def _bridge(segment: Segment, kernel: Value, env: Env) -> Any:
    rows = tf.reshape(_copy(segment, env), [-1, _bridge_shape(segment)[0]])
    return tf.reshape(tf.matmul(rows, env[kernel]), segment.exit.shape)


def spread_of(rows: Array) -> float:
    """How much a typical entry differs between examples."""
    return float(np.sqrt(np.mean(np.var(rows.astype(np.float64), axis=0))))


def is_badly_scaled(rows: Array) -> bool:
    spread, size = spread_of(rows), float(np.sqrt(np.mean(np.square(rows.astype(np.float64)))))
    return spread > 0 and (spread * thresholds.BAD_SCALE < max(size, 1.0) or size > thresholds.BAD_SCALE)


def standardised(values: dict[Value, Array]) -> Substitution:
    def scaled(value: Value, rows: Array) -> Edit:
        mean, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        spread = np.where(spread > 0, spread, 1.0)
        return lambda env: tf.cast((tf.cast(env[value], tf.float64) - mean) / spread, value.dtype)

    return Substitution("inputs standardised", {value: scaled(value, rows) for value, rows in values.items()})


def _glorot(shape: tuple[int, ...]) -> Array:
    fans = np.prod(shape[:-1]) + shape[-1] * np.prod(shape[:-2])
    return np.random.RandomState(int(np.prod(shape))).normal(0, np.sqrt(2 / fans), shape)


def oddly_initialised(start: list[Array]) -> dict[int, Array]:
    """Glorot's values for each source whose own are far from them in size, or all alike. Offsets get zeros."""
    found = {}
    for number, array in enumerate(start):
        usual = _glorot(array.shape) if array.ndim > 1 and array.size > 1 else np.zeros(array.shape)
        size = float(np.abs(array).mean())
        if usual.any():
            is_odd = not array.std() * thresholds.ODD_INITIALISER > usual.std() > size / thresholds.ODD_INITIALISER
        else:
            is_odd = size > thresholds.ODD_INITIALISER / 2
        if is_odd:
            found[number] = usual
    return found


def side_terms(program: Program) -> list[Value]:
    """What is added to the loss and does not depend on the labels, such as a penalty. The largest comes first."""
    compared = program.downstream(value for node, _ in program.comparisons for value in node.outputs)
    terms = {
        value: None
        for node in program.nodes
        if node.op in traits.ADDS_UP and not compared.isdisjoint(node.inputs)
        for value in node.inputs
        if value in program.learned and value not in compared
        # One formula, such as a cross-entropy on logits, may add such a part to each entry.
        if size_of(value) == 1 or value.site != program.comparison[0].site
    }
    return sorted(terms, key=lambda term: -float(np.abs(term.array()).mean()))


def without(terms: list[Value]) -> Substitution:
    label = _without_lines([term.site for term in terms], "the terms of " if terms[1:] else "the term of ")
    return Substitution(label, {term: functools.partial(_zeros, term) for term in terms})


def _zeros(term: Value, env: Env) -> Any:
    return tf.zeros_like(env[term])


def own_labels(program: Program) -> Substitution:
    """The labels as they arrive, made one-hot if the loss takes them so."""
    leaf, compared = program.label_leaves[0], program.comparison[1]

    def restored(env: Env) -> Any:
        depth = size_of(compared) // size_of(leaf)
        labels = env[leaf] if depth == 1 else tf.one_hot(tf.cast(env[leaf], tf.int32), depth)
        return tf.reshape(tf.cast(labels, compared.dtype), compared.shape)

    return Substitution("labels as they arrive", {compared: restored})


def negated(program: Program) -> Substitution:
    return Substitution("loss negated", loss=lambda env: -program.loss(env))


def reference_loss(program: Program, labels: Array) -> Substitution:
    """The squared error of the predictions against the labels, which are one-hot or standardised."""
    prediction, given = program.predictions[0], program.comparison[1]
    shape = prediction.shape or ()
    mean, spread = float(labels.mean()), float(labels.std()) or 1.0

    def loss(env: Env) -> Any:
        if size_of(given) == size_of(prediction):
            targets = (tf.cast(env[given], tf.float64) - mean) / spread
        else:
            targets = tf.one_hot(tf.cast(env[given], tf.int32), shape[-1], dtype=tf.float64)
        return tf.reduce_mean(tf.square(tf.cast(env[prediction], tf.float64) - tf.reshape(targets, shape)))

    return Substitution("reference loss", loss=loss)
