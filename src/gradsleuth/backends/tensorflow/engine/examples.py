"""Whether each example is predicted from that example alone.

One example of the batch is changed. If only its own prediction moves, all is well, and that axis is the batch axis.
Otherwise a second replay changes all the other examples, and the first entry that both replays move shows the op at
which examples mix. An op that is meant to mix them, such as a batch statistic, is held still, and the search goes on.
"""

from __future__ import annotations

from typing import Iterator

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records.arrays import Array
from ....records.evidence import Evidence, Invariant
from .. import traits
from ..step.model import Node, Value, shape_text
from ..step.span import Unreplayable
from .input_roles import Changed, InputRoles, array_of, operands, shift_of, size_of, tensor_like

_EXAMPLES = (1, 0)  # The one to change, and another in case that has no effect. The first has two neighbours.
_FEATURES_TRIED = 2
_WHY = {
    "layout": "{op} makes {shape} of {given}, which spreads one example over the rows of others.",
    "misaligned": "After {op}, an example's rows no longer line up with those of the values that they meet.",
    "normalised": "{op} normalises {given} across the batch.",
    "wrong_axis": "{op} works along the batch axis of {given}.",
    "moved_axis": "{op} makes {shape} of {given}, and the layer after it takes the first axis for the batch.",
}


def check(roles: InputRoles) -> Invariant:
    results = []
    varied = (leaf for leaf in roles.features if np.any(array_of(leaf) != array_of(leaf).flat[0]))  # No zero state.
    for features in [leaf for leaf in varied if _batch_axes(roles, leaf)][:_FEATURES_TRIED]:
        try:
            results.append(_check_features(roles, features))
        except Unreplayable as error:
            results.append(Invariant(reason=f"the batch axis was not found: {error}"))
    no_batch = Invariant(reason="no input has an axis of examples that the predictions have too")
    return max(results, key=lambda result: (bool(result.evidence), result.measured), default=no_batch)


def _batch_axes(roles: InputRoles, features: Value) -> list[int]:
    """The first axis, or in time-major code the second. Keras says which, where a model was called."""
    shape = features.shape or ()
    axes = [0, 1] if _rank(features) > 2 and not _model_outputs(roles, shape[0]) else [0]
    leading = {size for value in roles.predictions for size in (value.shape or ())[:2]}
    return [axis for axis in axes if shape[axis] > 2 and any(size % shape[axis] == 0 for size in leading)]


def _rank(features: Value) -> int:
    """Once token ids are embedded."""
    return len(features.shape or ()) + int(features.dtype.is_integer)


def _model_outputs(roles: InputRoles, examples: int) -> list[Value]:
    return [value for value in roles.declared.model_outputs if value.shape and value.shape[0] == examples]


def _check_features(roles: InputRoles, features: Value) -> Invariant:
    trials = []
    for axis in _batch_axes(roles, features):
        tries = (_Trial(roles, features, axis, example) for example in _EXAMPLES)
        trial = next((trial for trial in tries if trial.is_telling), None)
        if trial and not trial.spread():
            return Invariant(measured=True)
        trials.append(trial)
    suspect = next((trial for trial in trials if trial and trial.has_rows), None)
    return suspect.search() if suspect else Invariant(reason="no prediction follows its example")


class _Trial:
    """Takes one axis of one input for the batch axis."""

    def __init__(self, roles: InputRoles, features: Value, axis: int, example: int) -> None:
        self._roles, self._features, self._example = roles, features, example
        rows = np.moveaxis(array_of(features), axis, 0)
        self._count = len(rows)
        # Other examples' values are sure to be valid ones.
        one, others = rows.copy(), np.broadcast_to(rows[example], rows.shape).copy()
        one[example] = next((row for row in rows if not np.array_equal(row, rows[example])), rows[example])
        self._starts = [tensor_like(features, np.moveaxis(array, 0, axis)) for array in (one, others)]
        needed = roles.behind(roles.predictions)
        self._nodes = [node for node in roles.after([features]) if not needed.isdisjoint(node.outputs)]
        self._statistics: list[Node] = []
        self._one: Changed = {features: self._starts[0]}
        self._others: Changed = {}
        for node in self._nodes:
            roles.run(node, self._one)
        self._predictions = [value for value in roles.predictions if value.shape and self._moved(value).any()]

    @property
    def is_telling(self) -> bool:
        return bool(self._predictions)

    @property
    def has_rows(self) -> bool:
        return any(map(self._has_rows, self._predictions))

    def _has_rows(self, value: Value) -> bool:
        return bool(value.shape and value.shape[0] % self._count == 0)

    def _moved(self, value: Value) -> Array:
        return shift_of(value, self._one) > 0

    def spread(self) -> float:
        """How far other examples' predictions have moved, as a part of the whole move. Zero for rounding."""
        rowed = [value for value in self._predictions if self._has_rows(value)] or self._predictions
        worst = max(self._spread_in(shift_of(value, self._one)) for value in rowed)
        return worst if worst > thresholds.LEAKS else 0.0

    def _spread_in(self, shift: Array) -> float:
        """Along the axis that fits best. Where the batch is folded with another axis, an example has several rows."""
        shares = [1.0]
        for axis, size in enumerate(shift.shape[:2]):
            by_row = np.sum(np.square(np.moveaxis(shift, axis, 0).reshape(size, -1), dtype=np.float64), axis=1)
            if size == self._count:
                shares.append(np.delete(by_row, self._example).sum() / (by_row.sum() or 1.0))
            elif axis == 0 and size % self._count == 0:
                shares.append(np.sort(by_row)[: -(size // self._count)].sum() / (by_row.sum() or 1.0))
        return float(min(shares) ** 0.5)

    def search(self) -> Invariant:
        self._one, self._others = ({self._features: start} for start in self._starts)
        mixer = None
        for node in self._nodes:
            self._roles.run(node, self._one)
            if mixer is None:
                self._roles.run(node, self._others)
                if self._mixes(node) and not self._hold_if_meant(node):
                    mixer = node
        spread = self.spread()
        if not spread:
            return Invariant(measured=True)
        ends = [mixer.outputs[0]] if mixer else [value for value in self._predictions if self._has_rows(value)]
        behind = self._roles.behind(ends)
        path = [node for node in self._nodes if not behind.isdisjoint(node.outputs)]
        movers = [node for node in path if node is not mixer and self._moves_rows(node)]
        meant = self._meant(mixer, path, movers)
        if meant:
            return Invariant(reason=meant)
        blamed = self._blame(mixer, path, movers)
        if blamed is None:
            return Invariant(reason="the rows of the predictions are not those of the input")
        return Invariant(measured=True, evidence=[self._evidence(*blamed, mixer, spread)])

    def _mixes(self, node: Node) -> bool:
        return bool(np.any(self._moved(node.outputs[0]) & (shift_of(node.outputs[0], self._others) > 0)))

    # What is meant.

    def _hold_if_meant(self, node: Node) -> bool:
        if node.op in traits.BATCH_NORMS:  # Its own effect on each entry stays.
            output = node.outputs[0]
            for changed in (self._one, self._others):
                own = shift_of(node.inputs[0], changed) > 0
                changed[output] = tf.where(own, changed[output], output.tensor)
            return True
        is_target = node.op in traits.STOPS and self._is_in_the_loss(node)
        if not (is_target or (node.op in traits.REDUCTIONS and self._is_a_statistic(node))):
            return False
        self._statistics.append(node)
        for changed in (self._one, self._others):
            changed.pop(node.outputs[0], None)
        return True

    def _is_a_statistic(self, node: Node) -> bool:
        """It centres or scales the batch, unlike a pooling that layers go on from, or the sum of a softmax."""
        recent = _recent(node.inputs[0], steps=3)
        if any(held.outputs[0] in recent or held.inputs[0] in recent for held in self._statistics):
            return True  # A variance.
        uses = [use.op for use in self._uses_while_reduced(node)]
        if node.op == "Sum":
            return any(op in traits.DIFFERENCES for op in uses) and not any(op in traits.LOGARITHMS for op in uses)
        return not any(op in traits.MIXES or op in traits.JOINS for op in uses)

    def _uses_while_reduced(self, node: Node) -> Iterator[Node]:
        """Up to the ops that join its result with values of single examples again."""
        pending, seen = [node], {node}
        while pending:
            for user in self._roles.users.get(pending.pop().outputs[0], ()):
                if user not in seen:
                    seen.add(user)
                    yield user
                    stays = size_of(user.outputs[0]) < size_of(node.inputs[0]) and user.op not in traits.MIXES
                    if stays or user.op in traits.REARRANGE:
                        pending.append(user)

    def _is_in_the_loss(self, node: Node) -> bool:
        return self._roles.before_a_layer.isdisjoint(node.outputs)

    def _meant(self, mixer: Node | None, path: list[Node], movers: list[Node]) -> str:
        roles = self._roles
        if any(map(self._spans_the_batch, path)) and not any(map(self._scrambles, path)):
            return "an input is the same for all examples, as a table of positions is"
        indexing = [node for node in [*movers, *path[-1:]] if node.op in traits.GO_BY_INDEX]
        by_index = not all(map(self._picks_from_folded_rows, indexing))
        square = (leaf for leaf in roles.leaves if leaf.shape == (self._count, self._count))
        if by_index or not roles.behind(path[-1].outputs).isdisjoint(set(square) - {self._features}):
            return "indices or an adjacency matrix join its rows, as in a graph"
        if mixer is None:
            return ""
        if mixer.op in traits.MATRIX_PRODUCTS and mixer not in roles.layers and len(self._operands_moved(mixer)) == 1:
            return "a matrix joins its rows, as in a graph"
        if _blends(mixer):
            return "it blends examples, as mixup does"
        if self._is_in_the_loss(mixer) and not any(map(self._scrambles, path)):
            one_score_each = all(size_of(value) <= self._count for value in self._operands_moved(mixer))
            if one_score_each or any(self._pairs_rows(node) for node in path if self._is_in_the_loss(node)):
                return "its loss compares the examples of a batch with each other"
        return ""

    def _spans_the_batch(self, node: Node) -> bool:
        """Its rows meet other data along a later axis, so the first axis has the examples of that data."""
        others = [value for value in operands(node) if value not in self._one and value in self._roles.data]
        if node.op in traits.SELECTS or not any(size_of(value) > 1 for value in others):
            return False
        place = self._place(node.outputs[0])
        return bool(place and place[0] > 0)

    def _picks_from_folded_rows(self, node: Node) -> bool:
        """One row for each example, from sequences that were joined end to end."""
        table = node.inputs[0]
        folded = table.node and table.node.op == "Reshape" and self._has_rows(table) and self._is_of_sequences
        one_each = (node.outputs[0].shape or ())[:1] == (self._count,) != (table.shape or ())[:1]
        return bool(node.op in traits.LOOKUPS and folded and one_each)

    @property
    def _is_of_sequences(self) -> bool:
        return _rank(self._features) > 2

    def _operands_moved(self, node: Node) -> list[Value]:
        return [value for value in operands(node) if value in self._one]

    def _pairs_rows(self, node: Node) -> bool:
        """Each row of one operand meets each row of another."""
        given = [value for value in operands(node) if value in self._roles.learned]
        grows = len(given) == 2 and size_of(node.outputs[0]) > max(map(size_of, given))
        return grows or (len(given) == 2 and node.op in traits.MATRIX_PRODUCTS)

    # What is to blame.

    def _place(self, value: Value) -> tuple[int, tuple[int, ...]] | None:
        """The first axis along which the example has rows of its own, and those rows. None if there is no such axis."""
        own, others = self._moved(value), shift_of(value, self._others) > 0
        for axis in range(own.ndim):
            rest = tuple(other for other in range(own.ndim) if other != axis)
            if not np.any(own.any(rest) & others.any(rest)):
                return axis, tuple(np.flatnonzero(own.any(rest)))
        return None

    def _moves_rows(self, node: Node) -> bool:
        if node.op not in traits.MOVE_ENTRIES and node.op not in traits.GO_BY_INDEX:
            return False
        before = [self._place(value) for value in self._operands_moved(node)]
        return any(self._moved(value).any() and self._place(value) not in before for value in node.outputs)

    def _scrambles(self, node: Node) -> bool:
        """A reshape may fold the batch with its neighbours. Then an example's rows are a whole share of some axis."""
        if node.op != "Reshape" or not self._moved(node.outputs[0]).any():
            return False
        place, shape = self._place(node.outputs[0]), node.outputs[0].shape or ()
        return place is None or shape[place[0]] % self._count != 0

    def _blame(self, mixer: Node | None, path: list[Node], movers: list[Node]) -> tuple[str, Node] | None:
        scrambler = next(filter(self._scrambles, path), None)
        if scrambler and scrambler is not mixer:
            return "layout", scrambler
        shuffler = next((node for node in reversed(movers) if node.op in traits.REORDER), None)
        if mixer is None:
            last = shuffler or next(reversed(movers), None)
            return ("misaligned", last) if last else None
        places = {self._place(value) for value in self._operands_moved(mixer) if self._moved(value).any()}
        if shuffler and (len(places) > 1 or None in places):
            return "misaligned", shuffler
        if mixer.op in traits.NORMALISE or (mixer.op == "Sum" and self._divides(mixer)):
            return "normalised", mixer
        layer = mixer.site and mixer.site.layer
        outside = [node for node in movers if node.site and node.site.layer != layer and self._leaves_the_front(node)]
        if layer and outside:
            return "moved_axis", outside[-1]
        return "wrong_axis", mixer

    def _leaves_the_front(self, node: Node) -> bool:
        before, after = self._place(node.inputs[0]), self._place(node.outputs[0])
        return bool(before and after and before[0] == 0 < after[0])

    def _divides(self, node: Node) -> bool:
        return any(use.op in traits.DIVISIONS or use.op in traits.LOGARITHMS for use in self._uses_while_reduced(node))

    def _is_certain(self, cause: str, node: Node, mixer: Node | None) -> bool:
        """The rows of a plain matrix may be the steps of one sequence or the items of one set, which do mix."""
        last_layers = {node.outputs[0] for node in self._roles.layers}.intersection(self._predictions)
        in_place = (value for value in last_layers if self._spread_in(shift_of(value, self._one)) <= thresholds.LEAKS)
        if cause == "misaligned" and not self._is_in_the_loss(node) and any(in_place):
            return False  # The right pairs are scored too, so these may be the negatives.
        if mixer is None or cause in ("layout", "normalised"):
            return True
        if self._pairs_rows(mixer) and mixer.op not in traits.MATRIX_PRODUCTS:
            return False  # Not attention, but features of the batch, as some discriminators have.
        in_a_model = mixer.outputs[0] in self._roles.behind(_model_outputs(self._roles, self._count))
        return in_a_model or self._is_of_sequences

    def _evidence(self, cause: str, node: Node, mixer: Node | None, spread: float) -> Evidence:
        given = max(self._operands_moved(node), key=size_of)
        shapes = (shape_text(value.shape or ()) for value in (given, node.outputs[0]))
        why = _WHY[cause].format(op=node.op, given=next(shapes), shape=next(shapes))
        effect = (
            f"With one of {self._count} examples changed, {spread:.0%} of the change is in the others' predictions."
        )
        evidence = self._roles.evidence("mixed_examples", cause, f"{why} {effect}", node)
        evidence.meant = not self._is_certain(cause, node, mixer)
        evidence.facts = {"examples": self._count, "spread": spread}
        if mixer and mixer.site and mixer.site != node.site:
            evidence.related.append(mixer.site)
        return evidence


def _recent(value: Value, steps: int) -> set[Value]:
    found = {value}
    if steps and value.node and value.node.op not in traits.MIXES:
        found.update(*(_recent(given, steps - 1) for given in operands(value.node)))
    return found


def _blends(node: Node) -> bool:
    """It adds a tensor and a reordered copy of it, each with a factor."""
    scaled = [value for value in node.inputs if value.node and value.node.op in traits.SCALES]
    if node.op not in traits.ADDITIONS or len(scaled) != 2:
        return False
    shared = _recent(scaled[0], steps=2) & _recent(scaled[1], steps=2)
    return any(size_of(value) == size_of(node.outputs[0]) for value in shared)
