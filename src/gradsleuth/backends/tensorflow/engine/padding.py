"""Whether padded positions stay out of the gradient.

The values at those positions are changed, and the step is replayed. If the loss does not move, neither can its
gradient. If it does, a backward pass shows the last op through which a padded position reaches the loss.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence, Invariant
from .. import traits
from ..compat.tensors import to_numpy
from ..step.model import Node, Value
from ..step.span import Span, span_of
from .input_roles import Changed, InputRoles, array_of, operands, shift_of, size_of, tensor_like
from .replay import Replay, rms

Padding = Array  # True at the padded positions of a batch of sequences or images.


@dataclass
class _Leak:
    node: Node
    value: Value  # The input whose padded positions it passes on.


def check(roles: InputRoles, random: np.random.RandomState) -> Iterator[Invariant]:
    """One result for the masks that Keras carries, or else one for each that the script applies itself."""
    declared = roles.declared.masks
    carried = {value: ~kept for value, kept in declared.items() if value in roles.users and _fits(value, ~kept)}
    if carried:
        trial = _Trial(roles, carried, set(), random)
        result = trial.result()
        yield result if result.evidence else trial.after_recurrent_layers() or result
        return
    for features in roles.features:
        padding, masks = _padding_of(features, roles)
        if masks:
            tables = (node for node in roles.layers if node.op in traits.LOOKUPS)
            embedded = [node.outputs[0] for node in tables if features in roles.behind(node.inputs)]
            starts = [features] if features.is_float else [value for value in embedded if _fits(value, padding)]
            if starts:
                yield _Trial(roles, dict.fromkeys(starts, padding), masks, random).result()


def _fits(value: Value, padding: Padding) -> bool:
    is_sequence = padding.ndim > 1 and padding.shape[1] > 1 and padding.any() and not padding.all()
    return bool(is_sequence and value.is_float and (value.shape or ())[: padding.ndim] == padding.shape)


def _pools(node: Node, padding: Padding) -> bool:
    if node.op not in traits.REDUCTIONS or not _fits(node.inputs[0], padding):
        return False
    return bool(np.any(array_of(node.inputs[1]) % len(node.inputs[0].shape or ()) == 1))


def _padding_of(features: Value, roles: InputRoles) -> tuple[Padding, set[Value]]:
    """Positions at the end or the start of the rows that all hold one value, and the masks that mark just those."""
    given = array_of(features)
    if given.ndim < 2:
        return None, set()
    positions = given.reshape(*given.shape[:2], -1)
    marks: dict[bytes, tuple[Padding, set[Value]]] = {}
    for value in roles.users:
        sizes = [size for size in value.shape or () if size != 1]
        if value is features or value in roles.learned or value.tensor is None or sizes != list(given.shape[:2]):
            continue
        mask = array_of(value).reshape(given.shape[:2])
        levels = np.unique(mask)
        for padding in (mask == level for level in levels if len(levels) == 2):
            fill = positions[padding][0]
            turns = np.diff(padding.astype(int), axis=1)
            at_one_end = turns.any() and ((turns >= 0).all() or (turns <= 0).all())
            if at_one_end and np.array_equal(padding, (positions == fill).all(-1)):
                marks.setdefault(padding.tobytes(), (padding, set()))[1].add(value)
    return next(iter(marks.values()), (None, set()))


class _Trial:
    """`marked` are the values whose padding is known, and `masks` those that the script made to hide it."""

    def __init__(
        self, roles: InputRoles, marked: dict[Value, Padding], masks: set[Value], random: np.random.RandomState
    ) -> None:
        self._roles, self._marked, self._masks, self._random = roles, marked, masks, random
        self._nodes = roles.after(marked)
        self._padding = dict(marked)  # Of all later values too, which lose it only when they lose those axes.
        self._changed: Changed = {}
        made = {value for node in self._nodes for value in node.outputs}
        for value in marked.keys() - made:
            self._disturb(value)
        for node in self._nodes:
            roles.run(node, self._changed)
            inherited = next(self._padding[value] for value in operands(node) if value in self._padding)
            if _pools(node, inherited):  # What is left may well have that shape by chance.
                inherited = np.zeros_like(inherited)
            for value in node.outputs:
                self._padding.setdefault(value, inherited)
                if value in marked:
                    self._disturb(value)
                elif value in masks or value.dtype.is_bool:  # A mask that is computed from the values stays as it is.
                    self._changed.pop(value, None)

    def _disturb(self, value: Value) -> None:
        array, padding = to_numpy(self._changed.get(value, value.tensor)).copy(), self._marked[value]
        size = max(rms(arrays.computable(array[~padding])), 1.0)  # A fresh embedding is too small to move the loss.
        noise = self._random.standard_normal(array[padding].shape) * size
        array[padding] += noise.astype(array.dtype)
        self._changed[value] = tensor_like(value, array)

    def result(self) -> Invariant:
        step = self._roles.step
        if not any(shift_of(target, self._changed).any() for target in step.targets):
            return Invariant(measured=True)
        replay = Replay(Span(step, self._nodes), wide=False)
        leaks: list[_Leak] = []
        cotangents = replay.backward(
            replay.upstreams(self._random), visit=lambda *seen: leaks.extend(self._leaks(*seen)), also=self._marked
        )
        leak = next((leak for leak in leaks if leak.value in self._marked), None)
        if leak is None:
            return Invariant(measured=True)
        padding = self._marked[leak.value]
        spills = self._only_spills(leak.value, to_numpy(cotangents[leak.value]))
        if spills and not array_of(leak.value)[padding].any():
            return Invariant(measured=True)  # Zeros at the edge are what a convolution pads with itself.
        evidence = self._spill(leak.value) if spills else self._blame(leak, leaks[0])
        evidence.facts = {"padded": float(np.mean(padding))}
        if evidence.cause != "after_recurrent":  # That is mostly a note, and the steps of such a layer are many.
            move = evidence.facts["gradient_moves"] = self._move_of_the_gradient()
            if move <= thresholds.LEAKS:
                return Invariant(measured=True)
            evidence.detail += f" Other values at the padded positions move the gradient by {move:.1%}."
        return Invariant(measured=True, evidence=[evidence])

    def _move_of_the_gradient(self) -> float:
        replay = Replay(span_of(self._roles.step), wide=False)
        upstreams = replay.upstreams(self._random)
        own = replay.gradients(replay.backward(upstreams))
        moved = replay.gradients(replay.backward(upstreams, {**replay.base, **self._changed}))
        move = np.linalg.norm([arrays.norm(moved[source] - gradient) for source, gradient in own.items()])
        return float(move / (np.linalg.norm([arrays.norm(gradient) for gradient in own.values()]) or 1.0))

    def after_recurrent_layers(self) -> Invariant | None:
        """In some versions of Keras 3 they apply a mask, and return their sequence without it."""
        bare = (value for value in self._roles.declared.sequences if value not in self._marked)
        marked = {value: self._padding[value] for value in bare if value in self._padding}
        marked = {value: padding for value, padding in marked.items() if _fits(value, padding)}
        return _Trial(self._roles, marked, set(), self._random).result() if marked else None

    def _leaks(self, node: Node, _: list[Any], results: list[Any]) -> Iterator[_Leak]:
        """Stops what is harmless from going further back."""
        for index, (value, result) in enumerate(zip(node.inputs, results)):
            padding = self._padding.get(value)
            if result is None or padding is None or not _fits(value, padding):
                continue
            cotangent = to_numpy(result).copy()
            if self._is_harmless(node, value, padding):
                cotangent[padding] = 0
                results[index] = tf.constant(cotangent)
            reach = np.abs(arrays.computable(cotangent))
            counts = reach[padding] > thresholds.NO_SIGNAL * np.max(reach, initial=0.0)
            if np.any(counts & (shift_of(value, self._changed)[padding] > 0)):
                yield _Leak(node, value)

    def _is_harmless(self, node: Node, value: Value, padding: Padding) -> bool:
        """A sum of zeros, or the last step of a recurrent layer that has carried its state over the padding."""
        array = array_of(value)
        if not array[padding].any():
            return self._sums_positions(node, padding)
        after_real = padding[:, 1:] & ~padding[:, :-1]
        is_carried = after_real.any() and np.array_equal(array[:, 1:][after_real], array[:, :-1][after_real])
        return bool(is_carried and node.op in traits.TAKE_A_PART and size_of(node.outputs[0]) < size_of(value))

    def _sums_positions(self, node: Node, padding: Padding) -> bool:
        output = node.outputs[0]
        if node.op in traits.REARRANGE or node.op == "Transpose":
            return all(self._sums_positions(user, padding) for user in self._roles.users.get(output, ()))
        by_position = (output.shape or ())[: padding.ndim] == padding.shape or padding.size in (output.shape or ())[:1]
        by_layer = node in self._roles.layers and by_position  # That gives each position a row of its own.
        return node.op == "Sum" or (node.op in traits.MATRIX_PRODUCTS and not by_layer)

    def _only_spills(self, value: Value, cotangent: Array) -> bool:
        """Whether just the padding next to real positions counts, as under a convolution's window."""
        padding = self._marked[value]
        if padding.ndim != 2 or not any(node.op in traits.WINDOWS for node in self._roles.after([value])):
            return False
        counts = padding & np.reshape(cotangent != 0, (*padding.shape, -1)).any(-1)
        apart = np.abs(np.subtract.outer(*[np.arange(padding.shape[1])] * 2))
        depth = np.array([np.min(apart[:, ~row], axis=1, initial=len(row)) for row in padding])
        return bool(np.max(depth[counts], initial=0) < np.max(depth))

    def _spill(self, value: Value) -> Evidence:
        node = next(node for node in self._roles.after([value]) if node.op in traits.WINDOWS)
        evidence = self._evidence("window", node, f"The window of {node.op} reaches into the padding.")
        evidence.meant = True
        return evidence

    def _blame(self, leak: _Leak, last: _Leak) -> Evidence:
        """`leak` is at the last value that has its mask, and `last` at the last one that has positions."""
        node = leak.node
        if self._masks:
            use = self._failed_use(last)
            if use:
                return self._evidence("misapplied", use, f"{use.op} applies the mask, and the padding still counts.")
            return self._evidence("not_applied", last.node, f"{last.node.op} takes in padded positions, with no mask.")
        if leak.value not in self._roles.declared.masks:
            detail = f"A recurrent layer before it did not pass the mask on, so {last.node.op} takes in padded steps."
            evidence = self._evidence("after_recurrent", last.node, detail)
            evidence.meant = bool(last.node.site and last.node.site.layer)  # The values of the padding do not count.
            return evidence
        what = f"The layer {node.site.layer}" if node.site and node.site.layer else node.op
        detail = f"{what} gets a masked input, and neither applies the mask nor passes it on."
        evidence = self._evidence("lost", node, detail)
        if last.node.site and last.node.site != node.site:
            evidence.related.append(last.node.site)
        return evidence

    def _failed_use(self, leak: _Leak) -> Node | None:
        """A use of the mask that was to keep the padding out of this very op."""
        roles = self._roles
        derived = {value for node in roles.after(self._masks) for value in node.outputs if value not in roles.learned}
        derived |= self._masks
        before, earlier = roles.behind(leak.node.outputs), roles.behind([leak.value])
        for node in reversed(self._nodes):
            is_a_use = node.outputs[0] in before and not derived.isdisjoint(operands(node))
            if is_a_use and (node.outputs[0] not in earlier or self._keeps_padding(node)):
                return node
        return None

    def _keeps_padding(self, use: Node) -> bool:
        """Its result, or a softmax right after it, is to have zeros there and has not."""
        softmax = next((node for node in self._roles.after(use.outputs)[:3] if node.op == "Softmax"), None)
        value = (softmax or use).outputs[0]
        padding = self._padding[value]
        by_query_and_key = (value.shape or ())[-2:] == padding.shape[1:] * 2 and softmax
        return bool(not by_query_and_key and _fits(value, padding) and array_of(value)[padding].any())

    def _evidence(self, cause: str, node: Node, detail: str) -> Evidence:
        return self._roles.evidence("mask_ignored", cause, detail, node)
