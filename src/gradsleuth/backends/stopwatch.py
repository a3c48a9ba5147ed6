"""Limits on a run's time that mean the same on a busy machine as on an idle one."""

from __future__ import annotations

import math
import time

from ..thresholds import seconds_when_idle


class Stopwatch:
    """It counts the lesser of wall time and CPU time, so waiting for a core costs a run nothing."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    @property
    def seconds(self) -> float:
        return seconds_when_idle(time.monotonic() - self._wall, time.process_time() - self._cpu)

    def is_past(self, seconds: float, wall_seconds: float = math.inf) -> bool:
        wall = time.monotonic() - self._wall
        return wall > wall_seconds or (wall > seconds and self.seconds > seconds)
