"""What a constant does in a target. That decides whether it is a fault that it depends on the sources.

A term that is only added has no purpose without a gradient. A target, a weight on the loss, or a state that is
carried on is meant to be held fixed. Any other use is part of the function that was to be differentiated.
"""

from __future__ import annotations

import numpy as np

from .... import thresholds
from ....records import arrays
from ....records.evidence import DELIBERATE, FACTOR, PART, STATE, TARGET, TERM
from .. import traits
from ..step import model
from ..step.model import Node, Value
from ..step.span import Span


class Roles:
    def __init__(self, span: Span) -> None:
        self._span = span
        self._live = {*span.entries, *(value for node in span.nodes for value in node.outputs)}
        self._users: dict[Value, list[Node]] = {}
        for node in span.nodes:
            for value in node.inputs:
                self._users.setdefault(value, []).append(node)

    def of(self, constant: Value, made_from: list[Value]) -> str:
        """`made_from` are the tensors that it was computed from, outside the tape."""
        roles = {self._at(node, constant, made_from) for node in self._users.get(constant, ()) if not node.forward}
        if constant in self._span.step.targets:
            roles.add(TERM)
        # Beside a use as a target or factor, an added copy belongs to the same formula, as in a KL divergence.
        return next((role for role in (PART, *DELIBERATE, TERM) if role in roles), STATE)

    def _at(self, node: Node, constant: Value, made_from: list[Value]) -> str:
        later = self._after(node)
        if self._meets_its_own_copy(node, constant):
            return TARGET
        if node.op in traits.ADDS_UP and all(self._is_linear(part) for part in later):
            return TERM if self._is_weighted_evenly(later) else TARGET
        if self._is_a_formula(made_from):
            return PART
        in_the_model = any(part.op in traits.MIXES for part in later)
        if node.op in traits.COMPARES and not in_the_model:
            return TARGET
        if node.op in traits.SCALES and all(
            self._is_linear(part) or part.op in traits.KEEPS_A_FACTOR for part in later
        ):
            return FACTOR
        return STATE if self._enters_the_same_weights(node, made_from) else PART

    def _after(self, node: Node) -> list[Node]:
        found, pending = {node: None}, [node]
        while pending:
            for user in (user for value in pending.pop().outputs for user in self._users.get(value, ())):
                if user not in found:
                    found[user] = None
                    pending.append(user)
        return list(found)[1:]

    def _is_linear(self, node: Node) -> bool:
        live = [value in self._live for value in node.inputs]
        return node.op in traits.ADDS_UP or (
            node.op in traits.SCALES and sum(live) == 1 and (live[0] or node.op == "Mul")
        )

    def _is_weighted_evenly(self, later: list[Node]) -> bool:
        """A mask is even. Probabilities are not: they make an expectation, in which the constant is a baseline."""
        weights = (v.array() for node in later if node.op in traits.SCALES for v in node.inputs if v not in self._live)
        return all(array is None or np.unique(array[array != 0]).size <= 1 for array in weights)

    def _meets_its_own_copy(self, node: Node, constant: Value) -> bool:
        """As old log-probabilities do, until the weights have moved."""
        own = constant.array()
        others = [value.array() for value in node.inputs if value in self._live]
        if node.op not in traits.CONTRASTS or own is None or not others or np.shape(others[0]) != own.shape:
            return False
        gap = arrays.norm(np.asarray(arrays.computable(others[0]) - own))
        return gap <= thresholds.OLD_COPY * arrays.norm(own)

    def _is_a_formula(self, made_from: list[Value]) -> bool:
        """Entry by entry from a source, as `exp(-0.4 * t)` is. What a model puts out has met data."""
        sources = {source.value for source in self._span.step.sources}

        def size(value: Value) -> int:
            return int(np.prod(value.shape or ()))

        def is_formula(value: Value, depth: int = 50) -> bool:
            node = value.node
            if value in sources or (node and node.op == traits.READ):
                return value in sources or bool(node and node.inputs[0] in sources)
            plain = (
                node
                and depth
                and (node.op in traits.ELEMENTWISE or node.op in traits.SMOOTH_MAPS or node.op == "StridedSlice")
            )
            inputs = node.inputs if node and plain else []
            return any(
                size(given) >= size(value) and is_formula(given, depth - 1) for given in inputs if given.is_float
            )

        return bool(made_from) and all(map(is_formula, made_from))

    def _enters_the_same_weights(self, node: Node, made_from: list[Value]) -> bool:
        """As the next observation or hidden state does."""

        def variables(nodes: list[Node]) -> set[Value]:
            return {part.inputs[0] for part in nodes if part.op == traits.READ}

        met = variables(model.ancestors([value for value in node.inputs if value in self._span.entries]))
        return node.op in traits.MIXES and bool(met & variables(model.ancestors(made_from)))
