"""Announces that a run is about to replace or delete a real file, as only an unconfined one or `writable` allows."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, Callable

from ...backends.tensorflow.hooks import file_writes
from ...backends.tensorflow.hooks.events import Overwriting
from ...backends.tensorflow.hooks.patching import Hooks

_DESTROYED_ARGUMENT = {"open": 0, "os.remove": 0, "os.rename": 1, "shutil.rmtree": 0}
_CHECKPOINT_SUFFIX = ".index"  # A checkpoint is written under a prefix.


def publish(hooks: Hooks, is_real: Callable[[Path], bool]) -> None:
    def announce(path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            name = os.path.realpath(os.fsdecode(path))
            if (os.path.isfile(name) or os.path.isfile(name + _CHECKPOINT_SUFFIX)) and is_real(Path(name)):
                hooks.publish(Overwriting(os.path.basename(name)))

    def announce_tree(path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            for file in Path(os.fsdecode(path)).rglob("*"):
                announce(file)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _DESTROYED_ARGUMENT and (event != "open" or args[2] & os.O_TRUNC):
            (announce_tree if event == "shutil.rmtree" else announce)(args[_DESTROYED_ARGUMENT[event]])

    file_writes.before_writes(hooks, announce, announce_tree)
    if hasattr(sys, "addaudithook"):  # From Python 3.8.
        sys.addaudithook(audit)
