"""Runs at the start of each Python that the script starts, and then gives way to any module of the same name."""

import contextlib
import importlib
import os
import runpy
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))

if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    runpy.run_path(os.path.join(_HERE, "..", "..", "launch.py"))["load"]("spawned").watch()
    _ours = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, _ours)
