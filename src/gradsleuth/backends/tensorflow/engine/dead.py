"""Why a gradient is zero, and whether that is a fault or a minimum."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence
from .. import traits
from ..compat.tensors import to_numpy
from ..step import model
from ..step.model import Node, Source, Value
from . import constant_inputs
from .replay import Replay, inner, rms

_FLAT_BECAUSE = ((traits.SQUASHES, "saturation"), (traits.RECTIFIERS, "dead_units"), (traits.RAMPS, "clip"))


def _size(tensor: Any) -> float:
    return 0.0 if tensor is None else float(np.linalg.norm(to_numpy(tensor).ravel()))


class _Analysis:
    def __init__(self, replay: Replay, names: list[str], random: np.random.RandomState) -> None:
        self.replay = replay
        self.random = random
        self.step = replay.span.step
        self.upstreams = replay.upstreams(random)
        self.level = sum(float(np.abs(to_numpy(replay.known(target))).sum()) for target in self.step.targets)
        self.dead = [source for source in replay.span.sources if source.name in names]
        self.values = replay.source_values()
        self.all_dead = len(self.dead) == len(replay.span.sources)
        self.passes: list[tuple[Node, list[Any], list[Any]]] = []
        self.gradients = replay.gradients(replay.backward(self.upstreams, visit=lambda *seen: self.passes.append(seen)))

    def effect(self, gradients: dict[Source, Array], source: Source) -> float:
        """By which part of itself the target would change if the source moved by its own size."""
        return arrays.norm(gradients[source]) * max(arrays.norm(self.values[source]), 1.0) / (self.level or 1.0)

    def factors(self, like: Any) -> Array:
        """Random numbers of either sign, and never near zero."""
        shape = tuple(like.shape)
        return self.random.choice([-1.0, 1.0], shape) * self.random.uniform(0.5, 1.5, shape)

    def scrambled(self) -> dict[Source, Array]:
        """Random factors at each step undo every cancellation, and leave what is blocked blocked."""

        def scaled(tensor: Any) -> Any:
            return tensor * tf.cast(self.factors(tensor), tensor.dtype)

        def scramble(node: Node, given: list[Any], results: list[Any]) -> None:
            results[:] = [None if result is None else scaled(result) for result in results]

        return self.replay.gradients(
            self.replay.backward([scaled(upstream) for upstream in self.upstreams], visit=scramble)
        )

    def downstream(self, sources: list[Source]) -> set[Value]:
        reached = {value for value, source in self.replay.span.entries.items() if source in sources}
        for node in self.replay.span.nodes:
            if reached.intersection(node.inputs):
                reached.update(node.outputs)
        return reached

    def blockers(self, sources: list[Source]) -> list[tuple[Node, int, list[Any]]]:
        """The ops, nearest the target first, that get a signal and pass none toward these sources."""
        reached = self.downstream(sources)
        strongest = max((_size(c) for _, given, _ in self.passes for c in given), default=0.0)
        return [
            (node, index, given)
            for node, given, results in self.passes
            for index, value in enumerate(node.inputs)
            if value in reached
            and value.is_float
            and results[index] is not None
            and max(map(_size, given)) > thresholds.NO_SIGNAL * strongest
            and _size(results[index]) <= thresholds.BLOCKS * max(map(_size, given))
        ]

    def moved(self, size: float, at_least: float = 0.0) -> dict[Value, Any]:
        scales = {source: max(rms(value) or 1.0, at_least) for source, value in self.values.items()}
        direction = {s: self.random.standard_normal(v.shape) * scales[s] for s, v in self.values.items()}
        return self.replay.forward(direction, size)

    def change_at(self, env: dict[Value, Any]) -> float:
        pairs = zip(self.step.targets, self.upstreams)
        return sum(
            float(inner(to_numpy(upstream), to_numpy(env[t] - self.replay.known(t))).sum()) for t, upstream in pairs
        )

    def is_flat(self, node: Node, index: int, given: list[Any]) -> bool:
        """Flat nearby too, unlike the top of a hill."""
        value = node.inputs[index]
        at = self.replay.known(value)
        env = {value: at + tf.cast(0.1 * self.factors(at), at.dtype)}
        nearby = self.replay.pull_back(node, given, [i == index for i in range(len(node.inputs))], env)[index]
        return node.op in traits.RAMPS or _size(nearby) <= thresholds.FLAT_NEARBY * max(map(_size, given))

    def routes(self, node: Node) -> bool:
        """Whether the op sends the signal to another input that is being learned. Other data may swap their turns."""
        given, results = next((given, results) for seen, given, results in self.passes if seen is node)
        return max(map(_size, results)) > thresholds.BLOCKS * max(map(_size, given))

    def could_gain(self, node: Node, index: int, given: list[Any]) -> bool:
        """Whether another input would lower the target, or nothing could ever change this op's output."""
        inputs = [self.replay.known(value) for value in node.inputs]
        at, before = inputs[index], to_numpy(self.replay.known(node.outputs[0]))
        noise = tf.cast(self.random.standard_normal(tuple(at.shape)), at.dtype)
        constant = True
        for probe in (at * 0, -at, at * 0 + 0.5, at + 1, at - 1, noise):
            change = (
                to_numpy(self.replay.run(node, [probe if i == index else t for i, t in enumerate(inputs)])[0]) - before
            )
            change = np.nan_to_num(change, posinf=0.0, neginf=0.0)
            constant = constant and not np.any(np.abs(change) > thresholds.NO_SIGNAL)
            if (
                given[0] is not None
                and np.clip(-inner(to_numpy(given[0]), change), 0, None).sum() > thresholds.COULD_GAIN * self.level
            ):
                return True
        return constant and node.op not in traits.PICK


def explain(replay: Replay, names: list[str], random: np.random.RandomState) -> Evidence | None:
    analysis = _Analysis(replay, names, random)
    if not analysis.dead:
        return None
    found, named = (_always_zero(analysis), analysis.dead) if analysis.level == 0 else _lost_signal(analysis)
    if found is None:
        return None
    cause, node, detail = found
    evidence = Evidence("zero_gradient", cause, detail, analysis.step.id, node.op, node.site)
    evidence.sources = [source.name for source in named]
    evidence.path = model.around(node, replay.span.nodes)
    evidence.facts = {"target": analysis.level, "dtype": node.outputs[0].dtype.name}
    # A curvature of zero may be just what was to be measured. Under another tape, it was to be learned from.
    evidence.meant = cause == "piecewise_linear" and not any(value.tapes for value in analysis.step.gradients)
    return evidence


def _lost_signal(analysis: _Analysis) -> tuple[tuple[str, Node, str] | None, list[Source]]:
    """With the sources that it concerns."""
    scrambled = analysis.scrambled()
    blocked = [source for source in analysis.dead if analysis.effect(scrambled, source) <= thresholds.DEAD]
    found = _blocked(analysis, blocked) if blocked else None
    named = blocked if found else analysis.dead
    found = _normalised_away(analysis) or found or _piecewise_linear(analysis)
    return found or _cancelled(analysis, blocked) or (None if blocked else _underflowed(analysis)), named


def _always_zero(analysis: _Analysis) -> tuple[str, Node, str] | None:
    """A loss of zero is a minimum, unless it is zero for any weights."""
    elsewhere = [analysis.moved(distance, at_least=1.0) for distance in thresholds.ELSEWHERE for _ in range(3)]
    nodes = analysis.replay.span.nodes
    if not analysis.all_dead or any(node.forward for node in nodes) or any(map(analysis.change_at, elsewhere)):
        return None
    zero = (
        node for node in nodes if node.outputs[0].is_float and not any(_size(env[node.outputs[0]]) for env in elsewhere)
    )
    blamed = next(zero, None)
    detail = "gives zero whatever the weights are, and so does the loss. Its inputs may be one and the same value."
    return ("constant", blamed, f"This {blamed.op} {detail}") if blamed else None


def _range(replay: Replay, value: Value) -> str:
    array = to_numpy(replay.known(value)).real
    return f"{array.min():.4g}" if array.min() == array.max() else f"{array.min():.4g} to {array.max():.4g}"


def _blocked(analysis: _Analysis, sources: list[Source]) -> tuple[str, Node, str] | None:
    replay = analysis.replay
    # A higher derivative may well be zero, so ops of an inner backward pass are never blamed.
    blockers = [blocker for blocker in analysis.blockers(sources) if blocker[0].forward is None]
    flat = [
        b for b in blockers if b[0].op not in traits.PRODUCTS and b[0].op not in traits.OFFSETS and analysis.is_flat(*b)
    ]
    for node, index, given in flat:
        if not analysis.routes(node) and analysis.could_gain(node, index, given):
            wiped = constant_inputs.explain(node.inputs[index], replay.span)
            if wiped:
                return ("constant_input", *wiped)
            inputs = _range(replay, node.inputs[index])
            if node.op == "Softmax" and node.outputs[0].shape and node.outputs[0].shape[-1] == 1:
                return "constant", node, "Softmax over a single unit is always 1, whatever its input."
            if node.op == "Prod" and np.all(to_numpy(replay.known(node.inputs[index]))):
                return "underflow", node, f"The product of so many small factors ({inputs}) underflows to zero."
            cause = next((why for ops, why in _FLAT_BECAUSE if node.op in ops), "flat_op")
            return cause, node, f"{node.op} is flat for all of its inputs ({inputs}), so its gradient is zero."
    if flat:
        return None
    reached = analysis.downstream(sources)
    will_move = analysis.downstream([source for source in replay.span.sources if source not in analysis.dead])
    for node, index, _ in blockers:
        if node.op in traits.PRODUCTS and len(node.inputs) == 2:
            other = node.inputs[1 - index]
            if other in will_move or np.any(to_numpy(replay.known(other))):
                continue
            both_zero = not np.any(to_numpy(replay.known(node.inputs[index])))
            if (
                other in reached
                and both_zero
                and any(
                    analysis.change_at(analysis.moved(0.1)) < -thresholds.DESCENDS * analysis.level for _ in range(12)
                )
            ):
                return (
                    "zero_weights",
                    node,
                    f"Both sides of this {node.op} get their gradient from the other, and they are zero.",
                )
            if other not in reached and analysis.all_dead:
                return "zero_factor", node, f"{node.op} multiplies the gradient by a value that is exactly zero."
    return _vanished(analysis, sources)


def _normalised_away(analysis: _Analysis) -> tuple[str, Node, str] | None:
    """A mean over one entry is that entry, so subtracting it leaves nothing."""
    nodes, reached = analysis.replay.span.nodes, analysis.downstream(analysis.dead)
    for node in nodes:
        if node.op != "Mean" or node.inputs[0] not in reached or node.forward or not node.inputs[0].shape:
            continue
        given, mean, axes = node.inputs[0], node.outputs[0], np.ravel(node.inputs[1].array())
        centres = any(
            part.op in traits.COMPARES
            and given in part.inputs
            and node in model.ancestors(part.inputs, since=node.time)
            for part in model.ancestors(analysis.step.targets, since=node.time)
        )
        if centres and axes.size and np.prod(given.shape or ()) == np.prod(mean.shape or ()):
            behind = {value for part in model.ancestors([given]) for value in part.outputs} | {given}
            owners = {source for value, source in analysis.replay.span.entries.items() if value in behind}
            if owners.intersection(analysis.dead):
                analysis.dead[:] = [source for source in analysis.dead if source in owners]
                which = ", ".join(str(axis) for axis in axes)
                detail = (
                    f"This normalises over axis {which} of shape {model.shape_text(given.shape or ())}, "
                    "which has size 1. One entry minus its own mean is always zero."
                )
                return "axis_of_one", node, detail
    return None


def _piecewise_linear(analysis: _Analysis) -> tuple[str, Node, str] | None:
    """A higher derivative that is zero everywhere, because all that bends the function is a ramp."""
    nodes = analysis.replay.span.nodes
    ramps = [node.origin for node in nodes if node.forward and node.origin.op in traits.KINKED]
    if not ramps or not analysis.all_dead:
        return None
    elsewhere = analysis.replay.gradients(analysis.replay.backward(analysis.upstreams, env=analysis.moved(0.5)))
    if any(np.any(gradient) for gradients in (analysis.gradients, elsewhere) for gradient in gradients.values()):
        return None
    ramp = min(ramps, key=lambda node: node.time)
    return "piecewise_linear", ramp, f"{ramp.op} is piecewise linear, so this higher derivative is zero everywhere."


def _vanished(analysis: _Analysis, sources: list[Source]) -> tuple[str, Node, str] | None:
    reached = analysis.downstream(sources)
    passed = {
        node: _size(results[0]) / _size(given[0])
        for node, given, results in analysis.passes
        if node.op in traits.SQUASHES and node.inputs[0] in reached and _size(given[0])
    }
    if analysis.all_dead or len(passed) < 3 or np.prod(list(passed.values())) > thresholds.BLOCKS:
        return None
    worst = min(passed, key=lambda node: passed[node])
    detail = (
        f"The gradient shrinks at each of {len(passed)} saturating ops, "
        f"most at this {worst.op} (to {passed[worst]:.2g} of its size)."
    )
    return "vanishing", worst, detail


def _cancelled(analysis: _Analysis, blocked: list[Source]) -> tuple[str, Node, str] | None:
    """The terms cancel. At a minimum they do so only here; a bias before a normalisation does no harm."""
    replay = analysis.replay
    everything = analysis.all_dead and not blocked
    notable = [s for s in analysis.dead if s not in blocked and (everything or _is_weight_matrix(analysis, s))]
    if not notable or any(node.forward for node in replay.span.nodes):
        return None
    always = notable
    for distance in thresholds.ELSEWHERE:
        elsewhere = replay.gradients(replay.backward(analysis.upstreams, env=analysis.moved(distance, at_least=1.0)))
        # Far out the script may overflow, which says nothing either way.
        effects = {s: np.nan_to_num(analysis.effect(elsewhere, s), nan=float(distance < 1)) for s in always}
        always = [source for source, effect in effects.items() if effect <= thresholds.CANCELS]
        if not always:
            return None
    blamed = _where_it_cancels(analysis, analysis.downstream(always))
    if blamed.op in traits.OFFSETS and any(_is_noise(value, analysis) for value in blamed.inputs):
        detail = (
            "This sample still moves with the mean that it was drawn around. "
            "So the mean cancels out of the sample's own log-probability."
        )
        return "undetached_sample", blamed, detail
    return (
        "constant",
        blamed,
        f"From this {blamed.op} on, the target is the same whatever the source is: the terms cancel exactly.",
    )


def _is_noise(value: Value, analysis: _Analysis) -> bool:
    """A random draw, scaled. One that went through a layer is data."""
    behind = model.ancestors([value], since=analysis.step.since)
    draws = [node for node in behind if node.op in traits.DRAWS]
    return bool(draws) and not any(node.op in traits.MIXES and node.time > draws[-1].time for node in behind)


def _is_weight_matrix(analysis: _Analysis, source: Source) -> bool:
    """As opposed to an offset, which may have several axes too: attention has one for each head."""
    views = {value for value, owner in analysis.replay.span.entries.items() if owner is source}
    uses = set()
    for node in analysis.replay.span.nodes:
        if views.intersection(node.inputs):
            views.update(node.outputs if node.op in traits.REARRANGE else ())
            uses.add(node.op)
    value = analysis.values[source]
    return (
        value.ndim > 1
        and value.size > 1
        and any(op not in traits.REARRANGE and op not in traits.OFFSETS for op in uses)
    )


def _where_it_cancels(analysis: _Analysis, reached: set[Value]) -> Node:
    """The earliest op that depends on the source and still gets a signal."""
    strongest = max(_size(cotangent) for _, given, _ in analysis.passes for cotangent in given)
    signalled = [
        node
        for node, given, _ in analysis.passes
        if reached.intersection(node.inputs) and max(map(_size, given)) > thresholds.CANCELS * strongest
    ]
    return signalled[-1] if signalled else analysis.passes[0][0]


def _underflowed(analysis: _Analysis) -> tuple[str, Node, str] | None:
    """Float64 has a gradient where the script's precision rounds it away."""
    # Near a minimum, too, float32 may give exactly zero where float64 gives a remainder.
    alive = [
        source for source in analysis.dead if analysis.effect(analysis.gradients, source) > thresholds.ALIVE_IN_FLOAT64
    ]
    reached = analysis.downstream(
        [s for s in alive if s.gradient and s.gradient.tensor is not None and not np.any(s.gradient.array())]
    )
    for node, _, results in analysis.passes:
        for value, wide, own in zip(node.inputs, results, node.backward.results if node.backward else ()):
            lost = own is not None and own.tensor is not None and not np.any(own.array())
            if value in reached and lost and _size(wide):
                detail = (
                    f"The gradient of this {node.op} is {_size(wide):.2g} in float64, "
                    f"but rounds to zero in {value.dtype.name}."
                )
                return "underflow", node, detail
    return None
