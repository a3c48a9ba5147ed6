"""Adds to a trajectory what it takes to compare it with another program's."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ....records import Site, arrays
from ....records.arrays import Array
from ....records.base import BlobKey
from ....records.trajectory import Statistic, Weight
from ..hooks.events import SessionRun, TapeClosed, TapeOpened
from ..hooks.patching import Hooks
from ..hooks.training_events import Restoring, VariableWritten
from .sites import Sites
from .trajectory_recorder import Recording, TrajectoryRecorder
from .updates import UpdateRecorder
from .weight_overrides import ForwardPassBegins, Overriding, WeightOverrides
from .weights import Weights

_STATISTIC_ENTRIES = 16


class ComparisonDetails:
    """Whole weights to give to the other program, restores, and what the forward pass keeps, such as moving means."""

    def __init__(
        self,
        hooks: Hooks,
        sites: Sites,
        trajectory: TrajectoryRecorder,
        updates: UpdateRecorder,
        weights: Weights,
        overrides: WeightOverrides,
        whole_bytes: int,
    ) -> None:
        self._sites, self._trajectory, self._updates = sites, trajectory, updates
        self._weights, self._overrides, self._bytes_left = weights, overrides, whole_bytes
        self._restored_at: Site | None = None
        self._starts: dict[Weight, Array | None] | None = {}  # None after the first step.
        self._tapes = 0  # Also those in a function that is being traced.
        self._statistics: dict[Weight, Array | None] = {}
        self._moving: set[Weight] = set()
        hooks.listen(ForwardPassBegins, self._forward_pass)
        hooks.listen(Overriding, lambda event: updates.look([event.weight], in_session=True, overridden=True))
        hooks.listen(Restoring, self._restoring)
        hooks.listen(Recording, self._recording)
        hooks.listen(TapeOpened, lambda _: self._count_tapes(1))
        hooks.listen(TapeClosed, lambda _: self._count_tapes(-1))
        hooks.listen(VariableWritten, self._written)
        hooks.around(SessionRun, self._session_run)

    def _look(self) -> None:
        self._updates.look([w for w in self._updates.followed if self._updates.is_observed([w])], in_session=True)

    def _forward_pass(self, _: ForwardPassBegins) -> None:
        self._look()
        if self._starts is not None:
            self._starts = {weight: self._weights.value_of(weight, in_session=True) for weight in self._weights.known}

    def _restoring(self, _: Restoring) -> None:
        self._look()
        self._restored_at = self._sites.innermost()

    def _session_run(self, _: SessionRun) -> Iterator[None]:
        """Any run may assign to a weight."""
        yield
        earlier = dict(self._weights.last)
        known, self._updates.writers = self._updates.writers, dict.fromkeys(earlier, self._sites.innermost())
        self._look()
        written = (
            weight for weight, sample in earlier.items() if not np.array_equal(sample, self._weights.last[weight])
        )
        self._updates.writers = {**known, **dict.fromkeys(written, self._sites.innermost())}

    def _recording(self, event: Recording) -> None:
        seen = event.observation
        seen.forward_pass, seen.restored_at, self._restored_at = self._overrides.forward_pass, self._restored_at, None
        for gradient, value in zip(seen.gradients, event.values.sources):
            if gradient.weight is not None:
                gradient.whole_value = self._keep_whole(value)
                gradient.set_at = self._updates.writers.get(self._weights.known[gradient.weight])
        sources = {gradient.weight for gradient in seen.gradients}
        seen.statistics = list(self._read_statistics(sources))
        if self._starts is not None:
            for weight in self._weights.known:
                if weight.number in sources or self._overrides.is_a_replica_copy(weight):
                    continue
                value = self._starts[weight] if weight in self._starts else self._weights.value_of(weight, True)
                if value is not None and value.size and np.any(value != value.flat[0]):  # It was drawn or loaded.
                    weight.start_norm, weight.whole_start = arrays.norm(value), self._keep_whole(value)
            self._starts = None

    def _keep_whole(self, value: Array | None) -> BlobKey:
        if value is None or value.nbytes > self._bytes_left:
            return ""
        self._bytes_left -= value.nbytes
        return self._trajectory.keep([value])

    def _count_tapes(self, change: int) -> None:
        self._tapes = max(0, self._tapes + change)

    def _written(self, event: VariableWritten) -> None:
        """A scalar is left out, since a metric may well be updated under the tape."""
        weight = self._weights.of(event.variable)
        if self._tapes and weight and weight.shape and weight not in self._statistics:
            self._statistics[weight] = self._sample(weight)

    def _sample(self, weight: Weight) -> Array | None:
        value = self._weights.value_of(weight, in_session=True)
        if value is None:
            return None
        return np.nan_to_num(arrays.sample(value, _STATISTIC_ENTRIES).real.astype(np.float32))

    def _read_statistics(self, sources: set[int | None]) -> Iterator[Statistic]:
        """Those that have ever moved. In a graph, a reading may come before or after the step's write."""
        for weight in sorted(self._statistics, key=lambda weight: weight.number):
            before, now = self._statistics[weight], self._sample(weight)
            self._statistics[weight] = now
            if weight.number in sources or before is None or now is None or before.shape != now.shape:
                continue
            if weight in self._moving or np.any(before != now):
                self._moving.add(weight)
                yield Statistic(weight.name, weight.shape, weight.site, now.tolist(), arrays.norm(now - before))
