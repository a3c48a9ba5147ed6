"""Limits on a run's time that mean the same on a busy machine as on an idle one."""

from __future__ import annotations

import math
import time

_MOST_WAITING = 6  # A run that sleeps, or waits for a disk or a GPU, gets at most so many times its seconds.


class Stopwatch:
    """It counts the lesser of wall time and CPU time, so waiting for a core costs a run nothing."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    @property
    def seconds(self) -> float:
        wall = time.monotonic() - self._wall
        return min(wall, max(time.process_time() - self._cpu, wall / _MOST_WAITING))

    def is_past(self, seconds: float, wall_seconds: float = math.inf) -> bool:
        wall = time.monotonic() - self._wall
        return wall > wall_seconds or (wall > seconds and self.seconds > seconds)
