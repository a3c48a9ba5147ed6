"""Follows a NaN or Inf back from the gradient, the loss or an update, so that a masked one is never blamed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence
from .. import traits
from ..step import model
from ..step.model import Node, Step, Value

_WORDS = {"nan": "NaN", "inf": "Inf"}


def explain(step: Step) -> tuple[Evidence, Node | None] | None:
    """The evidence, and the op that made the first bad value."""
    start = _worst_result(step)
    return _explain_from(start, step) if start else None


def explain_value(value: Value, step: Step) -> Evidence:
    return _explain_from(value, step)[0]


def bad_input(step: Step) -> Value | None:
    """The earliest bad value behind the step's results, unless it is a variable's."""
    start = _worst_result(step)
    value = _trail_from(start)[-1][0] if start else None
    return None if value and value.node and value.node.op == traits.READ else value


def _worst_result(step: Step) -> Value | None:
    start = next((value for value in step.gradients if value.bad == "nan"), None)
    return start or next((value for value in [*step.gradients, *step.targets] if value.bad), None)


def _trail_from(start: Value) -> list[tuple[Value, Array]]:
    trail = [(start, _bad_entries(start))]
    while len(trail) < 1_000_000:
        earlier = _earlier(*trail[-1])
        if earlier is None:
            break
        trail.append(earlier)
    return trail


def explain_write(step: Step) -> Evidence | None:
    """None where a fused op makes the bad value inside the variable."""
    written = [value for write in step.writes for value in write.inputs]
    earlier = (
        node for node in model.ancestors(written, through_writes=True, since=step.time) if node.op in traits.WRITES
    )
    start = next((value for value in written + [v for node in earlier for v in node.inputs] if value.bad), None)
    if start is None:
        return None
    evidence = _explain_from(start, step)[0]
    evidence.cause = "update" if evidence.cause in ("domain", "overflow") else evidence.cause
    return evidence


def _explain_from(start: Value, step: Step) -> tuple[Evidence, Node | None]:
    trail = _trail_from(start)
    value, wanted = trail[-1]
    turned = [(v, w) for v, w in trail if v.bad == "nan" and v.node]
    if value.node is None and value.bad == "inf" and turned and not _is_data(value):
        value, wanted = turned[-1]  # An infinite constant is a mask. The fault is the op that made a NaN of it.
    evidence = _from_outside(value) if value.node is None or not value.node.inputs else _from_op(value, wanted, step)
    evidence.at, evidence.sources = step.id, [s.name for s in step.sources if s.gradient and s.gradient.bad]
    return evidence, value.node


def _is_data(value: Value) -> bool:
    array = value.array()
    return array is not None and array.size > 1 and bool(np.any(array[np.isfinite(array)] != 0))


def _bad_entries(value: Value) -> Array | None:
    array = value.array()
    return None if array is None else ~np.isfinite(arrays.computable(array))


def _earlier(value: Value, wanted: Array | None) -> tuple[Value, Array | None] | None:
    """The input whose bad entries caused the wanted ones."""
    node = value.node
    if node is None:
        return None
    inputs = node.inputs[: len(node.outputs)] if node.op == traits.CUSTOM else node.inputs
    if node.op in traits.V1_JOINS:  # What lies inside could not be fetched, so look at what went in.
        inputs = _nearest_kept(node)
    inputs = [v for write in node.after for v in write.inputs] + inputs
    options = []
    for index, candidate in enumerate(inputs):
        if candidate.bad:
            reaching = _reaching(node, index, candidate, wanted)
            if reaching is None or reaching.any():
                options.append((candidate, reaching))
    return min(options, key=lambda option: option[0].time, default=None)


def _nearest_kept(node: Node) -> list[Value]:
    found = list(node.inputs)
    seen = set(found)
    for value in found:
        behind = [v for v in value.node.inputs if v not in seen] if value.node and value.tensor is None else []
        seen.update(behind)
        found += behind
    return [value for value in found if value.tensor is not None]


def _reaching(node: Node, index: int, candidate: Value, wanted: Array | None) -> Array | None:
    bad = _bad_entries(candidate)
    if bad is None or wanted is None or node.op not in traits.ELEMENTWISE:
        return bad
    if node.op in traits.SELECTS and node.inputs[0].array() is not None:
        condition = node.inputs[0].array()
        if node.op == "Select":
            condition = condition.reshape(condition.shape + (1,) * (wanted.ndim - condition.ndim))
        wanted = wanted & (condition if index == 1 else ~condition)
    hit = wanted & bad
    return hit if hit.shape == bad.shape else bad & hit.any()


def _from_outside(value: Value) -> Evidence:
    return Evidence(
        "non_finite", "input", f"The data that comes in here already holds {_WORDS[value.bad]}.", site=value.site
    )


def _from_op(value: Value, wanted: Array | None, step: Step) -> Evidence:
    node = value.node
    assert node is not None
    origin = node.origin
    if node.op == traits.READ or node.op in traits.PIPELINE_OUTPUTS:
        what = "This variable" if node.op == traits.READ else "The data that comes in here"
        return Evidence("non_finite", "input", f"{what} already holds {_WORDS[value.bad]}.", op=node.op, site=node.site)
    if node.op in traits.V1_JOINS or (node.op in traits.RUN_FUNCTIONS and node.op not in traits.CALLS):
        detail = f"The {_WORDS[value.bad]} comes out of this loop or cond, whose inner values a session cannot fetch."
        return Evidence("non_finite", "unknown", detail, site=node.site or origin.site)
    position = None if wanted is None or not wanted.any() else np.unravel_index(np.argmax(wanted), wanted.shape)
    operands = [_operand(v, position, value.shape) for v in node.inputs if v.is_float]
    made = f"{node.op}({', '.join(operands)}) gives {_WORDS[value.bad]}"
    overflow = value.bad == "inf" and _is_overflow(node, position, value)
    if overflow:
        made += f", past the largest {value.dtype.name}"
    if node.forward:
        forward_inputs = ", ".join(_operand(v, position, value.shape) for v in origin.inputs if v.is_float)
        name = origin.custom.name if origin.custom else origin.op
        detail = f"In the gradient of {name}({forward_inputs}): {made}."
    else:
        detail = f"{made}."
    masked = node.forward is not None and not any(target.bad for target in step.targets)
    if node.op in traits.NEED_DEFINITE_INPUT and node.inputs[0].tensor is not None:
        matrices = np.asarray(arrays.computable(node.inputs[0].array()), np.complex128)
        eigenvalues = np.linalg.eigvalsh(matrices)
        detail = (
            f"{node.op} gives NaN, because its matrix is not positive definite in {value.dtype.name}: "
            f"the eigenvalues range from {eigenvalues.min():.3g} to {eigenvalues.max():.3g}."
        )
        cause = "not_positive_definite"
    elif masked and _unselected(origin, step):
        detail += " tf.where hides that entry from the value, but its gradient is 0 times Inf."
        cause = "masked_branch"
    else:
        only_backward = node.forward and not any(output.bad == "nan" for output in origin.outputs)
        cause = "overflow" if overflow else "infinite_slope" if only_backward else "domain"
    evidence = Evidence("non_finite", cause, detail, op=origin.op, site=node.site or origin.site)
    evidence.facts = {
        "inputs": operands,
        "made_by": node.op,
        "dtype": value.dtype.name,
        "in_backward_pass": bool(node.forward),
    }
    evidence.path = model.around(origin, model.ancestors(step.targets))
    return evidence


def _unselected(origin: Node, step: Step) -> bool:
    selects = [node for node in model.ancestors(step.targets, since=origin.time) if node.op in traits.SELECTS]
    return any(origin in model.ancestors(node.inputs[1:], since=origin.time) for node in selects)


def _is_overflow(node: Node, position: Any, output: Value) -> bool:
    """Inf from inputs that are all in the op's domain, as opposed to a division by zero or log(0)."""
    if node.op in traits.HAVE_POLES:
        return False
    if node.op not in traits.ELEMENTWISE or position is None:
        return node.op != "RealDiv"
    entries = [
        np.broadcast_to(v.array(), output.shape or ())[position]
        for v in node.inputs
        if v.is_float and v.array() is not None
    ]
    return all(entry != 0 for entry in entries)


def _operand(value: Value, position: Any, shape: tuple[int, ...] | None) -> str:
    array = value.array()
    if array is None or not array.size:
        return "?"
    array = arrays.computable(array)
    if array.size == 1:
        return f"{array.reshape(-1)[0]:.4g}"
    if position is not None and array.shape == shape:
        return f"{array[position]:.4g}"
    return f"{array.real.min():.4g} to {array.real.max():.4g}"
