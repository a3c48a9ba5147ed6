"""Decides what happens once a gradient call has had its `max_steps`: the run ends, or goes on to a later phase.

A phase is one run of an outermost loop or `fit`. Loops are left after a fixed number of steps, never after a
time, so that all runs of a script reach the next phase in the same state.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import time
import traceback
from typing import Callable, Iterator

from ....records import MORE_STEPS, Ending, Gap, Limits, LoopLeft, Site
from ....records.journal import Journal
from ..hooks import fit_loops, loops
from ..hooks.events import FunctionCall, Loop, LoopEnded, LoopStarted, LoopTurned, RunEnding
from ..hooks.patching import Hooks
from .sites import Sites
from .tapes import Tapes
from .test_runners import running_test
from .unreached_code import Lines, UnreachedCode

_MOST_CASES = 12  # A list this short holds things to try, such as losses or rates. A longer one holds data.
_STAGE_KINDS, _MOST_STAGES = (range, enumerate, zip, itertools.product), 4  # More turns are epochs.
_WINDOWS_FOR_A_BRANCH = 4  # How long a loop goes on, unobserved, for gradient code that only some turns reach.
_SECONDS_IN_A_CLOSED_LOOP = 10.0  # How long to wait for a loop that cannot be left, as in a library or a graph.
_ADVICE = "Raise --max-steps to reach it"


class Phases:
    def __init__(self, hooks: Hooks, journal: Journal, sites: Sites, tapes: Tapes, limits: Limits) -> None:
        self.number = 0
        self.first_left: Site | None = None
        self.has_sessions = False
        self.has_unrun_graph: Callable[[], bool] = lambda: False
        self._journal, self._sites, self._tapes, self._limits = journal, sites, tapes, limits
        self._active: list[Loop] = []
        self._closed: set[Loop] = set()  # Those that are part of one step: inside a tape or a `tf.function`.
        self._completed: set[tuple[str, int]] = set()
        self._visited: set[tuple[str, int]] = set()  # The lines that were running when a gradient was taken.
        self._functions = 0
        self._overrun = 0
        self._waiting_since = 0.0
        hooks.listen(LoopStarted, self._started)
        hooks.listen(LoopTurned, lambda _: self._next_phase())
        hooks.listen(LoopEnded, self._ended)
        hooks.around(FunctionCall, self._in_function)
        hooks.listen(RunEnding, self._run_ending)
        fit_loops.install(hooks)

    @property
    def in_a_loop(self) -> bool:
        return any(not loop.is_followed and loop not in self._closed for loop in self._active)

    def _next_phase(self) -> None:
        self.number, self._overrun = self.number + 1, 0

    def _in_function(self, _: FunctionCall) -> Iterator[None]:
        on_main = threading.current_thread() is threading.main_thread()
        self._functions += on_main
        yield
        self._functions -= on_main

    def _started(self, event: LoopStarted) -> None:
        loop = event.loop
        if self._functions or self._tapes.recording:
            self._closed.add(loop)
        elif not self.in_a_loop:
            self._next_phase()
            loop.is_followed = loop.kind is not range and loop.length is not None and loop.length <= _MOST_CASES
        self._active.append(loop)

    def _ended(self, event: LoopEnded) -> None:
        loop = event.loop
        if loop not in self._active:
            return
        self._active.remove(loop)
        if loop in self._closed:
            self._closed.remove(loop)
            return
        if not loop.leaving:
            self._completed.add((loop.filename, loop.line))
        if not self.in_a_loop:
            self._next_phase()

    def gradient_taken(self) -> None:
        self._visited.update(self._stack())

    def past_the_window(self, on_main_thread: bool) -> None:
        """A step that is no longer observed is being taken."""
        self._overrun += 1
        self._journal.notice(MORE_STEPS)
        if not self._limits.leave_loops or running_test():  # A test asserts on its result, and others follow it.
            return
        self._follow_stages()
        open_loops = [loop for loop in self._active if not loop.is_followed and loop not in self._closed]
        waits = self._overrun <= _WINDOWS_FOR_A_BRANCH * self._limits.max_steps
        unreached = {loop: self._unreached_in(loop) for loop in open_loops}
        ahead = self._ahead()
        if not ahead and not (waits and any(unreached.values())):
            self._stop(
                [lines for branches in unreached.values() for lines in branches], "`max_steps` stopped the script"
            )
        self._waiting_since = self._waiting_since if self._overrun > 1 else time.monotonic()
        leaving = [loop for loop in open_loops if on_main_thread and not (waits and unreached[loop])]
        # An inner loop that has come to its end before is short, and what follows may count on all of its turns.
        leaving = [
            loop for loop in leaving if loop is open_loops[0] or (loop.filename, loop.line) not in self._completed
        ]
        stuck = not on_main_thread or not any(unreached.values()) or not waits
        if stuck and time.monotonic() - self._waiting_since > _SECONDS_IN_A_CLOSED_LOOP and not self._limits.patient:
            self._stop(ahead, "`max_steps` stopped the script in a loop that could not be left")
        for loop in leaving:
            if not loop.leaving:
                self._leave(loop, unreached[loop] if loop is open_loops[0] else [])

    def _follow_stages(self) -> None:
        """A few turns around a training loop, each of which may set it up anew, are phases too."""
        nest = [loop for loop in self._active if loop not in self._closed]
        nest = [loop for loop in nest if loop.kind in _STAGE_KINDS or not loop.is_followed]
        if len(nest) > 1 and nest[0].kind in _STAGE_KINDS:
            outer = nest[0]
            outer.length = outer.length or _MOST_STAGES
            steers = _outlook(len(loops.sources)).steers(outer.filename, outer.line)
            outer.is_followed = steers and outer.turns + 1 < outer.length <= _MOST_STAGES

    def _leave(self, loop: Loop, unreached: list[Lines]) -> None:
        loop.leaving = True
        if loop.on_leave:
            loop.on_leave()
        site = self._site(loop.filename, loop.line)
        self.first_left = self.first_left or site
        self._journal.add(LoopLeft(site))
        self._list(unreached, "`max_steps` left the loop")

    def _stop(self, unreached: list[Lines], how: str) -> None:
        self._list(unreached, how)
        self._journal.end(Ending("ok", stopped=True))

    def _list(self, unreached: list[Lines], how: str) -> None:
        for lines in unreached:
            reason = f"{how}, with the gradient code on line {lines.first} still to come. {_ADVICE}"
            self._journal.add(Gap(reason, self._site(lines.filename, lines.first), as_written_only=True))

    def _run_ending(self, event: RunEnding) -> None:
        """Once a loop was left, an error may be our doing: a list that is too short, a test of the accuracy."""
        ending = event.ending
        if not self.first_left or ending.outcome not in ("ok", "error"):
            return
        if ending.outcome == "error":
            frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(sys.exc_info()[2])]
            how = f"`max_steps` left a loop early, and the script then failed ({ending.reason.rstrip('.')})"
            self._list(self._ahead([frame for frame in frames if self._sites.is_users(frame[0])]), how)
        ending.outcome, ending.reason, ending.stopped = "ok", "", True

    def _site(self, filename: str, line: int) -> Site:
        return Site(self._sites.user_file(filename) or filename, line)

    def _stack(self) -> list[tuple[str, int]]:
        """The user's lines that are running, in the main thread and in this one."""
        main = sys._current_frames().get(threading.main_thread().ident or 0)
        tops = [None] if threading.current_thread() is threading.main_thread() else [None, main]
        return [line for top in tops for line in self._sites.running_lines(top)]

    def _ahead(self, failed_in: list[tuple[str, int]] | None = None) -> list[Lines]:
        outlook = _outlook(len(loops.sources))
        cases = [loop for loop in self._active if loop.is_followed and loop.turns + 1 < (loop.length or 0)]
        found = [Lines(loop.filename, loop.line, loop.line) for loop in cases]
        for filename, line in self._stack() if failed_in is None else failed_in:
            found += _after(outlook, filename, line, self.has_sessions, failed_in is not None)
        return list(dict.fromkeys(found))

    def _unreached_in(self, loop: Loop) -> list[Lines]:
        if loop.on_leave:
            return []
        branches = _branches(_outlook(len(loops.sources)), loop.filename, loop.line, self.has_unrun_graph())
        return [lines for lines in branches if not any(lines.holds(*visit) for visit in self._visited)]


@functools.lru_cache(maxsize=1)
def _outlook(files_loaded: int) -> UnreachedCode:
    return UnreachedCode(loops.sources)


_after = functools.lru_cache(maxsize=None)(UnreachedCode.after)
_branches = functools.lru_cache(maxsize=None)(UnreachedCode.branches)
