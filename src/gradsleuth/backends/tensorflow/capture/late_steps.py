"""`until_end`: keeps an eye on the steps after the observed ones, and picks those that go wrong."""

from __future__ import annotations

from dataclasses import dataclass, field

from ....records import Ending, Gap, Observation, Watched
from ....records.journal import Journal
from ..hooks.events import RunEnding
from ..hooks.patching import Hooks

# These only say when to stop and look. They are looser than the thresholds by which the diagnosis then judges.
_GROWN_LOSS, _GROWN_NORM, _SMALL_LOSS = 1e2, 1e3, 0.01
_LONG_ENOUGH = 50  # Steps, for a spike to recover, or for loss scaling to find its scale.


@dataclass
class _Call:
    first_loss: float
    first_norm: float
    missing: set[tuple[bool, ...]] = field(default_factory=set)
    grown: int = 0  # For so many steps on end.
    non_finite: int = 0


class LateStepMonitor:
    def __init__(self, hooks: Hooks, journal: Journal) -> None:
        self._journal = journal
        self._calls: dict[str, _Call] = {}
        self._steps = 0
        hooks.listen(RunEnding, lambda _: journal.add(Watched(self._steps, any(c.grown for c in self._calls.values()))))

    def is_news(self, seen: Observation) -> bool:
        """Takes every step. A new None is news, and so is a NaN and the recovery from one."""
        loss, norm = seen.sizes
        call = self._calls.setdefault(seen.call, _Call(loss, norm))
        self._steps = max(self._steps, seen.step)
        missing = tuple(gradient.digest is None for gradient in seen.gradients)
        news = missing not in call.missing or bool(call.non_finite)
        call.missing.add(missing)
        if not seen.is_finite:
            call.non_finite += 1
            return True
        high = loss > _GROWN_LOSS * max(call.first_loss, _SMALL_LOSS) or norm > _GROWN_NORM * max(call.first_norm, 1)
        call.non_finite, call.grown = 0, call.grown + 1 if high else 0
        return news

    def end_if_lost(self, seen: Observation) -> None:
        """There is nothing more to learn from a training that has gone wrong for good."""
        call = self._calls[seen.call]
        if call.grown > _LONG_ENOUGH or call.non_finite > (_LONG_ENOUGH if seen.loss_scaled else 0):
            self._journal.add(Gap(f"the steps after step {seen.step}, which went wrong, were not watched", seen.site))
            self._journal.end(Ending("ok", stopped=True))
