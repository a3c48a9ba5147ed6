"""The ops that a step uses, and its suspicious broadcasts."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from ....records import Site, arrays
from ....records.evidence import Evidence, UsedOp
from .. import traits
from ..compat.tensors import to_numpy
from ..step import model
from ..step.model import Node, Step
from ..step.span import Span, execute, is_pure

_SHUFFLES = 8


def used_ops(step: Step, random: np.random.RandomState) -> list[UsedOp]:
    used: dict[tuple[str, bool | None], UsedOp] = {}
    for node in model.ancestors(step.gradients + step.targets, since=step.since):
        if node.op in traits.LOOKUPS and not (node.backward and node.outputs[0].is_float):
            continue  # Only a lookup that is differentiated leads to a scatter.
        training = node.attrs.get("is_training")
        entry = used.setdefault((node.op, training), UsedOp(node.op, node.site, 0, training))
        entry.count += 1
        if node.op in traits.SUM_OVER_THE_BATCH and entry.count == 1 and is_pure(node):
            entry.simulated = _spread_over_orders(node, random)
    return list(used.values())


def _spread_over_orders(node: Node, random: np.random.RandomState) -> float | None:
    """The relative change in the op's output when the examples of the batch come in other orders."""
    recorded, spread = arrays.computable(node.outputs[0].array()), 0.0
    for _ in range(_SHUFFLES):
        order = random.permutation(len(node.inputs[0].array()))
        inputs = [tf.gather(v.tensor, order) if v.is_float else v.tensor for v in node.inputs]
        output = arrays.computable(to_numpy(execute(node, inputs)[0]))
        spread = max(spread, arrays.norm(output - recorded) / (arrays.norm(recorded) or 1.0))
    return spread or None


def broadcasts(span: Span) -> list[Evidence]:
    dependent = {*span.entries, *(value for node in span.nodes for value in node.outputs)}
    found: dict[Site | None, Evidence] = {}
    for node in span.nodes:
        if node.op not in traits.PAIRWISE or node.forward or sum(value in dependent for value in node.inputs) != 1:
            continue
        row, column = sorted(node.inputs, key=lambda value: len(value.shape or ()))
        size = row.shape[0] if row.shape and len(row.shape) == 1 else 0
        meant = column.node is not None and column.node.op in traits.ADD_AN_AXIS
        if size > 1 and column.shape == (size, 1) and not meant:
            detail = (
                f"{node.op} pairs shape ({size},) with ({size}, 1), so every entry meets every other: ({size}, {size})."
            )
            evidence = Evidence("broadcast", "outer_pairing", detail, span.step.id, node.op, node.site)
            evidence.path = model.around(node, span.nodes)
            found.setdefault(node.site, evidence)
    return list(found.values())
