"""Counts the steps of each gradient call, and says which of them are observed."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass

from ....records import IN_ANOTHER_PROCESS, Gap, Limits, Site
from ....records.base import CallId, CallKey
from ....records.journal import Journal
from ..compat import tensors
from .phases import MOST_PHASES, Phases
from .request import Request


@dataclass
class Turn:
    """One execution of a gradient call that is to be observed."""

    call: CallId
    step: int
    after_leaving: Site | None = None
    only_watched: bool = False  # It comes after `max_steps`.
    count: int = 0  # Of all gradients of the run, with this one.
    loop_start: int = 0
    new_path: bool = False


@dataclass
class _Window:
    """The steps of one gradient call in one thread. A later phase counts from 1 again."""

    phase: int
    first: int
    ordinal: int = 1
    steps: int = 0
    loop_start: int = 0  # What the variable of the script's loop was at step 1, if each turn is one step.


class StepWindows:
    def __init__(self, journal: Journal, limits: Limits, phases: Phases) -> None:
        self._journal, self._limits, self._phases = journal, limits, phases
        self._windows: dict[tuple[CallKey, str], _Window] = {}
        self._lock = threading.RLock()

    @property
    def is_near(self) -> bool:
        """Whether the next steps may be observed, or earlier ones were."""
        furthest = max((window.steps for window in self._windows.values()), default=0)
        return furthest + 2 >= self._limits.first_step or any(window.ordinal > 1 for window in self._windows.values())

    def next_step(self, request: Request) -> Turn | None:
        """Counts a step, and says which it is if it is to be observed."""
        thread, phases = _thread(), self._phases
        with self._lock:
            self._credit_the_running_fit(request)
            phases.step_taken()
            window, count = self._window_of(request, thread), phases.count
            window.steps += 1
            step = window.steps
        if not self._journal.is_ours:
            if step == 1:
                self._journal.add(Gap(IN_ANOTHER_PROCESS, request.site))
            return None
        if step == 1 and not thread:
            nest = phases.loops
            window.loop_start = nest[0].start if len(nest) == 1 and not nest[0].turns else 0
        past = step >= window.first + self._limits.max_steps
        if past:
            phases.past_the_window(on_main_thread=not thread)
        phases.look_for_a_library_loop()
        if step < window.first or (past and not self._limits.watches):
            return None
        phase = f"#{window.ordinal}" if window.ordinal > 1 else ""
        return Turn(request.key + phase + thread, step, phases.first_left, past, count, window.loop_start)

    def _credit_the_running_fit(self, request: Request) -> None:
        """Keras builds its step once, in the first `fit` of a model. A later one, on another line, is another call."""
        running = self._phases.running_fit if request.in_fit and request.executed != "session" else None
        if running and request.key_at and running != request.site:
            request.site, request.key = running, request.key_at(running)

    def _window_of(self, request: Request, thread: str) -> _Window:
        phases, key = self._phases, (request.key, f"{thread}{os.getpid()}")
        window = self._windows.setdefault(key, _Window(phases.number, self._limits.first_step))
        used_up = window.steps + 1 >= window.first + self._limits.max_steps
        if window.phase != phases.number and window.steps >= window.first and not thread:
            if window.ordinal == MOST_PHASES and used_up:
                reason = (
                    f"this gradient call serves more than {MOST_PHASES} loops, and the later ones were not observed"
                )
                self._journal.add(Gap(reason, request.site, as_written_only=True))
            elif window.ordinal < MOST_PHASES and (phases.in_a_loop or used_up):
                window = self._windows[key] = _Window(phases.number, 1, window.ordinal + 1)
        window.phase = phases.number
        return window


def _thread() -> str:
    """Threads of the script count their steps apart. TensorFlow's own threads work for the main one."""
    thread = threading.current_thread()
    tensorflows = "Dummy" in type(thread).__name__ or tensors.is_replica_thread(thread)
    return "" if thread is threading.main_thread() or tensorflows else f"/{thread.name.split(' ')[0]}"
