"""A loss that cannot mean what it says, judged by the values that enter it."""

from __future__ import annotations

import itertools
from typing import Callable, Iterator

import numpy as np

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence
from .. import traits
from ..step import model
from ..step.model import Node, Value
from ..step.span import Span

_REACH = 8  # Ops between the parts of one loss formula.


class _Tail:
    """The ops after the last layer: those from which the target follows without a further product of matrices."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.dependent = {*span.entries, *(value for node in span.nodes for value in node.outputs)}
        self.users: dict[Value, list[Node]] = {}
        self.nodes: list[Node] = []
        wanted = set(span.step.targets)
        inner: set[Value] = set()
        for node in reversed(span.nodes):
            if node.op in traits.MIXES or inner.intersection(node.outputs):
                inner.update(node.inputs)
            elif wanted.intersection(node.outputs) and not node.forward:
                self.nodes.insert(0, node)
                wanted.update(node.inputs)
                for value in node.inputs:
                    self.users.setdefault(value, []).append(node)

    def maker(self, value: Value, through: traits.Ops = traits.KEEP_VALUES) -> Node | None:
        node = value.node
        while node and node.op in through:
            node = next((given.node for given in node.inputs if given in self.dependent and given.is_float), None)
        return node

    def leads_to(self, node: Node, ops: traits.Ops, reach: int = _REACH) -> bool:
        users = self.users.get(node.outputs[0], []) if reach else []
        return any(user.op in ops or self.leads_to(user, ops, reach - 1) for user in users)

    def sizes_of(self, node: Node) -> list[Node]:
        """For a difference, the ops that take its square or magnitude."""
        users = self.users.get(node.outputs[0], []) if node.op == "Sub" else []
        sizes = [u for u in users if u.op in traits.MAGNITUDES or (u.op == "Mul" and u.inputs[0] is u.inputs[1])]
        return [node] if node.op == "SquaredDifference" else sizes

    def sides(self, node: Node) -> tuple[Value, Array] | None:
        """The input that depends on the sources, and the values of the one that does not."""
        own = [value for value in node.inputs if value in self.dependent]
        fixed = [_array(value) for value in node.inputs if value not in self.dependent]
        return (own[0], fixed[0]) if len(own) == len(fixed) == 1 and fixed[0] is not None else None

    def evidence(self, cause: str, detail: str, node: Node, activation: Node | None = None) -> Evidence:
        blamed = activation if activation and activation.site else node
        evidence = Evidence("loss_mismatch", cause, detail, self.span.step.id, blamed.op, blamed.site)
        evidence.related, evidence.path = list(filter(None, [node.site])), model.around(blamed, self.span.nodes)
        return evidence


def mismatches(span: Span) -> list[Evidence]:
    tail = _Tail(span)
    checks: tuple[Callable[[_Tail, Node], Iterator[Evidence]], ...]
    checks = (_softmax_twice, _sigmoid_twice, _clipped_logits, _labels_outside, _out_of_reach)
    found: dict[object, Evidence] = {}
    for check in checks:
        for node in tail.nodes:
            for evidence in check(tail, node):
                found.setdefault(evidence.site and evidence.site.line, evidence)
    return list(found.values())


def _array(value: Value) -> Array:
    array = value.array()
    return None if array is None or np.iscomplexobj(array) or not array.size else arrays.computable(array)


def _softmax_twice(tail: _Tail, node: Node) -> Iterator[Evidence]:
    if not (node.op in traits.TAKE_LOGITS or (node.op == "Softmax" and tail.leads_to(node, traits.LOGARITHMS))):
        return
    given, maker = _array(node.inputs[0]), tail.maker(node.inputs[0])
    if given is None or not given.ndim or given.shape[-1] < 2 or not maker or maker.op not in traits.SQUASH_TO_UNIT:
        return
    classes = given.shape[-1]
    if np.abs(given.sum(-1) - 1).max() < thresholds.SUMS_TO_ONE:
        how = "Each row sums to 1, so softmax is applied twice."
    elif maker.op == "Sigmoid":
        how = "They come from a sigmoid."
    else:
        return
    floor = np.log1p((classes - 1) / np.e)
    detail = (
        f"{node.op} takes logits, and gets values from {given.min():.3g} to {given.max():.3g}. {how} "
        f"With {classes} classes and hard labels the loss cannot fall below {floor:.3g}."
    )
    evidence = tail.evidence("probabilities_as_logits", detail, node, maker)
    evidence.meant = maker.op == "Sigmoid" and node.op not in traits.FUSED_LOSSES  # Bounded scores of a policy.
    yield evidence


def _sigmoid_twice(tail: _Tail, node: Node) -> Iterator[Evidence]:
    """The formula is log(1 + exp(-|x|)) or one of its forms, so look for the sigmoid's values under an exponential."""
    if node.op not in ("Exp", "Softplus", "Sigmoid") or not (
        node.op == "Softplus" or tail.leads_to(node, traits.LOGARITHMS)
    ):
        return
    given, maker = _array(node.inputs[0]), tail.maker(node.inputs[0], traits.KEEP_MAGNITUDES)
    made = _array(maker.outputs[0]) if maker and maker.op in traits.SQUASH_TO_UNIT else None
    if given is None or made is None or given.size != made.size or not maker:
        return
    if np.allclose(np.abs(given).reshape(-1), made.reshape(-1), rtol=thresholds.SUMS_TO_ONE):
        detail = (
            f"The loss takes logits, and gets the {maker.op}'s values, from {made.min():.3g} to {made.max():.3g}. "
            "As logits they stand for probabilities between 0.5 and 0.73, so no example can be scored as negative."
        )
        evidence = tail.evidence("probabilities_as_logits", detail, node, maker)
        evidence.meant = node.op == "Softplus"  # A margin or a scale may pass through both.
        yield evidence


def _clipped_logits(tail: _Tail, node: Node) -> Iterator[Evidence]:
    if node.op == "ClipByValue":
        given, bounds = node.inputs[0], [_array(value) for value in node.inputs[1:]]
    else:
        outer = tail.sides(node) if node.op in ("Maximum", "Minimum") else None
        first = outer[0].node if outer else None
        inner = tail.sides(first) if first and {first.op, node.op} == {"Maximum", "Minimum"} else None
        if not outer or not inner:
            return
        given, bounds = inner[0], [outer[1], inner[1]]
    values = _array(given)
    if values is None or any(bound is None or bound.size != 1 for bound in bounds):
        return
    low, high = sorted(float(bound.reshape(())) for bound in bounds)
    if not (0 <= low <= thresholds.CLIP_MARGIN >= 1 - high >= 0 and tail.leads_to(node, traits.LOGARITHMS, 4)):
        return
    outside = (values < -thresholds.CLIP_MARGIN) | (values > 1 + thresholds.CLIP_MARGIN)
    how = "lie outside (0, 1), where it clips them and passes no gradient"
    # A categorical loss first divides by the row's sum, which hides a row that is all negative.
    shares = _array(given.node.inputs[0]) if given.node and given.node.op == "RealDiv" else None
    if shares is not None and shares.shape == values.shape and np.mean(shares < 0) > np.mean(outside):
        values, outside, how = shares, shares < -thresholds.CLIP_MARGIN, "are negative"
    if np.mean(outside) >= thresholds.SHARE_OUTSIDE:
        detail = (
            f"The loss takes probabilities, and gets values from {values.min():.3g} to {values.max():.3g}. "
            f"{np.mean(outside):.0%} of them {how}."
        )
        yield tail.evidence("logits_as_probabilities", detail, node)


def _counted(node: Node, shape: tuple[int, ...]) -> Array:
    """The entries of its result that the loss does not mask."""
    cotangent = node.backward.cotangents[0] if node.backward and node.backward.cotangents else None
    weights = _array(cotangent) if cotangent else None
    return weights != 0 if weights is not None and weights.shape == shape else np.ones(shape, bool)


def _labels_outside(tail: _Tail, node: Node) -> Iterator[Evidence]:
    """In max(x, 0) - x * z + log(1 + exp(-|x|)), a label z outside [0, 1] leaves the loss without a minimum."""
    sides = tail.sides(node) if node.op == "Mul" else None
    beside = [user for user in tail.users.get(sides[0], []) if user is not node] if sides else []
    if not sides or not any(u.op in traits.SELECTS and tail.leads_to(u, traits.LOGARITHMS, 2) for u in beside):
        return
    labels = sides[1][_counted(node, sides[1].shape)]
    outside = np.mean((labels < -thresholds.CLIP_MARGIN) | (labels > 1 + thresholds.CLIP_MARGIN)) if labels.size else 0
    if outside >= thresholds.SHARE_OUTSIDE:
        detail = (
            f"The labels of this binary cross-entropy run from {labels.min():.3g} to {labels.max():.3g}. No sigmoid "
            f"reaches the {outside:.0%} of them outside [0, 1], and for those the loss falls without end."
        )
        yield tail.evidence("unreachable_targets", detail, node)


def _out_of_reach(tail: _Tail, node: Node) -> Iterator[Evidence]:
    sides = tail.sides(node) if tail.sizes_of(node) else None
    last = tail.maker(sides[0]) if sides else None
    outputs = _array(sides[0]) if sides else None
    if not sides or not last or last.op not in traits.RANGES or outputs is None or outputs.shape != sides[1].shape:
        return
    if last.op == "Softmax" and (outputs == 1).all():
        return  # Over one unit it is a constant, which `zero_gradient` says better.
    (low, high), counted = traits.RANGES[last.op], _counted(node, outputs.shape)
    targets = sides[1][counted].astype(float)
    excess = targets - np.clip(targets, low, high)
    if targets.size < thresholds.ENTRIES_FOR_A_DIRECTION or np.mean(excess != 0) < thresholds.SHARE_OUTSIDE:
        return
    floor = float(np.mean(excess**2))
    if floor > thresholds.OUT_OF_REACH * np.var(targets) > 0:
        detail = (
            f"{last.op} gives values in [{low:g}, {high:g}], and the targets run from {targets.min():.3g} to "
            f"{targets.max():.3g}. {np.mean(excess != 0):.0%} of them are out of reach, so the mean squared error "
            f"cannot fall below {floor:.3g}."
        )
        yield tail.evidence("unreachable_targets", detail, node, last)


def weigh_broadcasts(span: Span, broadcasts: list[Evidence]) -> None:
    """Says what a broadcast does to a loss that is just the summed size of the difference."""
    if not broadcasts:
        return
    tail = _Tail(span)
    for evidence, node in itertools.product(broadcasts, tail.nodes):
        sizes = tail.sizes_of(node) if (node.op, node.site) == (evidence.op, evidence.site) else []
        sides = tail.sides(node) if sizes and all(tail.leads_to(size, traits.TOTALS, 1) for size in sizes) else None
        if sides and np.var(sides[1]) and sides[0].shape != sides[1].shape and not evidence.facts:
            evidence.facts = {"likely_cause": True}
            evidence.detail += (
                f" Each output is compared with all targets, so the best output is their mean, {sides[1].mean():.3g}, "
                f"for every input, and the mean squared error cannot fall below {np.var(sides[1]):.3g}."
            )
