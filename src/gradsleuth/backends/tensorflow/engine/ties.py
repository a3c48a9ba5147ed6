"""Finds a copy of a weight that stands in for the weight itself, and is left behind as the weight trains."""

from __future__ import annotations

import numpy as np

from ....records import Site, arrays
from ....records.arrays import Array
from ....records.evidence import Evidence
from .. import traits
from ..step import model
from ..step.model import Node, Source, Step, Value
from ..step.span import Span


class Ties:
    """A tie applies one weight twice on one path, as a decoder applies its encoder's kernel.

    So a copy is suspect only where it is multiplied with what the weight itself has produced. A snapshot that runs
    beside the model, such as a target network or an anchor, never is.
    """

    def __init__(self) -> None:
        self._copied_at: dict[tuple[str, str], Site | None] = {}  # By the source's name and the copy's entries.

    def stale_copies(self, span: Span) -> list[Evidence]:
        """To be called at a loop's first step, when a copy still equals its weight, and again at a later one."""
        learned = {*span.entries, *(value for node in span.nodes for value in node.outputs)}
        found = []
        for node in (node for node in span.nodes if node.op in traits.MIXES and not node.forward):
            for constant in (value for value in node.inputs if value not in learned and value.tensor is not None):
                for source, weight in _weights_behind(node, span, constant):
                    key = source.name, _entries(constant.array())
                    if key[1] == _entries(weight):
                        self._note_copy(key, span.step, constant, source)
                    elif key in self._copied_at:
                        found.append(_evidence(span, node, source, self._copied_at[key]))
        return found

    def _note_copy(self, key: tuple[str, str], step: Step, constant: Value, source: Source) -> None:
        history = model.ancestors([constant])
        if any(node.op in traits.STOPS or (node.op == traits.READ and node.time > step.since) for node in history):
            return  # Another variable, or one that is read at each step.
        reads = [node for node in history if _reads(node, source)]
        escapes = [escape for escape in step.escapes if escape.time < step.since]
        left = [e for e in escapes if any(_reads(node, source) for node in model.ancestors([e.value]))]
        if reads or left:
            self._copied_at.setdefault(key, reads[0].site if reads else left[-1].site)


def _reads(node: Node, source: Source) -> bool:
    return node.op == traits.READ and node.inputs[0] is source.value


def _weights_behind(node: Node, span: Span, constant: Value) -> list[tuple[Source, Array]]:
    alike = [value for value in span.entries if np.prod(value.shape or ()) == np.prod(constant.shape or ())]
    behind = {v for part in model.ancestors(node.inputs, since=span.step.since) for v in part.inputs} if alike else ()
    return [(span.entries[value], value.array()) for value in alike if value in behind and value.tensor is not None]


def _entries(array: Array) -> str:
    """The same for any transposed or reshaped copy."""
    return arrays.digest(np.sort(arrays.computable(array), axis=None))


def _evidence(span: Span, use: Node, source: Source, copied_at: Site | None) -> Evidence:
    detail = (
        f"This line reads {source.name} once, and the {use.op} that uses the result keeps those starting values "
        "while the weight trains. So the two uses are not tied."
    )
    evidence = Evidence("untrained_variable", "stale_copy", detail, span.step.id, use.op, copied_at or use.site)
    evidence.sources, evidence.related = [source.name], list(filter(None, [use.site]))
    evidence.path = model.around(use, span.nodes)
    return evidence
