"""Whether an example with a weight of zero stays out of the loss.

Its label is changed, and the step is replayed. Its features may well count, as in batch statistics or a second loss.
"""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ....records.arrays import Array
from ....records.evidence import Invariant
from .. import traits
from ..step.model import Node, Value, ancestors, shape_text
from .input_roles import Changed, InputRoles, Meeting, array_of, shift_of, size_of, tensor_like


def check(roles: InputRoles) -> Iterator[Invariant]:
    given = roles.declared.sample_weights
    used = {value for node in ancestors(roles.step.targets) for value in node.inputs} if given else set()
    unused = [weights for value, weights in given.items() if value not in used]
    for meeting in roles.meetings:
        if meeting.node.op in traits.LOOKUPS:  # Its indices may sort the batch.
            continue
        later = roles.after(meeting.node.outputs)
        for weights in unused:
            if _hides(weights, meeting):
                yield _result(roles, meeting, weights, "weights_unused", None)
        losses = {value for node in (meeting.node, *later) for value in node.outputs}
        for node in later:
            factors = [value for value in node.inputs if roles.is_plain_data(value)]
            if node.op in traits.MULTIPLIES and factors and _hides(array_of(factors[0]), meeting):
                loss = next(value for value in node.inputs if value in losses)
                yield _weighted(roles, meeting, node, loss, factors[0])


def _hidden(weights: Array) -> Array:
    return np.squeeze(weights) == 0


def _hides(weights: Array, meeting: Meeting) -> bool:
    hidden = _hidden(weights)
    fits = hidden.ndim and (meeting.label.shape or ())[: hidden.ndim] == hidden.shape
    return bool(fits and hidden.any() and not hidden.all() and np.all(weights >= 0))


def _weighted(roles: InputRoles, meeting: Meeting, node: Node, loss: Value, weights: Value) -> Invariant:
    """Where the weights pair off with the losses, labels that still count do so in another term, by design."""
    if size_of(loss) == 1:
        return _result(roles, meeting, array_of(weights), "weights_after_mean", None)
    if size_of(node.outputs[0]) > size_of(loss) == size_of(weights):
        return _result(roles, meeting, array_of(weights), "weights_broadcast", node)
    return Invariant(measured=True)


def _result(roles: InputRoles, meeting: Meeting, weights: Array, cause: str, blamed: Node | None) -> Invariant:
    hidden, labels = _hidden(weights), array_of(meeting.label).copy()
    each = labels.reshape(hidden.size, *labels.shape[hidden.ndim :])
    other = next((label.copy() for label in each if not np.array_equal(label, each[0])), None)
    if other is None:
        return Invariant(reason="all labels of the batch are equal")
    first = each[0].copy()
    for index in np.flatnonzero(hidden):
        each[index] = other if np.array_equal(each[index], first) else first
    changed: Changed = {meeting.label: tensor_like(meeting.label, labels)}
    later = [meeting.node, *roles.after(meeting.node.outputs)]
    for node in later:
        roles.run(node, changed)
    if not any(shift_of(target, changed).any() for target in roles.step.targets):
        return Invariant(measured=True)
    total = next((node for node in later if size_of(node.outputs[0]) < hidden.size), later[-1])
    node = blamed or total
    shapes = " and ".join(shape_text(value.shape or ()) for value in node.inputs)
    why = {
        "weights_unused": f"Keras gives the step sample weights, and {node.op} adds up the losses without them.",
        "weights_after_mean": f"{node.op} adds up the losses before the sample weights are applied.",
        "weights_broadcast": f"{node.op} broadcasts {shapes}, so each loss gets every weight.",
    }[cause]
    effect = f"Other labels for the {np.count_nonzero(hidden)} of {hidden.size} with a weight of zero change the loss."
    return Invariant(measured=True, evidence=[roles.evidence("mask_ignored", cause, f"{why} {effect}", node)])
