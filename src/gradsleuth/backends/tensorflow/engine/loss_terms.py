"""Takes a loss apart into the terms that it adds up, each with the factors that lie between it and the target."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ....records import arrays
from ....records.evidence import PENALTY, LossTerm, LossTerms, Scaling
from .. import traits
from ..step.model import Node, Value, ancestors
from ..step.span import Span
from .input_roles import InputRoles, array_of, size_of


def of(span: Span) -> LossTerms:
    step, walk = span.step, _Walk(span)
    terms: list[LossTerm] = []
    for target, upstream in zip(step.targets, step.upstreams):
        factor = float(np.mean(array_of(upstream))) if upstream else 1.0
        terms += walk.terms(target, [Scaling(0, "upstream", step.site, factor)], None)
    draws = (node for node in ancestors(step.targets, since=step.since) if node.op in traits.DRAWS)
    return LossTerms(terms, next((node.site for node in draws), None))


class _Walk:
    """Goes back from the target through sums and constant factors. What it cannot go through is a term."""

    def __init__(self, span: Span) -> None:
        self._nodes = set(span.nodes)
        self._live = {*span.entries, *(value for node in span.nodes for value in node.outputs)}
        self._since = span.step.since
        roles = InputRoles(span.step)
        self._learned, self._penalties = roles.learned, roles.declared.penalties

    def terms(self, value: Value, path: list[Scaling], mass: float | None) -> Iterator[LossTerm]:
        node = value.node if value.node in self._nodes else None
        live = [given for given in node.inputs if given in self._live] if node else []
        if node is None or value in self._penalties:
            yield self._term(value, path, mass)
            return
        here = Scaling(node.time, node.op, node.site, 1.0)
        if node.op in traits.JOIN_TERMS and all(size_of(given) == 1 for given in node.inputs):
            for given in live:
                yield from self.terms(given, [*path, here], mass)
        elif node.op in traits.TOTALS:
            here.factor = size_of(value) / size_of(live[0]) if node.op == "Mean" and size_of(live[0]) else 1.0
            yield from self.terms(live[0], [*path, here], mass and mass * size_of(live[0]) / size_of(value))
        elif node.op == "L2Loss":
            yield self._term(live[0], [*path, here], None)
        elif node.op in traits.KEEP_TERMS and len(live) == 1:
            yield from self.terms(live[0], [*path, here], mass)
        elif len(live) == 1 and self._scales(node, live[0]):
            here.factor, weights = self._factor(node, live[0])
            if weights is not None:
                mass = weights * (mass / size_of(value) if mass else 1.0)
            yield from self.terms(live[0], [*path, here], mass)
        else:
            yield self._term(value, path, mass)

    @staticmethod
    def _scales(node: Node, live: Value) -> bool:
        if node.op in traits.SELECTS:
            return not any(array_of(value).any() for value in node.inputs[1:] if value is not live)
        return node.op in traits.MULTIPLIES or (node.op in traits.DIVISIONS and node.inputs[0] is live)

    def _factor(self, node: Node, live: Value) -> tuple[float, float | None]:
        """What all entries are multiplied by, and the sum of the weights that they have beside that."""
        constant = next(value for value in node.inputs if value is not live)
        factors = np.abs(arrays.computable(array_of(constant))).astype(np.float64)
        if node.op in traits.DIVISIONS:
            factors = np.divide(1.0, factors, out=np.zeros_like(factors), where=factors != 0)
        if node.op in traits.SELECTS and live is node.inputs[2]:
            factors = 1 - factors
        if factors.size == 1:
            return float(factors.item()) * size_of(node.outputs[0]) / max(size_of(live), 1), None
        # Keras divides a mask by its count before it applies it.
        levels = np.unique(factors[factors != 0])
        divided = any(part.op in traits.DIVISIONS for part in ancestors([constant], since=self._since))
        factor = float(levels[0]) if divided and len(levels) == 1 else 1.0
        return factor, float(np.sum(factors)) / factor * size_of(node.outputs[0]) / factors.size

    def _term(self, value: Value, path: list[Scaling], mass: float | None) -> LossTerm:
        op = PENALTY if value in self._penalties else value.node.op if value.node else ""
        array = arrays.computable(array_of(value))
        mass = size_of(value) if mass is None else mass
        magnitude, of_data = float(np.sum(np.abs(array))), value in self._learned
        return LossTerm(op, value.site, list(array.shape), mass, magnitude, arrays.digest(array), of_data, path)
