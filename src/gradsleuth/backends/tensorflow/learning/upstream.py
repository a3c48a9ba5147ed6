"""Searches the lineage of a batch for the statement at which its signal was lost, or at which it stopped changing."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import Site, arrays
from ....records.arrays import Array
from ..compat import tensors
from ..step.lineage import Lineage, Version, ancestors_of, sampled_rows
from ..step.span import REFUSALS
from .examples import is_constant
from .labels import agreement, is_whole
from .reference import MOST_EXAMPLES, ReferenceLearner
from .substitutions import spread_of

_MOST_COLUMNS = 60
_ROWS_PULLED, _SECONDS_TO_PULL = 1000, 2


@dataclass(eq=False)
class Column:
    """An array, or one component of a dataset, that may be the inputs or the labels at an earlier point."""

    version: Version
    rows: Array
    is_input: bool
    partner: Column | None = None  # With which it makes a pair that the reference learner can learn.

    @property
    def can_be_judged(self) -> bool:
        return len(self.rows) >= thresholds.EXAMPLES_TO_HOLD_OUT


@dataclass
class Loss:
    """Where the signal was lost, and the inputs and labels as they were just before."""

    site: Site
    how: str  # reordered, wiped or changed
    of_inputs: bool
    inputs: Array
    labels: Array
    may_be_a_control: bool = False


class Upstream:
    def __init__(self, lineage: Lineage, inputs: Array, labels: Array, classes: int, batch_size: int) -> None:
        """`inputs` and `labels` are rows as they arrive in the step."""
        self._inputs, self._labels, self._classes = inputs, labels, classes
        self._learners: dict[tuple[str, int], tuple[ReferenceLearner, Array]] = {}
        found = (
            self._column(version, rows)
            for version in lineage.behind_the_batch()
            for rows in rows_of(version, batch_size)
        )
        self._columns = list(itertools.islice(filter(None, found), _MOST_COLUMNS))

    def _column(self, version: Version, rows: Array) -> Column | None:
        width, label_width = rows[0].size, self._labels[0].size
        is_index = is_whole(rows) and len(np.unique(rows)) > 2 * max(self._classes, len(np.unique(self._labels)))
        may_be_labels = width in (1, label_width) and not is_index and (is_whole(self._labels) or not is_whole(rows))
        may_be_inputs = width == self._inputs[0].size or width > max(label_width, self._classes)
        if may_be_inputs and may_be_labels:
            may_be_inputs = _overlap(rows, self._inputs) >= _overlap(rows, self._labels)
        return Column(version, rows, may_be_inputs) if may_be_inputs or may_be_labels else None

    def _parents(self, column: Column) -> list[Column]:
        """Its earlier forms, the latest first."""
        behind = ancestors_of([column.version])
        return [one for one in reversed(self._columns) if one.version in behind and one.is_input == column.is_input]

    def _pair_up(self) -> None:
        judged = [column for column in self._columns if column.can_be_judged and not is_constant(column.rows)]
        for column in judged:
            others = [other for other in reversed(judged) if other.is_input != column.is_input]
            # The components of a dataset come in pairs. Arrays may be used with any other.
            beside = [other for other in others if other.version is column.version]
            column.partner = next((other for other in beside or others if self._go_together(column, other)), None)

    def _go_together(self, first: Column, second: Column) -> bool:
        inputs, labels = _aligned(first, second)
        key = arrays.digest(inputs), len(inputs)
        if key not in self._learners:  # A copy of an example would give its label away.
            distinct = np.sort(np.unique([arrays.digest(row) for row in inputs], return_index=True)[1])
            distinct = distinct[:: -(-len(distinct) // MOST_EXAMPLES)]
            self._learners[key] = ReferenceLearner(inputs[distinct]), distinct
        learner, distinct = self._learners[key]
        return len(distinct) >= thresholds.EXAMPLES_TO_HOLD_OUT and learner.predicts(labels[distinct])

    def find_loss(self) -> Loss | None:
        """The first array that has no signal, is made from one that had, and leads to none that has it again.

        A batch has too few rows to be judged. If all else kept the signal, it was lost where the batch is made.
        """
        self._pair_up()
        regained = ancestors_of(column.version for column in self._columns if column.partner)
        candidates = []
        for column in self._columns:
            before = next((parent for parent in self._parents(column) if parent.partner), None)
            if before and before.partner and not column.partner and column.version not in regained:
                candidates.append((column, before, before.partner))
        if not candidates:
            return None
        column, before, partner = min(candidates, key=lambda one: (not self._is_telling(one[0]), not one[0].is_input))
        if self._is_telling(column):
            column, before, partner = next(one for one in candidates if self._is_telling(one[0]))
        if not column.is_input and _is_a_noisy_copy(column.rows, before.rows):
            return None
        how = "wiped" if self._is_wiped(column) else "changed"
        if how == "changed" and _is_reordered(column.rows, before.rows, column.is_input):
            how = "reordered"
        loss = Loss(column.version.site, how, column.is_input, *_aligned(before, partner))
        keeps_inputs = not any(one.is_input and one.can_be_judged for one, _, _ in candidates)
        is_sorted = bool(np.all(column.rows[1:] >= column.rows[:-1]))
        is_permuted = how == "reordered" and column.version.length == before.version.length > 0 and not is_sorted
        loss.may_be_a_control = is_permuted and keeps_inputs and column.can_be_judged
        return loss

    def _is_telling(self, column: Column) -> bool:
        return column.can_be_judged or self._is_wiped(column)

    def _is_wiped(self, column: Column) -> bool:
        return is_constant(column.rows) and is_constant(self._inputs if column.is_input else self._labels)

    def find_rescaling(self) -> Site | None:
        """The first statement after which the inputs have the scale with which they arrive."""
        inputs = [column for column in self._columns if column.is_input and len(column.rows) > 1]
        arriving = spread_of(self._inputs)
        alike = [column for column in inputs if 0.5 < spread_of(column.rows) / arriving < 2]
        return alike[0].version.site if alike else None


def _aligned(first: Column, second: Column) -> tuple[Array, Array]:
    count = min(len(first.rows), len(second.rows))
    inputs, labels = (first, second) if first.is_input else (second, first)
    return inputs.rows[:count], labels.rows[:count]


def _overlap(rows: Array, others: Array) -> int:
    def digests(array: Array) -> set[str]:
        return {arrays.digest(np.ravel(row).astype(np.float32)) for row in array}

    return len(digests(rows) & digests(others))


def _is_a_noisy_copy(labels: Array, before: Array) -> bool:
    """As when labels are drawn from a rate or a probability. Their signal is weaker, and not lost."""
    count = min(len(labels), len(before))
    return (agreement([before[:count].reshape(count, -1)], labels[:count]) or 0.0) > thresholds.AGREES


def _is_reordered(rows: Array, before: Array, is_input: bool) -> bool:
    """Samples of two orders share only some rows."""
    return _overlap(rows, before) >= (thresholds.AGAIN_AND_AGAIN if is_input else 2)


def rows_of(version: Version, batch_size: int) -> list[Array]:
    """Of an array, or of each component of a dataset, which is run for this."""
    if version.dataset is None:
        return [] if version.rows is None or len(version.rows) < 2 else [version.rows]
    elements = _pull(version.dataset, _ROWS_PULLED, batch_size)
    columns = []
    for parts in zip(*elements):
        is_batched = all(part.shape[:1] == (batch_size,) for part in elements[0])
        if len({part.shape[is_batched:] for part in parts}) == 1:
            rows = np.concatenate(parts) if is_batched else np.stack(parts)
            columns.append(rows[sampled_rows(len(rows))])
    return [rows for rows in columns if len(rows) > 1 and rows.size]


def _pull(dataset: Any, rows: int, batch_size: int) -> list[list[Array]]:
    elements: list[list[Array]] = []
    deadline = time.process_time() + _SECONDS_TO_PULL
    try:
        for element in dataset:
            parts = (part for part in tf.nest.flatten(element) if tensors.is_eager(part))
            elements.append([tensors.to_numpy(part) for part in parts if tensors.is_numeric(part.dtype)])
            rows -= batch_size if all(part.shape[:1] == (batch_size,) for part in elements[0]) else 1
            if rows <= 0 or time.process_time() > deadline:
                break
    except (*REFUSALS, RuntimeError):
        pass  # A dataset of a v1 graph cannot be run here, and a generator may fail on a second pass.
    return elements


def find_stuck_selection(lineage: Lineage, batch_size: int) -> tuple[Site, str] | None:
    """For a batch that never changes: a statement that picks it anew at each step, from more than it gives.

    A batch that is cut once, or by fixed numbers, is a deliberate test of whether the model can overfit.
    """
    rebound = {name for statement in lineage.statements if statement.executions > 1 for name in statement.binds}
    for version in lineage.behind_the_batch():
        statement = version.statement
        if statement.executions < 2 or version.length > batch_size or version.dataset is not None:
            continue
        larger = [parent.length for parent in version.parents if parent.length >= 2 * batch_size]
        moves = statement.slides or statement.indexes_by & rebound or statement.function == "__getitem__"
        if larger and version.length == batch_size and moves:
            if statement.in_generator and statement.calls == statement.executions and statement.caller:
                return statement.caller, "This starts the generator anew at each step, and takes its first batch."
            return version.site, f"This picks the same {batch_size} of {larger[0]} rows each time."
        datasets = (parent.dataset for parent in version.parents if parent.dataset is not None)
        if not statement.is_loop and any(_has_other_batches(dataset, batch_size) for dataset in datasets):
            return version.site, "This starts the dataset anew at each step, and takes its first batch."
    return None


def _has_other_batches(dataset: Any, batch_size: int) -> bool:
    return len({tuple(map(arrays.digest, element)) for element in _pull(dataset, 2 * batch_size, batch_size)}) > 1
