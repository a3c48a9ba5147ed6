"""The examples of the captured steps, pooled so that they can be batched anew and some can be held out."""

from __future__ import annotations

import copy
from collections import Counter
from typing import Any, Dict, Iterator

import numpy as np

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from ..step import model
from ..step.model import Value
from ..step.span import Span, recorded
from .program import Program

Batch = Dict[Value, Array]

_MOST_BYTES = 200_000_000
_HELD_OUT_EVERY = 4
_MOST_HELD_OUT = 192


class CapturedSteps:
    """Keeps the leaves of each step of one gradient call, and the weights of the first.

    One step stands for all: the latest of those with the usual ops and shapes, which an epoch's last batch may lack.
    """

    def __init__(self) -> None:
        self.first_weights: list[Array] = []
        self._steps: list[tuple[str, list[Array | None]]] = []
        self._latest: dict[str, tuple[Span, dict[Value, Any]]] = {}
        self._stored: dict[str, Array] = {}  # By digest, so that frozen weights are kept once.

    def add(self, span: Span) -> None:
        program, step = Program(span), span.step
        nodes = model.ancestors(step.targets + step.gradients, since=step.since)
        # The recorder lets go of a step's tensors with its tape.
        kept = {value: value.tensor for node in nodes for value in node.inputs + node.outputs}
        self._latest[program.structure] = span, kept
        usual = self._usual_structure() if self._steps else program.structure
        self._latest = {key: self._latest[key] for key in (usual, program.structure) if key in self._latest}
        self.first_weights = self.first_weights or weights_of(program)
        if sum(array.nbytes for array in self._stored.values()) < _MOST_BYTES:
            self._steps.append((program.structure, [self._keep(leaf.array()) for leaf in program.leaves]))

    def _keep(self, array: Array | None) -> Array | None:
        return None if array is None else self._stored.setdefault(arrays.digest(array), array)

    def _usual_structure(self) -> str:
        return Counter(structure for structure, _ in self._steps).most_common(1)[0][0]

    def usual_step(self) -> Span:
        span, kept = self._latest.get(self._usual_structure()) or list(self._latest.values())[-1]
        for value, tensor in kept.items():
            value.tensor = tensor
        return span

    def history_of(self, program: Program) -> dict[Value, list[Array]]:
        """What each leaf of this program was in the steps like it."""
        columns = zip(program.leaves, zip(*self._like(program)))
        return {leaf: list(column) for leaf, column in columns if all(array is not None for array in column)}

    def _like(self, program: Program) -> list[list[Array | None]]:
        structure = program.structure
        return [leaves for other, leaves in self._steps if other == structure]


def weights_of(program: Program) -> list[Array]:
    reads = {source: value for value, source in program.weights.items()}
    return [np.array(recorded(reads[source])) for source in program.sources]


def varies(column: list[Array]) -> bool:
    return any(not np.array_equal(array, column[0]) for array in column[1:])


def is_constant(rows: Array) -> bool:
    """Whether all examples have the same value."""
    return bool(np.all(rows == rows[:1]))


def tables_among(history: dict[Value, list[Array]], data: list[Value]) -> list[Value]:
    """Leaves that stay while the batch changes, such as a positional encoding that has as many rows by chance."""
    steady = [leaf for leaf in data if not varies(history[leaf])]
    return [leaf for leaf in steady if not is_constant(history[leaf][0])] if len(steady) < len(data) else []


class Examples:
    """All copies of an example fall on the same side of the split, so a later epoch cannot leak into the held-out part.

    With too few distinct examples nothing is held out, and learning cannot be told from learning by heart.
    """

    def __init__(self, program: Program, history: dict[Value, list[Array]]) -> None:
        self._batch_size = program.batch_size
        # Draws and schedules belong to no example. They are replayed in turn.
        self.others = {leaf: column for leaf, column in history.items() if leaf not in program.data and varies(column)}
        self.has_schedule = any(leaf not in program.draws for leaf in self.others)
        self._split({leaf: np.concatenate(history[leaf]) for leaf in program.data})

    def _split(self, rows: dict[Value, Array]) -> None:
        self.rows = rows
        numbers: dict[tuple[str, ...], int] = {}
        keys = zip(*(map(arrays.digest, column) for column in rows.values()))
        example = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        self.distinct = np.unique(example, return_index=True)[1]
        self.can_hold_out = len(self.distinct) >= thresholds.EXAMPLES_TO_HOLD_OUT
        is_held = np.random.RandomState(0).permutation(len(numbers))[example] % _HELD_OUT_EVERY == 0
        self._training = np.flatnonzero(~is_held) if self.can_hold_out else np.arange(len(example))
        self._held_out = np.flatnonzero(is_held) if self.can_hold_out else np.arange(len(example))

    def replaced_by(self, rows: dict[Value, Array]) -> Examples:
        other = copy.copy(self)
        other._split(rows)
        return other

    def training(self) -> Iterator[Batch]:
        random, turn = np.random.RandomState(0), 0
        while True:
            turn += 1
            yield self._batch(random.choice(self._training, self._batch_size), turn)

    def held_out(self) -> list[Batch]:
        return self._batches(np.random.RandomState(0).permutation(self._held_out)[:_MOST_HELD_OUT])

    def each_once(self, most: int) -> tuple[list[Batch], int]:
        """Batches of distinct examples, and how many rows of them count. The last batch is filled up."""
        chosen = np.random.RandomState(0).permutation(self.distinct)[:most]
        return self._batches(chosen), len(chosen)

    def _batches(self, chosen: Array) -> list[Batch]:
        count = -(-len(chosen) // self._batch_size)
        return [self._batch(rows, turn) for turn, rows in enumerate(np.resize(chosen, (count, self._batch_size)))]

    def _batch(self, chosen: Array, turn: int) -> Batch:
        batch = {leaf: rows[chosen] for leaf, rows in self.rows.items()}
        batch.update((leaf, column[turn % len(column)]) for leaf, column in self.others.items())
        return batch
