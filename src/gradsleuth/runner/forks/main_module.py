"""Starts and ends a script as Python does, and a notebook as Jupyter does."""

from __future__ import annotations

import ast
import atexit
import builtins
import linecache
import os
import runpy
import sys
import threading
import types
from importlib import machinery
from pathlib import Path
from typing import Any

from ...backends.tensorflow.hooks import loops
from ...records import Script

_replaced: list[types.ModuleType] = []  # Python 3.7 clears a module that nobody holds.


class IdleShell:
    """Stands in for IPython's shell. Whatever a notebook asks of it, nothing happens."""

    def __getattr__(self, name: str) -> IdleShell:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        return None

    def getoutput(self, command: str) -> list[str]:
        return []


def is_notebook(script: Script) -> bool:
    return script.path.lower().endswith(".ipynb") and not script.module


def begin(script: Script, folder: Path) -> types.ModuleType:
    """`folder` is the script's, as the run sees it."""
    path = str(folder / script.entry)
    sys.dont_write_bytecode = True
    sys.argv = [path, *script.args]
    module = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    if script.module:
        sys.path.insert(0, str(folder))
    elif is_notebook(script):
        sys.path.insert(0, str(folder))
        text = script.files[script.entry]
        linecache.cache[path] = (len(text), None, text.splitlines(True), path)  # AutoGraph reads it from there.
        vars(builtins).update(display=_display)
        vars(module).update(get_ipython=IdleShell, In=[""], Out={})
    else:
        target = os.path.dirname(os.path.realpath(script.path))
        sys.path.insert(0, str(folder) if target == os.path.dirname(script.path) else target)
        vars(module).update(__file__=path, __cached__=None, __loader__=machinery.SourceFileLoader("__main__", path))
    if script.is_patched:
        _use_patched_files(script, folder)
    _replaced.extend(sys.modules.pop(name) for name in {"__main__", *hidden_modules(script)})
    sys.modules["__main__"] = module
    return module


def _use_patched_files(script: Script, folder: Path) -> None:
    """The files on disk may be the real ones. A module beside a link's target is imported by its real path."""
    for name, text in script.files.items():
        for parent in (folder, Path(script.path).parent):
            loops.patched[os.path.normpath(parent / name)] = text


def execute(script: Script, folder: Path, module: types.ModuleType) -> None:
    if script.module:
        runpy._run_module_as_main(script.module)  # type: ignore[attr-defined]  # What `python -m` itself calls.
        return
    flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0) if is_notebook(script) else 0  # From Python 3.8.
    awaiting = eval(loops.compile_gated(script.files[script.entry], str(folder / script.entry), flags), vars(module))
    if awaiting is not None:
        import asyncio

        asyncio.run(awaiting)


def _display(*objects: Any, **options: Any) -> None:
    for one in objects:
        print(one)


def finish() -> None:
    """What Python does after the last line: threads and executors finish their work, and exit handlers run."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def hidden_modules(script: Script) -> set[str]:
    """Those that we have loaded, but that Python would take from beside the script."""
    beside = os.path.relpath(os.path.dirname(os.path.realpath(script.path)), os.path.dirname(script.path))
    files = (os.path.relpath(name, beside) for name in script.files if name != script.entry)
    names = {os.path.splitext(file.split(os.sep)[0])[0] for file in files}
    return {name for name in names - {"os", "site", *sys.builtin_module_names} if name in sys.modules}
