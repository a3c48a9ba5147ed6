"""Which forward op an error of the backward pass belongs to."""

from __future__ import annotations

from ....records.evidence import Evidence
from ..step import model
from ..step.model import Node, Step


def explain(step: Step) -> Evidence | None:
    history = model.ancestors(step.targets, since=step.since)
    # A result of the wrong shape raises only in whichever op receives it.
    misshapen = next((node for node in reversed(history) if _gives_another_shape(node)), None)
    node = misshapen or step.failed
    if node is None:
        return None
    node = node if node.custom else node.origin
    op = node.custom.name if node.custom else node.op
    if misshapen:
        cause, detail = "custom_gradient", f"The custom gradient of {op} returns another shape than its input has."
    elif node.custom:
        cause, detail = "custom_gradient", f"It comes from the custom gradient of {op}, which is used here."
    else:
        cause, detail = "op_gradient", f"It comes from the gradient of this {op}."
    evidence = Evidence("backward_error", cause, detail, step.id, op, node.site or step.site)
    evidence.related = [site for site in (node.custom and node.custom.defined_at, step.site) if site]
    evidence.path = model.around(node, history) if node.outputs else []
    return evidence


def _gives_another_shape(node: Node) -> bool:
    pairs = zip(node.inputs, node.backward.results) if node.custom and node.backward else ()
    return any(
        result and None not in (value.shape, result.shape) and value.shape != result.shape for value, result in pairs
    )
