"""How a traced run gets to a late step: at full speed, and with an eye for a NaN that comes a little off its step."""

from __future__ import annotations

from typing import Callable, Iterator

from ....records import Ending, Observation
from ....records.experiments import Examine, FindNonFinite
from ....records.journal import Journal
from ..capture.trajectory_recorder import StepSkipped
from ..hooks.events import FunctionCall
from ..hooks.patching import Hooks

_EAGER_LEAD = 16  # One tape may serve several gradients, and tracing changes no bit of an eager step.
_STEPS_TO_WAIT = 20  # Op by op. A trace of the compiled functions is fast, and waits to the end of its route.


class Approach:
    """Tracing starts two steps before a wanted one, so that it has the update which made that step's weights."""

    def __init__(self, hooks: Hooks, wanted: dict[str, int], taken: Callable[[], int]) -> None:
        """`wanted` has each step's place among all gradients of the run, and `taken` says how many there have been."""
        self._wanted, self._taken = dict(wanted), taken
        self._depth, self._per_call = 0, 0  # One call of a function may take several gradients.
        self._in_call = True
        if wanted:
            hooks.around(FunctionCall, self._call)

    @property
    def is_near(self) -> bool:
        if self._depth:
            return self._in_call
        taken = self._taken()
        lead = 3 * self._per_call or _EAGER_LEAD
        return not taken or not self._wanted or min(self._wanted.values()) - taken <= lead

    def passed(self, at: str) -> None:
        self._wanted.pop(at, None)

    def _call(self, _: FunctionCall) -> Iterator[None]:
        before, self._in_call = self._taken(), self.is_near
        self._depth += 1
        yield
        self._depth -= 1
        self._per_call = max(self._per_call, self._taken() - before)


class LateNaN:
    """Rounding piles up over thousands of steps, so the traced run may meet the NaN sooner or later than the watching
    run did. Its first bad step of the same call then stands for the one that was asked for.
    """

    def __init__(self, hooks: Hooks, journal: Journal, examine: Examine) -> None:
        self.is_sought = isinstance(examine.search, FindNonFinite)
        self._journal, self._at, self._compiled = journal, examine.at[0], examine.compiled
        self._steps_past: int | None = None
        hooks.listen(StepSkipped, self._step_watched)

    def offer(self, seen: Observation, examine: Callable[[str], None]) -> None:
        if seen.call != self._at.rpartition("@")[0] or seen.built_only:
            return
        if seen.id == self._at:
            self._steps_past = 0
        # Loss scaling overflows on purpose at other steps.
        is_bad = not seen.is_finite and (seen.bad_loss or not seen.loss_scaled or self._steps_past is not None)
        if is_bad or seen.id == self._at:
            examine(self._at)
        if is_bad:
            self._journal.end(Ending("ok"))

    def _step_watched(self, _: StepSkipped) -> None:
        if self._steps_past is not None and not self._compiled:
            self._steps_past += 1
            if self._steps_past > _STEPS_TO_WAIT:
                self._journal.end(Ending("ok"))
