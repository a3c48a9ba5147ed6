"""Searches for weights at which a step fails, by following its loss downhill far faster than the training does."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Collection, Dict

import numpy as np
import tensorflow as tf

from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence
from ...stopwatch import Stopwatch
from .. import traits
from ..compat import tensors
from ..step import model
from ..step.model import Node, Source, Step
from ..step.span import REFUSALS, Span, Unreplayable, execute, recorded, require_checkable
from . import edges
from .replay import Env, Replay

Weights = Dict[Source, Array]

_MOST_MOVES = 200
_SECONDS = 1.5
_GROW, _SHRINK = 1.3, 0.5
_BISECTIONS = 20
_WITNESS_BYTES = 16_000_000


@dataclass
class Start:
    """What is kept of a training's first step."""

    step: int
    weights: dict[str, Array]
    gradients: dict[str, Array]
    margins: dict[tuple[object, ...], float]


@dataclass
class _Point:
    weights: Weights
    values: Env
    loss: float
    slopes: Weights | None  # None where the loss or a gradient is not finite.


def start_of(step: Step, number: int) -> Start:
    flow = edges.flow_of(step)
    fitting = {v: s for v, s in flow.reads.items() if np.prod(v.shape or ()) * v.dtype.size <= _WITNESS_BYTES}
    weights = {source.name: np.array(value.array()) for value, source in fitting.items()}
    gradients = {source.name: source.observed for source in fitting.values()}
    return Start(number, weights, gradients, _margins(edges.unguarded(flow)))


def _margins(nodes: list[Node]) -> dict[tuple[object, ...], float]:
    """The least for each kind of op on each line."""
    found: dict[tuple[object, ...], float] = {}
    for node in nodes:
        margin = edges.margin(node, tensors.to_numpy(recorded(edges.operand(node))))
        found[node.op, node.site] = min(margin, found.get((node.op, node.site), math.inf))
    return found


def search(span: Span, number: int, start: Start, held: Collection[str]) -> Evidence | None:
    """`held` names the weights that something outside the step keeps in bounds."""
    step = span.step
    flow = edges.flow_of(step)
    at_risk = edges.unguarded(flow)
    live = {value for node in flow.nodes for value in node.outputs}
    decided_in_python = any(
        escape.value in live and escape.tapes and not escape.value.is_float for escape in step.escapes
    )
    if not at_risk or decided_in_python:
        return None
    require_checkable(span)
    descent = _Descent(step, flow, start, number - start.step, held)
    failed = descent.run() if descent.pace else None
    blamed = _blame(span, failed, at_risk) if failed else None
    if failed is None or blamed is None:
        return None
    node, in_backward_pass = blamed
    now, before = _margins(at_risk)[node.op, node.site], start.margins.get((node.op, node.site))
    dtype = edges.operand(node).dtype.name
    detail = (
        f"In {dtype}, nothing keeps this op's input from reaching {_edge_of(node)}. "
        f"The distance to that was {now:.4g} at step {number}"
        + ("" if before is None else f", and {before:.4g} at step {start.step}")
        + f". More gradient descent on that batch, from a loss of {descent.first_loss:.3g}, leads to weights at which "
        f"{'its gradient' if in_backward_pass else 'it'} is NaN or Inf."
    )
    evidence = Evidence("nan_risk", "infinite_slope" if in_backward_pass else "unguarded", detail, step.id, node.op)
    evidence.site, evidence.path = node.site, model.around(node, flow.nodes)
    evidence.sources = [source.name for source in descent.pace]
    evidence.facts = {"dtype": dtype, "margin": now, "first_margin": before}
    evidence.witness = arrays.encode([failed.weights[source] for source in descent.pace])
    return evidence


def _edge_of(node: Node) -> str:
    _, kind, edge = traits.EDGES[node.op]
    words = {"within": f"±{edge:g}", "exponent": "overflowing", "definite": "an eigenvalue of 0"}
    return words.get(kind, f"{edge:g}")


class _Descent:
    """Resilient propagation on one batch, in the script's own dtype: each entry moves against the sign of its gradient,
    by a stride that grows for as long as that sign stays. So thousands of steps take a few dozen moves, whether a
    weight drifts without end or closes in on a point. No move may raise the loss above where it started.
    """

    def __init__(self, step: Step, flow: edges.Flow, start: Start, steps: int, held: Collection[str]) -> None:
        self.pace: dict[Source, float] = {}  # How far the training moved an entry of each weight in a step.
        self.first_loss = math.nan
        self._step, self._flow = step, flow
        self._now = {source: tensors.to_numpy(recorded(value)) for value, source in flow.reads.items()}
        room, uphill = _WITNESS_BYTES, 0.0
        for source, now in reversed(list(self._now.items())):  # The last layers first, if not all fit.
            before = start.weights.get(source.name)
            if before is None or before.shape != now.shape or source.name in held or not source.dtype.is_floating:
                continue
            drift = arrays.computable(now) - arrays.computable(before)
            if np.any(drift) and now.nbytes <= room:
                room -= now.nbytes
                self.pace[source] = float(np.mean(np.abs(drift))) / max(steps, 1)
                slopes = (start.gradients[source.name], source.observed)
                uphill += sum(float(np.sum(drift * slope)) for slope in slopes if np.shape(slope) == drift.shape)
        self.pace = {source: self.pace[source] for source in step.sources if source in self.pace}
        self._sign = -1.0 if uphill > 0 else 1.0  # The script may be maximising.

    def run(self) -> _Point | None:
        """A point at which the step fails, and to which the descent leads."""
        watch = Stopwatch()
        here = self._at({source: self._now[source] for source in self.pace})
        self.first_loss = self._sign * here.loss
        ceiling = here.loss
        strides = {source: np.full(now.shape, self.pace[source]) for source, now in here.weights.items()}
        for _ in range(_MOST_MOVES):
            if here.slopes is None:
                return None
            if watch.is_past(_SECONDS):
                raise Unreplayable("the search", f"had found none when its {_SECONDS:g} s were over")
            there = self._moved(here, strides)
            if there.slopes is None and self._is_led_to(here, there, ceiling):
                return there
            if there.slopes is None or there.loss > ceiling:
                strides = {source: stride * _SHRINK for source, stride in strides.items()}
                continue
            for source, slope in there.slopes.items():
                agreement = np.sign(slope) * np.sign(here.slopes[source])
                stride = strides[source] * np.where(agreement > 0, _GROW, np.where(agreement < 0, _SHRINK, 1.0))
                strides[source] = np.minimum(stride, 0.25 * (np.abs(there.weights[source]) + 1))
                there.slopes[source] = np.where(agreement < 0, 0.0, slope)  # It rests once, having turned.
            here = there
        return None

    def _moved(self, point: _Point, strides: dict[Source, Any]) -> _Point:
        slopes = point.slopes or {}
        return self._at({s: weight - strides[s] * np.sign(slopes[s]) for s, weight in point.weights.items()})

    def _is_led_to(self, inside: _Point, failed: _Point, ceiling: float) -> bool:
        """A long stride may leap a wall in the loss. Without one, an ordinary step crosses the edge too."""
        if math.isnan(failed.loss) and not failed.values:
            return False  # An op refused these weights for a reason of ours, such as a frozen shape.
        if math.isfinite(failed.loss):
            return failed.loss <= ceiling
        near, far = inside.weights, failed.weights
        for _ in range(_BISECTIONS):
            middle = self._at({source: (near[source] + far[source]) / 2 for source in near}, with_slopes=False)
            near, far = (middle.weights, far) if math.isfinite(middle.loss) else (near, middle.weights)
        edge = self._at(near)
        return edge.loss <= ceiling and (edge.slopes is None or self._moved(edge, self.pace).slopes is None)

    def _at(self, given: Weights, with_slopes: bool = True) -> _Point:
        weights = {source: np.asarray(weight).astype(self._now[source].dtype) for source, weight in given.items()}
        moved = {source: tf.constant(weight) for source, weight in weights.items()}
        values: Env = {read: moved[source] for read, source in self._flow.reads.items() if source in moved}
        weights = {source: arrays.computable(weight) for source, weight in weights.items()}
        try:
            with tf.GradientTape() as tape:
                if with_slopes:
                    tape.watch(list(moved.values()))
                total = self._sign * self._loss(values)
            loss = float(total)
            if not with_slopes or not math.isfinite(loss):
                return _Point(weights, values, loss, None)
            found = tape.gradient(total, list(moved.values()), unconnected_gradients=tf.UnconnectedGradients.ZERO)
        except REFUSALS:
            return _Point(weights, {}, math.nan, None)
        slopes = [arrays.computable(tensors.to_numpy(tf.convert_to_tensor(slope))) for slope in found]
        is_finite = not any(map(arrays.count_non_finite, slopes))
        return _Point(weights, values, loss, dict(zip(moved, slopes)) if is_finite else None)

    def _loss(self, values: Env) -> Any:
        for node in self._flow.nodes:
            if node.op in traits.DRAWS or node.op in traits.RUN_PYTHON:
                raise Unreplayable(node.op, "cannot be run again with other weights")
            outputs = execute(node, [values[value] if value in values else recorded(value) for value in node.inputs])
            values.update(zip(node.outputs, map(tf.stop_gradient, outputs) if node.op in traits.STOPS else outputs))
        total = tf.zeros([], tf.float64)
        for target, upstream in zip(self._step.targets, self._step.upstreams):
            if target in values:
                part = values[target] * recorded(upstream) if upstream else values[target]
                total += tf.reduce_sum(tf.cast(part, tf.float64))
        return total


def _blame(span: Span, failed: _Point, at_risk: list[Node]) -> tuple[Node, bool] | None:
    """The op that fails there, and whether only in its gradient. This pass runs the script's own custom gradients."""

    def is_bad(tensor: Any) -> bool:
        return tensor is not None and bool(arrays.count_non_finite(tensors.to_numpy(tensor)))

    in_backward: list[Node] = []

    def visit(node: Node, cotangents: list[Any], results: list[Any]) -> None:
        if node in at_risk and any(map(is_bad, results)) and not any(map(is_bad, cotangents)):
            in_backward.append(node)

    replay = Replay(span, wide=False)
    gradients = replay.gradients(replay.backward(replay.upstreams(np.random.RandomState(0)), failed.values, visit))
    if math.isfinite(failed.loss) and not any(map(arrays.count_non_finite, gradients.values())):
        return None
    for node in at_risk:
        output = node.outputs[0]
        if is_bad(failed.values[output]) and not is_bad(output.tensor):
            return None if any(is_bad(failed.values.get(value)) for value in node.inputs) else (node, False)
    return (in_backward[0], True) if in_backward else None
