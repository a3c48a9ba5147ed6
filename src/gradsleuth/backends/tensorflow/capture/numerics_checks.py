"""Notes that a script was ended by its own `check_numerics`, which may come before any gradient."""

from __future__ import annotations

import re
import sys
import traceback

import tensorflow as tf

from ....records import NUMERICS_CHECK, Observation, digest_of
from ....records.journal import Journal
from ..hooks.events import RunEnding
from ..hooks.patching import Hooks
from .sites import Sites

_FAILED_CHECK = re.compile(r"Tensor had .*(NaN|Inf).* values|Detected Infinity or NaN")


def watch(hooks: Hooks, journal: Journal, sites: Sites) -> None:
    def ending(_: RunEnding) -> None:
        _kind, error, frames = sys.exc_info()
        if isinstance(error, tf.errors.InvalidArgumentError) and _FAILED_CHECK.search(error.message):
            lines = [sites.at(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(frames)]
            site = next(filter(None, reversed(lines)), None)
            journal.add(Observation(digest_of(site)[:8], 1, site, NUMERICS_CHECK, "", [], built_only=True))

    hooks.listen(RunEnding, ending)
