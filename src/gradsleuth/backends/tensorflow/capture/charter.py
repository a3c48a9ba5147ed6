"""Writes down a run's course: each gradient, and what each weight was before and after it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np

from ....records import LoopLeft, Site, arrays, digest_of
from ....records.arrays import Array
from ....records.course import COURSE, LAST, UPDATED, Course, Part, Take
from ....records.experiments import Examined
from ....records.journal import Journal
from ..hooks.events import RunEnding, SessionRun
from ..hooks.patching import Hooks
from ..hooks.training_events import OptimizerMade, Restoring, Update, VariableWritten
from .lockstep import Giving, Lockstep, Opening
from .observer import Observed
from .sites import Sites
from .statistics import Statistics

_ROWS = 32
_UNSEEN = np.zeros((0, 0), np.float32)


@dataclass
class _Followed:
    """A variable since its last gradient."""

    part: Part
    views: list[Array]
    held: Any  # So that it can be read after the script has let go of it.
    overwritten: bool = False


def _sample(array: Array | None) -> Array:
    return _UNSEEN if array is None else arrays.sample_rows(array, _ROWS)


class Charter:
    """The first write to a weight after its gradient is its update. Any later one overwrites it."""

    def __init__(self, hooks: Hooks, journal: Journal, sites: Sites, lockstep: Lockstep, whole_bytes: int) -> None:
        self._journal, self._sites, self._lockstep, self._bytes_left = journal, sites, lockstep, whole_bytes
        self._course = Course()
        self._views: list[list[list[Array]]] = []  # By take and part.
        self._followed: dict[int, _Followed] = {}
        self._own: dict[int, Array] = {}  # What the script had where it got a override.
        self._writers: dict[int, Site | None] = {}
        self._optimizers: dict[int, Site | None] = {}
        self._updaters: dict[int, Site | None] = {}
        self._restored_at: Site | None = None
        self._starts: dict[int, Array | None] = {}
        self._kept: set[str] = set()
        self._statistics = Statistics(hooks, lockstep)
        hooks.listen(Opening, self._opening)
        hooks.listen(Giving, self._giving)
        hooks.listen(Observed, self._observed)
        hooks.listen(VariableWritten, self._written)
        hooks.listen(OptimizerMade, lambda event: self._optimizers.update({id(event.optimizer): sites.innermost()}))
        hooks.listen(Restoring, self._restoring)
        hooks.around(Update, self._update)
        hooks.around(SessionRun, self._session_run)
        hooks.listen(RunEnding, self._ending)
        sites.follow_layers(hooks)

    def _look(self, numbers: list[int], writer: Site | None = None) -> None:
        for number in filter(self._followed.__contains__, numbers):
            self._note(number, _sample(self._lockstep.value_of(number)), writer)

    def _note(self, number: int, now: Array, writer: Site | None = None) -> None:
        followed = self._followed.get(number)
        if followed and now.size and now.tobytes() != followed.views[LAST].tobytes():
            self._writers[number] = writer or self._writers.get(number)
            followed.overwritten, followed.views[LAST] = bool(followed.views[UPDATED].size), now
            if not followed.overwritten:
                followed.views[UPDATED] = now
                followed.part.updated_at = self._updaters.get(number) or self._writers[number]

    def _opening(self, _: Opening) -> None:
        self._look(list(self._followed))
        if not self._course.takes:
            self._starts = {number: self._lockstep.value_of(number) for number in range(len(self._lockstep.known))}

    def _giving(self, event: Giving) -> None:
        self._own[event.number] = _sample(self._lockstep.value_of(event.number))
        followed = self._followed.pop(event.number, None)
        if not (followed and followed.overwritten):
            self._writers.pop(event.number, None)

    def _written(self, event: VariableWritten) -> None:
        number = self._lockstep.number_of(event.variable)
        if number is not None:
            self._look([number])
            self._writers[number] = self._sites.innermost()

    def _restoring(self, _: Restoring) -> None:
        self._look(list(self._followed))
        self._restored_at = self._sites.innermost()

    def _update(self, event: Update) -> Iterator[None]:
        site = self._optimizers.get(id(event.optimizer)) or self._sites.innermost()
        self._updaters.update((n, site) for n in map(self._lockstep.number_of, event.variables) if n is not None)
        yield

    def _session_run(self, _: SessionRun) -> Iterator[None]:
        yield
        self._look(list(self._followed), self._sites.innermost())

    def _keep_whole(self, value: Array | None) -> str:
        key = "" if value is None or not self._bytes_left else digest_of("whole", arrays.digest(value))
        if value is not None and key and key not in self._kept:
            if value.nbytes > self._bytes_left:
                return ""
            self._bytes_left -= value.nbytes
            self._kept.add(key)
            self._journal.add_blob(key, arrays.pack([value]))
        return key

    def _observed(self, event: Observed) -> None:
        seen, values, lockstep = event.observation, event.values, self._lockstep
        if seen.built_only:
            return
        take = Take(seen.id, lockstep.opening, seen.site, [], "", seen.target, self._restored_at)
        take.after_leaving, self._restored_at = seen.after_leaving is not None, None
        take.under_xla = "xla" in seen.executed
        self._views.append([])
        sources = zip(event.request.call.sources, seen.gradients, values.sources, values.gradients)
        for source, summary, value, gradient in sources:
            number, used = lockstep.number_of(source), _sample(value)
            shape = summary.shape if value is None else list(value.shape)
            part = Part(summary.name, shape, summary.dtype, None if gradient is None else summary.norm, number)
            views = [used, used, _sample(gradient), _UNSEEN, used]
            if number is not None:
                self._note(number, used)  # A compiled call may take several steps.
                views[0], part.whole = self._own.pop(number, used), self._keep_whole(value)
                part.set_at = self._writers.get(number) or lockstep.known[number].site
                self._followed[number] = _Followed(part, views, source)
            take.parts.append(part)
            self._views[-1].append(views)
        numbers = {part.number for part in take.parts}
        take.statistics = list(self._statistics.read(numbers))
        if not self._course.takes:
            self._course.others = list(self._others(numbers))
        self._course.takes.append(take)

    def _others(self, sources: set[int | None]) -> Iterator[Part]:
        for number in sorted(set(range(len(self._lockstep.known))) - sources):
            value = self._starts[number] if number in self._starts else self._lockstep.value_of(number)
            if value is not None and value.size and np.any(value != value.flat[0]):
                made_at, whole = self._lockstep.known[number].site, self._keep_whole(value)
                yield Part("", list(value.shape), value.dtype.name, arrays.norm(value), number, whole, made_at)

    def _ending(self, event: RunEnding) -> None:
        self._look(list(self._followed))
        for take, views in zip(self._course.takes, self._views):
            flat = [view for of_a_part in views for view in of_a_part]
            take.samples = digest_of([arrays.digest(view) for view in flat])
            self._journal.add_blob(take.samples, arrays.pack(flat))
        self._course.cut_short = event.ending.stopped or bool(self._journal.last(LoopLeft))
        self._journal.add(Examined(COURSE, self._course))
