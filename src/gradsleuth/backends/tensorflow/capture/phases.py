"""Decides what happens once a gradient call has had its `max_steps`: which loops are left, and when the run ends.

A phase is one run of an outermost loop or `fit`. Loops are left after a fixed number of steps, so that all runs of a
script reach the next phase in the same state. Whether there is a next phase is found by running on.
"""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from typing import Any, Iterable, Iterator

from ....records import LAST_PHASE, MORE_STEPS, REACHED_THE_END, UNTIL_END, Ending, Gap, Limits, LoopLeft, Site
from ....records.journal import Journal
from ...stopwatch import Stopwatch
from ..hooks import fit_loops, updates
from ..hooks.events import CompiledCall, FunctionCall, Loop, LoopEnded, LoopStarted, LoopTurned, Overwriting, RunEnding
from ..hooks.patching import Hooks
from ..hooks.training_events import OptimizerMade, VariableMade
from .library_loops import LibraryLoops
from .route import OUTER_TURNS, WHOLE_LOOPS, Route
from .sites import Sites
from .tapes import Tapes
from .test_runners import running_test
from .unreached_code import source_file

MOST_PHASES = 24  # Of one gradient call.
_TURNS_WITH_NEW_OPTIMIZERS = 6  # Enough to tell that an optimizer is remade again and again.
_STEPS_IN_A_TRIED_TURN = 4  # With fewer, an epoch's statistics may be NaN by our doing.
_SECONDS_IN_A_CLOSED_LOOP = 10.0  # How long to wait for a loop that cannot be left, as in a graph.
_SECONDS_TO_THE_NEXT_PHASE = 30.0  # Or as long as the run had taken, if that is longer.
_WEIGHTS, _OPTIMIZER = "weights", "optimizer"


class Phases:
    """It knows the loops that are running. Those around a training loop are left with it, unless they are `followed`:
    then each of their turns is a phase. That is so where a turn sets up a training, or tries a setting.
    """

    def __init__(
        self, hooks: Hooks, journal: Journal, sites: Sites, tapes: Tapes, limits: Limits, is_patched: bool
    ) -> None:
        self.number = 0
        self.count = 0  # Of all gradients so far.
        self.first_left: Site | None = None
        self.route = Route(limits)
        self._journal, self._sites, self._tapes, self._limits = journal, sites, tapes, limits
        self._active: list[Loop] = []
        self._closed: set[Loop] = set()  # Those that are part of one step: inside a tape or a `tf.function`.
        self._completed: set[tuple[str, int]] = set()
        self._long: set[tuple[str, int]] = set()  # Loops that have taken more than `max_steps` gradients.
        self._left: list[Loop] = []  # Since the last phase began.
        self._is_patched = is_patched
        self._functions = 0
        self._is_new = True  # No step of this phase has been taken yet.
        self._overrun = False
        self._run = Stopwatch()
        self._waiting: Stopwatch | None = None  # For the end of a loop that cannot be left.
        self._timer: threading.Thread | None = None
        self._stopped = False
        self._library_loops = LibraryLoops(hooks, sites, limits.max_steps, self._library_loop_left)
        self._is_leaving = False
        self._turn: tuple[Loop | None, int] = (None, 0)  # Of the innermost loop, at the last look for a library's.
        self._looked_at = 0  # The count.
        hooks.listen(LoopStarted, self._started)
        hooks.listen(LoopTurned, lambda _: self._next_phase())
        hooks.listen(LoopEnded, self._ended)
        hooks.listen(VariableMade, lambda event: self._made(_WEIGHTS) if event.variable.trainable else None)
        hooks.listen(OptimizerMade, lambda _: self._made(_OPTIMIZER))
        hooks.around(FunctionCall, self._in_function)
        hooks.around(CompiledCall, self._in_function)
        hooks.listen(Overwriting, self._overwriting)
        hooks.listen(RunEnding, self._run_ending)
        fit_loops.install(hooks, sites.running_lines)
        updates.install(hooks)

    @property
    def loops(self) -> list[Loop]:
        """Those that are running and can be left, outermost first."""
        return [loop for loop in self._active if loop not in self._closed]

    @property
    def in_a_loop(self) -> bool:
        return any(not loop.is_followed for loop in self.loops)

    @property
    def running_fit(self) -> Site | None:
        return next((self._site(*_line_of(loop)) for loop in reversed(self._active) if loop.on_leave), None)

    def cut_short(self, among: list[Loop]) -> list[Loop]:
        """Those that we never let come to their end."""
        cut = (loop for loop in among if loop.leaving or (self._stopped and loop in self._active))
        return [loop for loop in cut if _line_of(loop) not in self._completed]

    # Following the loops

    def _next_phase(self) -> None:
        self.number += 1
        self._is_new, self._overrun, self._is_leaving, self._waiting = True, False, False, None

    def _in_function(self, _: FunctionCall | CompiledCall) -> Iterator[None]:
        on_main = threading.current_thread() is threading.main_thread()
        self._functions += on_main
        yield
        self._functions -= on_main
        self.look_for_a_library_loop()

    def _made(self, what: str) -> None:
        for loop in self._active:
            loop.made[what] = loop.turns

    def _started(self, event: LoopStarted) -> None:
        loop = event.loop
        if self._functions or self._tapes.recording:
            self._closed.add(loop)
        else:
            if not self.in_a_loop:
                self._next_phase()
            loop.first_count = self.count
            for outer in self.loops[-1:]:
                loop.set_up = {what for what, turn in outer.made.items() if turn == outer.turns}
        self._active.append(loop)

    def _ended(self, event: LoopEnded) -> None:
        loop = event.loop
        if loop not in self._active:
            return
        self._active.remove(loop)
        if loop in self._closed:
            self._closed.remove(loop)
            return
        self._is_long(loop)
        if not loop.leaving:
            self._completed.add(_line_of(loop))
        if not self.in_a_loop:
            self._next_phase()

    def _is_long(self, loop: Loop) -> bool:
        if self.count - loop.first_count > self._limits.max_steps:
            self._long.add(_line_of(loop))
        return _line_of(loop) in self._long

    def step_taken(self) -> None:
        self.count += 1
        if self.count == 1:
            self.route.first_step_taken()
        if self._left and not any(loop in self._active for loop in self._left):
            self._note_later_phase()
        if self._is_new:
            self._is_new = False
            self._choose_followed()

    def _note_later_phase(self) -> None:
        for loop in self._left:
            site = self._site(loop.filename, loop.line)
            self.first_left = self.first_left or site
            self._journal.add(LoopLeft(site))
        self._left = []

    def look_for_a_library_loop(self) -> None:
        """One may be running if several steps come in one turn of the innermost loop that we know, or in none."""
        on_main = threading.current_thread() is threading.main_thread()
        if not on_main or self._functions or self._looked_at == self.count or self._tapes.recording:
            return
        loop = self._active[-1] if self._active else None
        turn, self._turn, self._looked_at = self._turn, (loop, loop.turns if loop else 0), self.count
        if turn == self._turn and not (loop and loop.on_leave):
            self._library_loops.after_a_step(self.count, _line_of(loop) if loop else None, self._is_leaving)

    def _library_loop_left(self, filename: str, line: int) -> None:
        self._left.append(Loop(filename, line, leaving=True))
        self._start_the_timer()
        if not self.in_a_loop:
            self._next_phase()

    def _choose_followed(self) -> None:
        nest = self.loops
        for outer, inner in zip(nest, nest[1:]):
            outer.is_followed = self._has_phases(outer, inner)
            if not outer.is_followed:
                for loop in nest[nest.index(inner) :]:
                    loop.is_followed = False
                break

    def _has_phases(self, outer: Loop, inner: Loop) -> bool:
        all_fit = outer.length is not None and outer.length <= MOST_PHASES
        if outer.is_collection and all_fit and (inner.set_up or _is_a_setting(outer.first_item)):
            return True
        if not self._overrun and not outer.is_followed:  # Short turns are steps of one training.
            return False
        if _WEIGHTS in inner.set_up or (_OPTIMIZER in inner.set_up and inner.on_leave and all_fit):
            return outer.turns < MOST_PHASES and (all_fit or _line_of(inner) not in self._completed)
        return _OPTIMIZER in inner.set_up and outer.turns + 1 < _TURNS_WITH_NEW_OPTIMIZERS

    # Leaving them

    def past_the_window(self, on_main_thread: bool) -> None:
        """A step that is no longer observed is being taken."""
        if not self._overrun:
            self._overrun = True
            self._journal.notice(MORE_STEPS)
            self._choose_followed()
            if self._limits.watch_seconds:
                self._start_the_timer()
        # A test asserts on its result, and others follow it.
        if self.route.is_on(WHOLE_LOOPS, self.count) or not self._limits.leave_loops or running_test():
            return
        nest = [loop for loop in self.loops if not loop.is_followed] if on_main_thread else []
        if len(nest) > 1 and nest[0].turns_tried and self.count - nest[1].first_count < _STEPS_IN_A_TRIED_TURN:
            return
        if len(nest) > 1 and self._takes_another_turn(*nest[:2]):
            self._leave(nest[1:])
            return
        has_turns = any(loop.is_followed and loop.turns + 1 != loop.length for loop in self._active)
        if self._limits.last_phase and not has_turns:
            self._stop()
        self._is_leaving |= on_main_thread
        # An inner loop that has come to its end before is short, and what follows may count on all of its turns.
        leaving = nest[:1] + [loop for loop in nest[1:] if _line_of(loop) not in self._completed]
        if any(not loop.leaving for loop in leaving):
            self._leave(leaving)
        elif not self._limits.patient:
            self._wait_for_the_loop(has_turns)

    def _takes_another_turn(self, outer: Loop, inner: Loop) -> bool:
        """Stages look like epochs. So the watching run tries further turns of the outer loop, with a few steps each."""
        if outer.leaving or not self._is_long(inner):
            return False
        if inner.leaving:
            return True
        outer.turns_tried += 1
        return outer.turns_tried <= MOST_PHASES and self.route.is_on(OUTER_TURNS, self.count)

    def _leave(self, leaving: list[Loop]) -> None:
        for loop in leaving:
            if not loop.leaving:
                loop.leaving = True
                self._left.append(loop)
                if loop.on_leave:
                    loop.on_leave()
        self._start_the_timer()

    def _start_the_timer(self) -> None:
        """No hook is called while the script evaluates or serves its model, so that takes a thread."""
        limits = self._limits
        if self._timer is None and not limits.patient and not running_test():
            least = limits.watch_seconds if limits.last_phase else max(limits.watch_seconds, _SECONDS_TO_THE_NEXT_PHASE)
            seconds = max(least, self._run.seconds)
            self._timer = threading.Thread(target=self._wait_for_gradients, args=(seconds,), daemon=True)
            self._timer.start()

    def _wait_for_the_loop(self, has_turns: bool) -> None:
        """It is in a graph or a thread, or its turn has many more steps."""
        if self._waiting is None:
            self._waiting = Stopwatch()
            if not has_turns and not self._call_after(self._stack()):
                self._journal.notice(REACHED_THE_END)
                self._stop()
        elif self._waiting.is_past(_SECONDS_IN_A_CLOSED_LOOP, self._limits.timeout / 2):
            self._give_up("`max_steps` stopped the script in a loop that could not be left", self._stack())

    def _wait_for_gradients(self, seconds: float) -> None:
        count, waited = self.count, Stopwatch()
        while True:
            if count != self.count:
                count, waited = self.count, Stopwatch()
            if waited.is_past(seconds, self._limits.timeout / 2):
                how = "the script was stopped when it had long gone on after its training without a gradient"
                self._give_up(how, self._stack(), inclusive=True)
            time.sleep(0.25)

    def _overwriting(self, event: Overwriting) -> None:
        """The script would save a model whose training we cut short or edited, over one that may have taken days."""
        if (self._left or self.first_left or self._is_patched) and not self._stopped:
            training = "patched" if self._is_patched else "shortened"
            how = f"the script was stopped before it replaced {event.name} with the result of a {training} training"
            self._give_up(how, self._stack(), inclusive=True)

    def _give_up(self, how: str, stack: list[tuple[str, int]], inclusive: bool = False) -> None:
        self._list_the_rest(how, stack, inclusive)
        self._stop()

    def _stop(self) -> None:
        self._stopped = True
        self._journal.end(Ending("ok", stopped=True))

    def _list_the_rest(self, how: str, stack: list[tuple[str, int]], inclusive: bool) -> None:
        turning = (loop for loop in self._active if loop.is_followed and loop.turns + 1 != loop.length)
        site = self._call_after(stack, inclusive) or next((self._site(*_line_of(loop)) for loop in turning), None)
        if site:
            reason = f"{how}, so the code from line {site.line} on was not checked for gradients. {UNTIL_END}"
            self._journal.add(Gap(reason, site, about_the_end=True))
        else:
            self._journal.notice(REACHED_THE_END)

    def _run_ending(self, event: RunEnding) -> None:
        """Once a loop was left, an error may be our doing: a list that is too short, a test of the accuracy."""
        ending, has_left = event.ending, bool(self._left or self.first_left)
        failed = ending.outcome == "error" or (ending.outcome == "refused" and bool(self._left))
        if ending.outcome == "ok" and not ending.stopped:
            self._journal.notice(REACHED_THE_END)
        if ending.outcome == "ok" and (self._left or self._stopped) and not self.first_left:
            self._journal.notice(LAST_PHASE)
        self._stopped |= ending.stopped
        if failed and has_left:
            frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(sys.exc_info()[2])]
            how = f"`max_steps` left a loop early, and the script then failed ({ending.reason.rstrip('.')})"
            self._list_the_rest(how, [frame for frame in frames if self._sites.is_users(frame[0])], inclusive=True)
        if has_left and (failed or ending.outcome == "ok"):
            ending.outcome, ending.reason, ending.stopped = "ok", "", True

    def _site(self, filename: str, line: int) -> Site:
        return Site(self._sites.user_file(filename) or filename, line)

    def _stack(self) -> list[tuple[str, int]]:
        """The user's lines that are running, in the main thread and in this one."""
        main = sys._current_frames().get(threading.main_thread().ident or 0)
        tops = [None] if threading.current_thread() is threading.main_thread() else [None, main]
        return [line for top in tops for line in self._sites.running_lines(top)]

    def _call_after(self, stack: Iterable[tuple[str, int]], inclusive: bool = False) -> Site | None:
        found = ((filename, source_file(filename).call_after(line, inclusive)) for filename, line in stack)
        return next((self._site(filename, line) for filename, line in found if line), None)


def _line_of(loop: Loop) -> tuple[str, int]:
    return loop.filename, loop.line


def _is_a_setting(item: Any) -> bool:
    """A function, a number or a name, as opposed to a file or a batch."""
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, tuple) else [item]
    is_a_file = any(isinstance(part, str) and os.path.splitext(part)[1] for part in parts)
    return not is_a_file and any(callable(part) or isinstance(part, (int, float, str)) for part in parts)
