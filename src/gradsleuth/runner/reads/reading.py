"""The run's own part in logging what it reads: its variables, and the modules that it looks for."""

from __future__ import annotations

import builtins
import io
import os
import subprocess
import sys
import sysconfig
from importlib import machinery
from types import FrameType
from typing import Any

from ...backends.tensorflow.hooks.patching import Hooks, Wrapper
from .. import imports, zones
from ..libc import O_PATH
from .read_log import ReadLog, looking_away

_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<")
_PROBE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_PASSING_ON = (os.path.join(_PROBE, "backends", "tensorflow", "hooks"), __file__)
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


def log_earlier_reads(log: ReadLog) -> None:
    """What Python's start and the worker's import of Keras read, before there was a run to watch."""
    modules = [getattr(sys.modules.get(name), "__file__", None) for name in ("sitecustomize", "usercustomize")]
    keras_home = os.environ.get("KERAS_HOME", "~/.keras")
    for path in filter(None, [*modules, os.path.join(keras_home, "keras.json")]):
        log.access(os.path.abspath(os.path.expanduser(path)), os.O_RDONLY)
    log.variable("HOME")


def log_variables(hooks: Hooks, log: ReadLog) -> None:
    for prefix in (*imports.PREFIXES, "LD_", "PYTHON"):  # C code reads these, where we cannot see it.
        log.variable(f"{prefix}*")
    environment = type(os.environ)

    @hooks.wrap(environment, "__getitem__")
    def _(original: Wrapper, self: Any, name: Any) -> Any:
        if isinstance(name, (str, bytes)) and not _caller().startswith(_PROBE):
            log.variable(os.fsdecode(name))
        return original(self, name)

    def any_may_matter(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        if not zones.is_installed(_caller()):
            log.variable("*")
        return original(*args, **kwargs)

    for owner, name in ((environment, "__iter__"), (os, "system"), (subprocess.Popen, "__init__")):
        hooks.wrap(owner, name)(any_may_matter)


def _caller() -> str:
    """The file that called the hooked function, past our hooks and the standard library."""
    frame: FrameType | None = sys._getframe(3)
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(_PASSING_ON) and (not file.startswith(_STANDARD_LIBRARY) or "-packages" in file):
            return file
        frame = frame.f_back
    return ""


def log_pythons_opens(hooks: Hooks, log: ReadLog) -> None:
    """For a run that the kernel does not report on."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], (str, bytes, os.PathLike)):
            log.access(os.path.abspath(os.fsdecode(args[0])), args[2])

    def opened(original: Wrapper, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        writes = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if "w" in mode else 0)
        audit("open", (file, mode, os.O_RDONLY if "r" in mode else writes))
        return original(file, mode, *args, **kwargs)

    if hasattr(sys, "addaudithook"):  # From Python 3.8.
        sys.addaudithook(audit)
    else:
        for owner in (builtins, io):
            hooks.wrap(owner, "open")(opened)


def follow_imports(log: ReadLog) -> None:
    """Python lists each folder that it imports from. A run depends only on the names that it looked for there."""

    class Finder(machinery.FileFinder):
        def find_spec(self, fullname: str, target: Any = None) -> Any:
            stem = os.path.join(os.path.abspath(self.path), fullname.rpartition(".")[2])
            with looking_away():
                spec = super().find_spec(fullname, target)
                for path in (f"{stem}.py", f"{stem}/__init__.py"):
                    log.access(path, os.O_RDONLY)
                if spec and spec.origin:
                    log.access(spec.origin, os.O_RDONLY)
                else:
                    log.access(stem, O_PATH)
            return spec

    def finder_for(entry: str) -> Finder:
        with looking_away():
            if zones.is_installed(os.path.abspath(entry)) or not os.path.isdir(entry or os.curdir):
                raise ImportError("not a folder of the user's")
        return Finder(entry, *_LOADERS)

    sys.path_hooks.insert(0, finder_for)
    for entry in list(sys.path_importer_cache):
        if not zones.is_installed(str(entry)):
            del sys.path_importer_cache[entry]
