"""Logs where the numbers that Python hands to TensorFlow come from, to compare two runs by."""

from __future__ import annotations

import datetime
import hashlib
import numbers
import sys
from types import FrameType
from typing import Any

import numpy as np

from ....records import Site
from ....records.evidence import Draw
from ..hooks import draws
from ..hooks.events import NumberDrawn
from ..hooks.patching import Hooks
from ..step.model import tick
from .sites import Sites

_KEPT = 20_000  # Of each kind. A run that differs mostly does so early.


def follow(hooks: Hooks, sites: Sites) -> list[Draw]:
    log: list[Draw] = []
    room = {True: _KEPT, False: _KEPT}

    def add(generator: str, site: Site | None, value: Any, sets_seed: bool = False) -> None:
        room[bool(generator)] -= 1
        text = value.tobytes() if isinstance(value, np.ndarray) and value.dtype != object else repr(value).encode()
        log.append(Draw(generator, site, hashlib.sha256(text).hexdigest()[:16], tick(), sets_seed))

    def drawn(event: NumberDrawn) -> None:
        if room[True] > 0:
            add(event.generator, sites.here(), event.value, event.sets_seed)

    def entered(frame: FrameType, *_: Any) -> Any:
        """Follows the user's functions line by line, for the numbers that each line assigns."""
        file = sites.user_file(frame.f_code.co_filename) if room[False] > 0 else None
        if file is None:
            return None
        line, before = frame.f_lineno, dict(frame.f_locals)

        def stepped(frame: FrameType, *_: Any) -> Any:
            nonlocal line, before
            now = dict(frame.f_locals)
            for name, value in now.items():
                if value is not before.get(name) and isinstance(value, (numbers.Number, np.ndarray, datetime.date)):
                    add("", Site(file, line), value)
            line, before = frame.f_lineno, now
            if room[False] <= 0:
                frame.f_trace = None
            return frame.f_trace

        return stepped

    hooks.listen(NumberDrawn, drawn)
    draws.install(hooks)
    hooks.callback(sys.settrace, sys.gettrace())
    sys.settrace(entered)
    for frame, _ in sites.user_frames():  # The script is already running: it is importing TensorFlow.
        frame.f_trace = entered(frame)
    return log
