"""Finds a kernel that gives two outputs for one input, by running each op again."""

from __future__ import annotations

import time

from ....records import arrays
from ....records.evidence import Evidence
from ..compat import tensors
from ..step import model
from ..step.model import Node, Step
from ..step.span import REFUSALS, Unreplayable, execute, is_pure

_CALLS = 6
_SECONDS = 30


def explain(step: Step) -> tuple[Evidence, Node] | None:
    deadline = time.monotonic() + _SECONDS
    nodes = model.ancestors(step.gradients, since=step.since)
    for node in filter(is_pure, nodes):
        if time.monotonic() > deadline:
            return None
        try:
            inputs = [value.tensor for value in node.inputs]
            outputs = {arrays.digest(tensors.to_numpy(execute(node, inputs)[0])) for _ in range(_CALLS)}
        except (Unreplayable, *REFUSALS):
            continue
        if len(outputs) > 1:
            detail = f"{node.op} gave {len(outputs)} different outputs in {_CALLS} calls on the same inputs."
            evidence = Evidence("run_to_run", "kernel", detail, step.id, node.op, node.site)
            evidence.path = model.around(node, nodes)
            return evidence, node
    return None
