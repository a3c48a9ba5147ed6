"""The Linux calls that Python 3.7 does not offer."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from typing import Any

_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_SET_NO_NEW_PRIVS = 38


def call(name: str, *args: Any) -> int:
    """Raises `OSError` on failure, and on another system."""
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    result: int = getattr(_LIBC, name)(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def forgo_privileges() -> None:
    """The kernel asks for this before an ordinary user may restrict a process."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
