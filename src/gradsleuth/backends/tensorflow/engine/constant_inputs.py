"""Follows a tensor that is the same for every example back to the op that made it so."""

from __future__ import annotations

import numpy as np

from .. import traits
from ..step import model
from ..step.model import Node, Value
from ..step.span import Span


def explain(value: Value, span: Span) -> tuple[Node, str] | None:
    """None unless the examples were already alike before they met any weight."""
    rows = value.shape[0] if value.shape and len(value.shape) > 1 else 0
    if rows < 2 or not _is_alike(value, rows):
        return None
    differentiated = set(span.nodes)
    history = model.ancestors([value], since=span.step.since)
    for node in history:
        if node not in differentiated and node.outputs and _is_alike(node.outputs[0], rows):
            given = [one.array() for one in node.inputs if _has(one, rows) and not _is_alike(one, rows)]
            if given and node.op not in traits.SHAPE_ONLY:
                before = f"{given[0].min():.3g} to {given[0].max():.3g}"
                return node, f"This {node.op} turns inputs from {before} into the same values for every example."
    first = next((node for node in history if node in differentiated and node.op in traits.MIXES), None)
    data = [one for one in first.inputs if one not in span.entries and _has(one, rows)] if first else []
    if first and data and not np.any(data[0].array()):
        return first, f"This {first.op} gets inputs that are all zero, so no later layer can tell the examples apart."
    return None


def _has(value: Value, rows: int) -> bool:
    return value.shape is not None and len(value.shape) > 1 and value.shape[0] == rows and value.array() is not None


def _is_alike(value: Value, rows: int) -> bool:
    return _has(value, rows) and bool(np.all(value.array() == value.array()[:1]))
