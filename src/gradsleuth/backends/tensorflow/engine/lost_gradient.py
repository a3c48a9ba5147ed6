"""Finds the op from which on an update no longer depends on the gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....records.evidence import Evidence
from ..compat.tensors import to_numpy
from ..step import model
from ..step.model import Step, Value
from ..step.span import execute, is_pure


def explain(step: Step) -> Evidence | None:
    """Runs the ops between the gradient and the writes again, with the gradient negated."""
    written = [value for write in step.writes for value in write.inputs]
    nodes = model.ancestors(written, through_writes=True, since=step.time)
    changed: dict[Value, Any] = {value: -value.tensor for value in step.gradients if value.tensor is not None}
    blamed = None
    for node in (node for node in nodes if is_pure(node) and any(value in changed for value in node.inputs)):
        outputs = execute(node, [changed.get(value, value.tensor) for value in node.inputs])
        new = {v: tensor for v, tensor in zip(node.outputs, outputs) if not np.array_equal(to_numpy(tensor), v.array())}
        changed.update(new)
        if not new and node.outputs[0].is_float:
            blamed = node
    if blamed is None or any(value in changed for value in written):
        return None
    evidence = Evidence(
        "misapplied_gradient", "", f"The gradient is lost at {blamed.op}.", step.id, blamed.op, blamed.site
    )
    evidence.path = model.around(blamed, nodes)
    return evidence
