"""Finds the test that pytest or unittest is running."""

from __future__ import annotations

import os
import sys
import threading

_PYTEST, _UNITTEST = os.path.join("_pytest", "runner.py"), os.path.join("unittest", "case.py")


def running_test() -> str:
    """By the name that selects it on the runner's command line. Empty outside a test."""
    frame, name = sys._current_frames().get(threading.main_thread().ident or 0), ""
    while frame:
        code = frame.f_code
        if code.co_name == "runtestprotocol" and code.co_filename.endswith(_PYTEST):
            return str(frame.f_locals["item"].nodeid)
        if code.co_name == "run" and code.co_filename.endswith(_UNITTEST):
            name = frame.f_locals["self"].id().replace("__main__.", "")
        frame = frame.f_back
    return name
