"""Which steps the oracle takes: each path through the code, and as many more as a fixed amount of work allows."""

from __future__ import annotations

import math

import numpy as np

from .... import thresholds
from ..step.model import Node
from ..step.span import Span

_OPS_KEPT = 400


def _kind(node: Node) -> tuple[object, ...]:
    return node.op, node.site, node.custom and (node.custom.name, node.custom.defined_at)


class Selection:
    def __init__(self) -> None:
        self._paths: dict[str, set[frozenset[object]]] = {}
        self._work: dict[str, float] = {}
        self._room = _OPS_KEPT
        self._has_custom_gradients = False  # Of the user's, which are tried at every step. Swish has TensorFlow's.

    def keeps(self, span: Span) -> bool:
        """Whether a step's trace is among the first few, which are stored."""
        self._room -= len(span.nodes) + 10
        return self._room >= 0

    def takes_a_new_path(self, call: str, span: Span) -> bool:
        """A path is which ops run on which lines, and what feeds each. How often a loop turns makes no new one."""
        path = frozenset(
            (_kind(node), value.node and _kind(value.node)) for node in span.nodes for value in node.inputs
        )
        entries = sum(int(np.prod(value.shape or ())) for node in span.nodes for value in node.outputs + node.inputs)
        self._work[call] = len(span.nodes) + entries / thresholds.ENTRIES_PER_OP
        if span.hides_ops:  # It could not be unrolled, and trying again would be no cheaper.
            self._work[call] = thresholds.WORK_PER_CALL
        self._has_custom_gradients |= any(node.custom and node.custom.defined_at for node in span.nodes)
        known = self._paths.setdefault(call, set())
        new = path not in known
        known.add(path)
        return new

    def skims(self, step: int, steps: int) -> bool:
        """Whether a model is too large to trace at every step, and this step is not among the few."""
        work = sum(self._work.values())
        is_large = work > thresholds.WORK_TO_SKIM and not self._has_custom_gradients
        return is_large and step % math.ceil(work * steps / thresholds.WORK_PER_CALL) != 0

    def can_afford(self, call: str, step: int, steps: int) -> bool:
        """Going by the size of the call's latest span. The steps are spread evenly."""
        return step % max(1, math.ceil(self._work.get(call, 0) * steps / thresholds.WORK_PER_CALL)) == 0
