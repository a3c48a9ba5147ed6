"""How far a run goes past the observed steps before it leaves its loops."""

from __future__ import annotations

from ....records import Limits
from ...stopwatch import Stopwatch

WHOLE_LOOPS, OUTER_TURNS = 0, 1


class Route:
    """It has two legs: `WHOLE_LOOPS`, on which no loop is left, and then `OUTER_TURNS`, on which only inner ones are.

    The watching run ends each leg by the clock, and notes how many gradients had been taken. A run that is given
    those counts takes the very same steps, however slow it is. Any other run has neither leg.
    """

    def __init__(self, limits: Limits) -> None:
        self.ends: list[int] = list(limits.route)
        self._limits = limits
        self._leg: Stopwatch | None = None
        self._training = Stopwatch()
        self._seconds = 0.0

    def first_step_taken(self) -> None:
        """A leg lasts as long as the observed steps did, without the script's set-up."""
        self._training = Stopwatch()

    def is_on(self, leg: int, count: int) -> bool:
        limits = self._limits
        if leg < len(self.ends):
            return count < self.ends[leg]
        if limits.until_end or not limits.watch_seconds:
            return limits.until_end
        self._seconds = self._seconds or max(limits.watch_seconds, self._training.seconds)
        self._leg = self._leg or Stopwatch()
        if not self._leg.is_past(self._seconds, wall_seconds=limits.timeout / 4):
            return True
        self.ends.append(count)
        self._leg = None
        return False
