"""Follows the variables that a forward pass writes, such as the moving statistics of a batch normalisation."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ....records import arrays
from ....records.arrays import Array
from ....records.course import Statistic
from ..hooks.events import TapeClosed, TapeOpened
from ..hooks.patching import Hooks
from ..hooks.training_events import VariableWritten
from .lockstep import Lockstep

_ENTRIES = 16


class Statistics:
    def __init__(self, hooks: Hooks, lockstep: Lockstep) -> None:
        self._lockstep = lockstep
        self._tapes = 0  # Also those in a function that is being traced.
        self._last: dict[int, Array | None] = {}
        self._moving: set[int] = set()
        hooks.listen(TapeOpened, lambda _: self._count(1))
        hooks.listen(TapeClosed, lambda _: self._count(-1))
        hooks.listen(VariableWritten, self._written)

    def _count(self, tapes: int) -> None:
        self._tapes = max(0, self._tapes + tapes)

    def _written(self, event: VariableWritten) -> None:
        """A scalar is left out, since a metric may well be updated under the tape."""
        number = self._lockstep.number_of(event.variable)
        if self._tapes and number is not None and number not in self._last and event.variable.shape.rank:
            self._last[number] = self._sample(number)

    def _sample(self, number: int) -> Array | None:
        value = self._lockstep.value_of(number)
        return None if value is None else np.nan_to_num(arrays.sample(value, _ENTRIES).real.astype(np.float32))

    def read(self, sources: set[int | None]) -> Iterator[Statistic]:
        """Those that have ever moved. In a graph, a reading may come before or after the step's write."""
        for number in sorted(set(self._last) - sources):
            known, before, now = self._lockstep.known[number], self._last[number], self._sample(number)
            self._last[number], variable = now, known.reference()
            if before is None or now is None or before.shape != now.shape:
                continue
            if number in self._moving or np.any(before != now):
                self._moving.add(number)
                name, shape = variable.name.partition(":")[0], variable.shape.as_list()
                yield Statistic(name, shape, known.site, now.tolist(), arrays.norm(now - before))
