"""The Linux calls that Python 3.7 does not offer."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from typing import Any

O_PATH = 0o10000000  # Some builds of Python lack `os.O_PATH`.
_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_SET_NO_NEW_PRIVS = 38
_ZERO, _ONE = ctypes.c_ulong(0), ctypes.c_ulong(1)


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


def read_memory(thread: int, into: bytes, source: bytes) -> int:
    """Each side is one `iovec`. Without the conversions of `call`, which would slow every access to a file."""
    result: int = _LIBC.process_vm_readv(thread, into, _ONE, source, _ONE, _ZERO)
    return result
