"""The run that follows each gradient into its update, and judges the history at its end."""

from __future__ import annotations

import traceback
from typing import Any

import numpy as np

from ....analysis import growth, idle_parts, misapplied, restarts, untrained, update_races
from ....records import Limits, Record, own_failure
from ....records.experiments import Examined, Failed, Follow
from ....records.history import History
from ....records.journal import Journal
from ....records.training import TRAINING, Curve, Training
from .. import watch
from ..capture.sites import Sites
from ..history import Historian
from ..hooks import functions, keras_hooks
from ..hooks.events import RunEnding
from ..hooks.patching import Hooks
from ..hooks.remedies import REMEDIES

_SEARCHES = (untrained.find, misapplied.find, restarts.find, growth.find, idle_parts.find, update_races.find)


def follow(hooks: Hooks, journal: Journal, sites: Sites, limits: Limits, experiment: Follow) -> None:
    historian, remedy = Historian(hooks, sites), experiment.remedy

    def is_chosen(variable: Any) -> bool:
        weight = historian.weights.of(variable)
        return bool(weight and remedy and weight.number in remedy.weights)

    def ending(_: RunEnding) -> None:
        try:
            result: Record = judge(historian.history)
        except Exception as error:
            traceback.print_exc()
            result = Failed(own_failure(error))
        journal.add(Examined(TRAINING, result))

    if remedy:
        REMEDIES[remedy.kind](hooks, remedy, is_chosen)
    watch.record(hooks, journal, sites, limits, "as_written", on_gpu=False)
    historian.follow_sessions()
    # XLA could not hand over what an optimizer is given.
    functions.force_jit(hooks, False, sites.is_users)
    keras_hooks.force_jit(hooks, False)
    hooks.listen(RunEnding, ending)


def judge(history: History) -> Training:
    with np.errstate(all="ignore"):
        suspicions = [suspicion for search in _SEARCHES for suspicion in search(history)]
    curves = [Curve(call, [taken.loss for taken in steps]) for call, steps in history.by_call().items()]
    moved = [weight.number for weight in history.weights if weight.moved]
    return Training(suspicions, curves, moved, list(dict.fromkeys(history.unseen)))
