"""Leaves a training loop that has no gate, because it is a library's.

Like a debugger, it traces the loop's frame and moves it to another line, so the library returns as it would after a
`break`. A loop in C has no frame. It is left by an exception, which the user's statement that started it catches.
"""

from __future__ import annotations

import contextlib
import functools
import linecache
import sys
import warnings
from types import FrameType
from typing import Any, Callable

from ..hooks import loops
from ..hooks.patching import Hooks
from .sites import Sites, is_ours
from .unreached_code import LoopLines, SourceFile, source_file


class _Left(BaseException):
    pass


class LibraryLoops:
    """A frame that is still at the same place after many steps is what repeats them."""

    def __init__(self, hooks: Hooks, sites: Sites, steps: int, on_left: Callable[[str, int], None]) -> None:
        """It leaves loops of more than `steps` gradients. `on_left` gets the user's line that was running one."""
        self._sites, self._steps, self._on_left = sites, steps, on_left
        self._since: dict[tuple[FrameType, int], int] = {}  # The count of gradients, by frame and place in it.
        self._leaving: FrameType | None = None  # The user's frame that waits for it.
        self._line = 0
        self._traced: list[FrameType] = []
        self._looping_before: list[FrameType] = []
        self._other_tracer: Any = None
        loops.let_statements_catch(hooks, self._catch)
        hooks.callback(self._stop_tracing)

    def _stop_tracing(self) -> None:
        if self._leaving:
            sys.settrace(self._other_tracer)
        for frame in self._traced:
            frame.f_trace = None
        self._leaving, self._traced = None, []

    def after_a_step(self, count: int, inside: tuple[str, int] | None, leave: bool) -> None:
        """Call it on the main thread. `inside` is the innermost loop that has a gate."""
        stack = self._stack_inside(inside)
        if self._leaving and self._leaving not in stack:
            self._stop_tracing()
        places = [(frame, place) for frame in stack for place in self._places_in(frame)]
        self._since = {place: self._since.get(place, count) for place in places}
        lasting = [frame for (frame, _), since in self._since.items() if count - since >= self._steps]
        if leave and lasting and lasting[0] not in (self._leaving, *self._traced):
            self._leave(stack[stack.index(lasting[0]) :], lasting)

    def _stack_inside(self, loop: tuple[str, int] | None) -> list[FrameType]:
        """Innermost first, up to that loop or to the user's module."""
        stack, length = [], 0
        frame: FrameType | None = sys._getframe()
        while frame:
            filename = frame.f_code.co_filename
            if not is_ours(filename):
                stack.append(frame)
            if self._sites.is_users(filename):
                length = len(stack)
                around = source_file(filename).loops_around(frame.f_lineno)
                if frame.f_code.co_name == "<module>" or any((filename, lines.head) == loop for lines in around):
                    break
            frame = frame.f_back
        return stack[:length]

    def _places_in(self, frame: FrameType) -> list[int]:
        """Only frames that may repeat something are held, since that keeps their tensors alive."""
        filename = frame.f_code.co_filename
        if self._sites.is_users(filename):
            return [frame.f_lasti] if source_file(filename).is_a_bare_call(frame.f_lineno) else []
        return [lines.head for lines in _loops_in(frame)[:1]]

    def _leave(self, outwards: list[FrameType], lasting: list[FrameType]) -> None:
        """`outwards` starts at the frame that repeats the steps."""
        caller = next(frame for frame in outwards if self._sites.is_users(frame.f_code.co_filename))
        libraries = outwards[: outwards.index(caller)]
        looping = self._with_its_epochs([frame for frame in libraries if _loops_in(frame)])
        # An exception must not skip anything that could take a gradient, nor leave a name without its value.
        skipped = libraries[libraries.index(looping[-1]) :] if looping else []
        may_raise = caller in lasting and not any(map(_has_more_to_do, skipped))
        outermost = _loops_in(looping[-1])[0] if looping else None
        if outermost and not (outermost.way_out or outermost.counts or may_raise):
            return
        self._stop_tracing()
        self._leaving, self._line, self._traced = caller, caller.f_lineno, looping
        for frame in looping[:-1]:
            frame.f_trace = _Breaker(frame, False, lambda: None)
        for frame in looping[-1:]:
            frame.f_trace = _Breaker(frame, may_raise, self._left)
        instruction = caller.f_lasti

        def entered(frame: FrameType, event: str, argument: Any) -> Any:
            turns_in_c = not looping and frame.f_back is caller and caller.f_lasti == instruction
            if turns_in_c and not is_ours(frame.f_code.co_filename):
                raise _Left
            return self._other_tracer and self._other_tracer(frame, event, argument)

        self._other_tracer = sys.gettrace()
        sys.settrace(entered)

    def _with_its_epochs(self, looping: list[FrameType]) -> list[FrameType]:
        """A loop further out may go through stages. It is left only once it has started the same inner loop again."""
        before, self._looping_before = self._looping_before, looping
        is_again = before and looping and before[0].f_code is looping[0].f_code
        same = (depth for depth, frame in enumerate(looping) if is_again and frame in before)
        return looping[: next(same, 0) + 1]

    def _catch(self, frame: FrameType) -> Any:
        if frame is not self._leaving or sys.exc_info()[0] is not _Left:
            return ()
        self._left()
        return _Left

    def _left(self) -> None:
        assert self._leaving is not None
        filename = self._leaving.f_code.co_filename
        self._stop_tracing()
        self._since = {}
        self._on_left(filename, self._line)


class _Breaker:
    """Traces one frame, and leaves each of its running loops at the end of a turn."""

    def __init__(self, frame: FrameType, may_raise: bool, on_left: Callable[[], None]) -> None:
        self._loops, self._instruction = _loops_in(frame), frame.f_lasti
        self._may_raise, self._on_left = may_raise, on_left

    def __call__(self, frame: Any, event: str, _: Any) -> None:
        went_back, self._instruction = event == "line" and frame.f_lasti <= self._instruction, frame.f_lasti
        turning = [loop for loop in self._loops if went_back and loop.head <= frame.f_lineno <= loop.body]
        if turning:
            self._leave(frame, turning[-1])
        outermost = self._loops[0]
        if event == "return" or not outermost.head <= frame.f_lineno <= outermost.last:
            frame.f_trace = None
            self._on_left()

    def _leave(self, frame: Any, loop: LoopLines) -> None:
        if loop.way_out and _jump(frame, loop.way_out):
            return
        if self._may_raise:
            raise _Left
        if loop.counts and "range" not in frame.f_globals and _jump(frame, loop.head):
            # No line follows the loop, so it starts again with nothing to count.
            def empty_range(*_: Any) -> range:
                del frame.f_globals["range"]
                return range(0)

            frame.f_globals["range"] = empty_range


def _jump(frame: Any, line: int) -> bool:
    with contextlib.suppress(ValueError), warnings.catch_warnings():  # Python refuses a jump into a `with`.
        warnings.simplefilter("ignore")
        frame.f_lineno = line
        return True
    return False


@functools.lru_cache(maxsize=None)
def _library_file(filename: str) -> SourceFile:
    return SourceFile("".join(linecache.getlines(filename)))


def _loops_in(frame: FrameType) -> list[LoopLines]:
    """Those that it is running, outermost first. A comprehension has a frame of its own, and none."""
    code = frame.f_code
    is_inline = code.co_name.startswith("<") and code.co_name != "<module>"
    return [] if is_inline else _library_file(code.co_filename).loops_around(frame.f_lineno)


def _has_more_to_do(frame: FrameType) -> bool:
    return _library_file(frame.f_code.co_filename).call_after(frame.f_lineno) is not None
