"""Checks the vital signs of the steps after the observed ones, and picks those that are worth a record."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from .... import thresholds
from ....records import Ending, Gap, Limits, Observation, Watched, arrays
from ....records.arrays import Array
from ....records.base import CallId
from ....records.journal import Journal
from ..hooks.events import RunEnding
from ..hooks.patching import Hooks
from .phases import Phases
from .request import Values
from .step_windows import Turn

# These only say when to look. They are looser than the thresholds by which the diagnosis then judges.
_GROWN_LOSS, _GROWN_NORM, _SMALL_LOSS = 1e2, 1e3, 0.01
_LONG_ENOUGH = 50  # Steps, for a spike to recover, or for loss scaling to find its scale.
_MOST_PATHS = 8  # Of one gradient call.


@dataclass
class _Call:
    high_loss: float
    high_norm: float
    missing: set[tuple[bool, ...]] = field(default_factory=set)
    paths: int = 0
    grown: int = 0  # For so many steps on end.
    grown_at: int = 0  # The step by which that has shown well enough.
    non_finite: int = 0


class LateStepMonitor:
    """It sees every step of the watching run, so it takes one pass over each gradient and no digest."""

    def __init__(self, hooks: Hooks, journal: Journal, limits: Limits, phases: Phases) -> None:
        self._journal, self._limits, self._phases = journal, limits, phases
        self._calls: dict[CallId, _Call] = {}
        self._steps = 0
        hooks.listen(RunEnding, self._ending)

    def is_news(self, turn: Turn, values: Values) -> bool:
        """A new None is news, and so is a NaN, the recovery from one, and a new path."""
        self._steps = max(self._steps, turn.step)
        targets = [arrays.computable(target) for target in values.targets if target is not None]
        present = [gradient for gradient in values.gradients if gradient is not None]
        loss, norm = sum(float(target.real.sum()) for target in targets), math.sqrt(sum(map(_squares, present)))
        call = self._calls.get(turn.call)
        if call is None:
            call = _Call(_GROWN_LOSS * max(abs(loss), _SMALL_LOSS), _GROWN_NORM * max(norm, 1))
            self._calls[turn.call] = call
        missing = tuple(gradient is None for gradient in values.gradients)
        if turn.new_path and turn.only_watched:
            call.paths += 1
            if call.paths == _MOST_PATHS + 1:
                self._journal.add(Gap(f"only {_MOST_PATHS} of the new paths that later steps take were checked"))
        news = missing not in call.missing or bool(call.non_finite) or (turn.new_path and call.paths <= _MOST_PATHS)
        call.missing.add(missing)
        if not math.isfinite(loss + norm) and (is_bad_loss(targets) or any(map(arrays.count_non_finite, present))):
            call.non_finite += 1
            return True
        call.non_finite = 0
        call.grown = call.grown + 1 if loss > call.high_loss or norm > call.high_norm else 0
        if call.grown <= _LONG_ENOUGH:
            call.grown_at = turn.step + 1
        elif self._limits.until_end and turn.only_watched:
            return True
        return news

    def end_if_lost(self, seen: Observation) -> None:
        """There is nothing more to learn from a training that has gone wrong for good."""
        call = self._calls[seen.call]
        exploded = call.grown > _LONG_ENOUGH and self._limits.until_end
        if exploded or call.non_finite > (_LONG_ENOUGH if seen.loss_scaled else 0):
            self._journal.add(Gap("the steps after the one that went wrong were not watched", seen.site))
            self._journal.end(Ending("ok", stopped=True))

    def _ending(self, _: RunEnding) -> None:
        least = thresholds.AGAIN_AND_AGAIN
        grown = [c.grown_at for c in self._calls.values() if c.grown >= least or (c.grown and c.non_finite)]
        phases = self._phases
        self._journal.add(Watched(self._steps, bool(grown), max(grown, default=0), phases.count, phases.route.ends))


def is_bad_loss(targets: list[Array]) -> bool:
    """A table of scores may hold Inf on purpose."""
    return any(np.isnan(target).any() or (target.size == 1 and np.isinf(target).all()) for target in targets)


def _squares(gradient: Array) -> float:
    flat = arrays.computable(gradient).reshape(-1)
    flat = flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat
    return float(np.einsum("i,i->", flat, flat))
