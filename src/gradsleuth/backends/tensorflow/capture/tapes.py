"""Knows which tapes are recording, and what each was told to watch."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass
from typing import Any

from ..compat import tensors
from ..hooks.events import TapeClosed, TapeOpened, TapeReset, TapeWatched
from ..hooks.patching import Hooks
from ..step.model import Tape, tick
from .sites import Sites


@dataclass
class TapeFreed:
    tape: Tape


class _Open(threading.local):
    tapes: tuple[Tape, ...] = ()


class Tapes:
    def __init__(self, hooks: Hooks, sites: Sites) -> None:
        self._hooks = hooks
        self._sites = sites
        self._open = _Open()
        self._known: weakref.WeakKeyDictionary[Any, Tape] = weakref.WeakKeyDictionary()
        hooks.listen(TapeOpened, self._opened)
        hooks.listen(TapeClosed, self._closed)
        hooks.listen(TapeReset, self._reset)
        hooks.listen(TapeWatched, self._watched)

    @property
    def recording(self) -> tuple[Tape, ...]:
        return self._open.tapes

    def of(self, tf_tape: Any) -> Tape | None:
        return None if tf_tape is None else self._known.get(tf_tape)

    def _opened(self, event: TapeOpened) -> None:
        if event.tape not in self._known:
            tape = self._known[event.tape] = Tape(next(self._sites.callers(), None), event.watches_variables, tick())
            weakref.finalize(event.tape, self._hooks.publish, TapeFreed(tape))
        self._open.tapes += (self._known[event.tape],)

    def _closed(self, event: TapeClosed) -> None:
        self._open.tapes = tuple(tape for tape in self._open.tapes if tape is not self.of(event.tape))

    def _reset(self, event: TapeReset) -> None:
        """From here on it is another tape."""
        old = self.of(event.tape)
        if old:
            new = Tape(old.opener, old.watches_variables, tick(), reset_at=self._sites.innermost(), before_reset=old)
            self._known[event.tape] = new
            self._open.tapes = tuple(new if tape is old else tape for tape in self._open.tapes)
            weakref.finalize(event.tape, self._hooks.publish, TapeFreed(new))
            self._hooks.publish(TapeFreed(old))

    def _watched(self, event: TapeWatched) -> None:
        tape = self.of(event.tape)
        for source in event.sources:
            variable = tensors.tf_variable(source)
            tensor = source if variable is None else tensors.handle_of(variable)
            if tape and (tensors.is_eager(tensor) or hasattr(tensor, "graph")):
                tape.watched.setdefault(tensors.key_of(tensor), tick())
