"""The traced run: follows the script to the observations in question, and examines each."""

from __future__ import annotations

import contextlib
import traceback
from typing import Iterator

import numpy as np

from ....records import Ending, arrays, key_of, own_failure
from ....records.evidence import Inspection, ValueCheck
from ....records.experiments import (
    Examine,
    Examined,
    Failed,
    FindCuts,
    FindFailure,
    FindNonFinite,
    Inspect,
    Launch,
    Nudge,
    SearchOfTheUpdate,
)
from ....records.journal import Journal
from .. import watch
from ..capture import draws, graph_import
from ..capture.lineage_recorder import LineageRecorder
from ..capture.op_recorder import Escaped
from ..capture.sites import Sites
from ..capture.trajectory_recorder import Fetching, Observed
from ..compat import tensors
from ..engine import detours
from ..engine.selection import Selection
from ..hooks.events import RunEnding
from ..hooks.patching import Hooks
from ..step.model import Tape
from ..step.span import Unreplayable
from .approach import Approach, LateNaN
from .bad_data import BadData
from .searches import Memory, Scene, carry_out, tracing_for
from .skimming import Skimmer


class Examiner:
    def __init__(self, hooks: Hooks, journal: Journal, sites: Sites, launch: Launch, examine: Examine) -> None:
        self._journal = journal
        self._search = examine.search
        self._names = examine.names
        self._waiting = set(examine.at)
        self._calls = {key_of(identity) for identity in examine.at}
        self._needs_values = not isinstance(examine.search, (FindCuts, FindFailure))
        self._random = np.random.RandomState(0)
        self._selection = Selection()
        self._awaiting: Scene | None = None  # A step whose update is still to come.
        tracing = tracing_for(examine.search)
        inspect = examine.search if isinstance(examine.search, Inspect) else Inspect()
        self._skimmer = Skimmer(self._selection, examine.at, inspect.routine, inspect.steps)
        if not examine.compiled:
            self._skimmer.follow_calls(hooks)
        self._compiled = examine.compiled
        self._approach = Approach(hooks, {} if examine.compiled else examine.counts, lambda: trajectory.phases.count)
        self._steps, trajectory = watch.trace(
            hooks,
            journal,
            sites,
            launch,
            tracing,
            examine.compiled,
            lambda: self._op_by_op,
            lambda: self._approach.is_near,
        )
        trajectory.also_observe.update(examine.at)
        self._late_nan = LateNaN(hooks, journal, examine) if launch.limits.watches else None
        self._bad_data = (
            BadData(hooks, sites, self._steps.recorder) if isinstance(self._search, FindNonFinite) else None
        )
        self._draws = draws.follow(hooks, sites) if tracing.digests else []
        self._lineage = LineageRecorder(hooks, sites) if tracing.lineage else None
        self._memory = Memory(self._lineage.lineage) if self._lineage else Memory()
        hooks.listen(Fetching, self._fetching)
        hooks.listen(Observed, self._observed)
        hooks.listen(RunEnding, lambda _: self._examine_the_update())
        if examine.nudge:
            _apply(examine.nudge, hooks)

    @property
    def _op_by_op(self) -> bool:
        return self._skimmer.op_by_op and self._approach.is_near

    def _fetching(self, event: Fetching) -> None:
        # The graph of a model's first `fit` also serves its later ones, under other keys.
        is_wanted = key_of(event.request.key) in self._calls or (self._compiled and event.request.in_fit)
        if self._needs_values and self._op_by_op and is_wanted:
            event.tensors += graph_import.tensors_behind(event.request)

    def _observed(self, event: Observed) -> None:
        at = event.observation.id
        if self._late_nan and self._late_nan.is_sought:
            if self._op_by_op:
                self._late_nan.offer(event.observation, lambda under: self._capture(event, under))
            return
        if self._awaiting and event.observation.call == self._awaiting.observation.call:
            self._examine_the_update()
            self._journal.end(Ending("ok"))
        if at not in self._waiting or (event.observation.built_only and self._needs_values):
            return
        if isinstance(self._search, FindFailure) != bool(event.observation.error):
            return
        self._waiting.remove(at)
        self._skimmer.passed(at)
        op_by_op = self._op_by_op
        self._approach.passed(at)
        if op_by_op and not (self._compiled and self._skimmer.may_skip(at)):
            self._capture(event, at)
        elif self._skimmer.is_routine(at):
            self._journal.add(Examined(at, Inspection(ValueCheck("skipped"), [], [], principal=False)))
        if not self._waiting and not self._awaiting:
            self._journal.end(Ending("ok"))

    def _capture(self, event: Observed, at: str) -> None:
        with self._failing_at(at):
            function_draws = sorted(self._steps.recorder.function_draws)
            names = self._names.get(event.observation.call, ())
            if len(names) == len(event.request.names):
                event.request.names = list(names)
            step = self._steps.of(event, with_writes=not isinstance(self._search, Inspect))
            step.id = at
            scene = Scene(step, event.observation, event.values.targets, self._draws, function_draws, self._random)
            scene.selection, scene.unroll = self._selection, lambda: self._steps.unrolled(event)
            if self._bad_data:
                scene.trace_data = self._bad_data.trace
            scene.memory = self._memory
            if self._lineage:
                self._lineage.mark_used()
            if isinstance(self._search, SearchOfTheUpdate):
                self._awaiting, recorder = scene, self._steps.recorder
                recorder.keeping = Tape(None, False, 0)
                recorder.hold(step.gradients, [value.tensor for value in step.gradients], (recorder.keeping,))
            else:
                self._examine(scene)

    def _examine_the_update(self) -> None:
        scene, self._awaiting = self._awaiting, None
        if scene:
            writes = (self._steps.recorder.last_write(source.value) for source in scene.step.sources)
            scene.step.writes = [write for write in writes if write and write.time > scene.step.time]
            with self._failing_at(scene.step.id):
                self._examine(scene)

    def _examine(self, scene: Scene) -> None:
        def examine() -> None:
            with np.errstate(all="ignore"):
                for result in carry_out(self._search, scene):
                    self._journal.add(Examined(scene.step.id, result))

        tensors.on_own_thread(examine)

    @contextlib.contextmanager
    def _failing_at(self, at: str) -> Iterator[None]:
        try:
            yield
        except Unreplayable as error:
            self._journal.add(Examined(at, Failed(str(error))))
        except Exception as error:
            traceback.print_exc()
            self._journal.add(Examined(at, Failed(own_failure(error))))


def _apply(nudge: Nudge, hooks: Hooks) -> None:
    along = dict(zip(nudge.escapes, arrays.decode(nudge.tangents) or [None] * len(nudge.escapes)))

    def escaped(event: Escaped) -> None:
        if event.escape.number in along:
            event.left.array = detours.nudged(event.left.array, along[event.escape.number], nudge.step)

    hooks.listen(Escaped, escaped)
