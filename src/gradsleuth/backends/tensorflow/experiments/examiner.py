"""The traced run: follows the script to the observations in question, and examines each."""

from __future__ import annotations

import traceback

import numpy as np

from ....records import Ending, Limits, arrays, key_of, own_failure
from ....records.evidence import Inspection, ValueCheck
from ....records.experiments import Examine, Examined, Failed, FindCuts, FindFailure, Inspect, Nudge
from ....records.journal import Journal
from .. import watch
from ..capture import draws, graph_import
from ..capture.observer import Fetching, Observed
from ..capture.recorder import Escaped
from ..capture.sites import Sites
from ..compat import tensors
from ..engine import detours
from ..engine.selection import Selection
from ..hooks.patching import Hooks
from ..step.span import Unreplayable
from .searches import Scene, carry_out, tracing_for
from .skimming import Skimmer


class Examiner:
    def __init__(self, hooks: Hooks, journal: Journal, sites: Sites, limits: Limits, examine: Examine) -> None:
        self._journal = journal
        self._search = examine.search
        self._names = examine.names
        self._waiting = set(examine.at)
        self._calls = {key_of(identity) for identity in examine.at}
        self._needs_values = not isinstance(examine.search, (FindCuts, FindFailure))
        self._random = np.random.RandomState(0)
        self._selection = Selection()
        tracing = tracing_for(examine.search)
        inspect = examine.search if isinstance(examine.search, Inspect) and not examine.compiled else Inspect()
        self._skimmer = skimmer = Skimmer(hooks, self._selection, examine.at, inspect.routine, inspect.steps)
        self._steps = watch.trace(hooks, journal, sites, limits, tracing, examine.compiled, lambda: skimmer.op_by_op)
        self._draws = draws.follow(hooks, sites) if tracing.digests else []
        hooks.listen(Fetching, self._fetching)
        hooks.listen(Observed, self._observed)
        if examine.nudge:
            _apply(examine.nudge, hooks)

    def _fetching(self, event: Fetching) -> None:
        if self._needs_values and self._skimmer.op_by_op and key_of(event.request.key) in self._calls:
            event.tensors += graph_import.tensors_behind(event.request)

    def _observed(self, event: Observed) -> None:
        at = event.observation.id
        if at not in self._waiting or (event.observation.built_only and self._needs_values):
            return
        if isinstance(self._search, FindFailure) != bool(event.observation.error):
            return
        self._waiting.remove(at)
        self._skimmer.passed(at)
        if self._skimmer.op_by_op:
            self._capture(event)
        elif self._skimmer.is_routine(at):
            self._journal.add(Examined(at, Inspection(ValueCheck("skipped"), [], [], principal=False)))
        if not self._waiting:
            self._journal.end(Ending("ok"))

    def _capture(self, event: Observed) -> None:
        at = event.observation.id
        try:
            function_draws = sorted(self._steps.recorder.function_draws)
            names = self._names.get(event.observation.call, ())
            if len(names) == len(event.request.names):
                event.request.names = list(names)
            step = self._steps.of(event, with_writes=not isinstance(self._search, Inspect))
            scene = Scene(step, event.observation, event.values.targets, self._draws, function_draws, self._random)
            scene.selection, scene.unroll = self._selection, lambda: self._steps.unrolled(event)
            tensors.on_own_thread(lambda: self._examine(scene))
        except Unreplayable as error:
            self._journal.add(Examined(at, Failed(str(error))))
        except Exception as error:
            traceback.print_exc()
            self._journal.add(Examined(at, Failed(own_failure(error))))

    def _examine(self, scene: Scene) -> None:
        with np.errstate(all="ignore"):
            for result in carry_out(self._search, scene):
                self._journal.add(Examined(scene.step.id, result))


def _apply(nudge: Nudge, hooks: Hooks) -> None:
    along = dict(zip(nudge.escapes, arrays.decode(nudge.tangents) or [None] * len(nudge.escapes)))

    def escaped(event: Escaped) -> None:
        if event.escape.number in along:
            event.left.array = detours.nudged(event.left.array, along[event.escape.number], nudge.step)

    hooks.listen(Escaped, escaped)
