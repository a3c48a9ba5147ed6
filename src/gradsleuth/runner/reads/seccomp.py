"""Has the kernel hold up each system call that names a path, until a listener has seen it.

So it makes no difference whether Python, TensorFlow, another library or a subprocess opens a file.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import struct
from typing import NamedTuple

from .. import libc


class _Call(NamedTuple):
    path: int  # Which argument it is. If it is the second, the first is the folder that it starts from.
    flags: int = -1  # Which argument has them, if the call is a kind of `open`.
    acts_like: int = libc.O_PATH  # Otherwise, the flags of the `open` that it resembles.
    on_descriptor: int = -1  # Which argument may say that no path is meant.


_STAT, _STAT_AT = _Call(0), _Call(1)
_FSTATAT, _STATX = _Call(1, on_descriptor=3), _Call(1, on_descriptor=2)
_OPEN, _OPEN_AT, _OPEN_AT2 = _Call(0, flags=1), _Call(1, flags=2), _Call(1, acts_like=os.O_RDONLY)
_EXEC = _Call(0, acts_like=os.O_RDONLY)
_MKDIR, _MKDIR_AT = (_Call(position, acts_like=os.O_WRONLY | os.O_CREAT | os.O_EXCL) for position in (0, 1))


class Architecture(NamedTuple):
    mark: int
    seccomp: int
    calls: dict[int, _Call]


def _numbered(*calls: tuple[_Call, list[int]]) -> dict[int, _Call]:
    return {number: call for call, numbers in calls for number in numbers}


_EVERYWHERE = (_OPEN_AT2, [437]), (_STAT_AT, [439])
_X86_BY_PATH = (_OPEN, [2]), (_STAT, [4, 6, 21, 80]), (_EXEC, [59]), (_MKDIR, [83])
_X86_BY_FOLDER = (_OPEN_AT, [257]), (_MKDIR_AT, [258]), (_FSTATAT, [262]), (_STAT_AT, [269]), (_STATX, [332])
_ARM_BY_PATH = (_STAT, [49]), (_EXEC, [221])
_ARM_BY_FOLDER = (_OPEN_AT, [56]), (_MKDIR_AT, [34]), (_FSTATAT, [79]), (_STAT_AT, [48]), (_STATX, [291])
_ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, 317, _numbered(*_X86_BY_PATH, *_X86_BY_FOLDER, *_EVERYWHERE)),
    "aarch64": Architecture(0xC00000B7, 277, _numbered(*_ARM_BY_PATH, *_ARM_BY_FOLDER, *_EVERYWHERE)),
}

LOAD, IF_EQUAL, _IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_THE_SAME_CORE = 1
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_PATH_MAX = 4096
_NOTICE = struct.Struct("QIIiIQ6Q")
_FIRST_KERNEL = (5, 5)  # Before it, a listener could not let a call go on.


def may_work() -> bool:
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    return system.sysname == "Linux" and system.machine in _ARCHITECTURES and version >= _FIRST_KERNEL


def _architecture() -> Architecture:
    return _ARCHITECTURES[os.uname().machine]


def install(instructions: list[tuple[int, int, int, int]], flags: int = 0) -> int:
    """A filter in classic BPF, for this thread and all that it starts."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc.forgo_privileges()
    return libc.call("syscall", _architecture().seccomp, _SET_FILTER, flags, program)


def hold_up_calls() -> int:
    """Gives the listener's descriptor. Raises `OSError` if the kernel cannot do it."""
    architecture = _architecture()
    instructions = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, architecture.mark), (RETURN, 0, 0, ALLOW), (LOAD, 0, 0, 0)]
    for number, call in architecture.calls.items():
        then = [(RETURN, 0, 0, _NOTIFY)]
        if call.on_descriptor >= 0:
            skip = [(LOAD, 0, 0, 16 + 8 * call.on_descriptor), (_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH)]
            then = [*skip, (RETURN, 0, 0, ALLOW), *then]
        instructions += [(IF_EQUAL, 0, len(then), number), *then]
    instructions.append((RETURN, 0, 0, ALLOW))
    try:
        return install(instructions, _NEW_LISTENER | _UNINTERRUPTED)
    except OSError:  # Before Linux 5.19.
        return install(instructions, _NEW_LISTENER)


class Access(NamedTuple):
    thread: int
    path: str  # Absolute.
    flags: int  # As for `open`.


class Listener:
    """It must be an ancestor of the processes that it hears, to be allowed to read their memory."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._calls = _architecture().calls
        self._waiting: int | None = None
        self._text = ctypes.create_string_buffer(_PATH_MAX)
        self._into_text = struct.pack("PN", ctypes.addressof(self._text), _PATH_MAX)
        with contextlib.suppress(OSError):  # Before Linux 6.6.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THE_SAME_CORE)

    def receive(self) -> Access | None:
        """The caller waits for `release`. Raises `PermissionError` if it does not let us see the path."""
        notice = bytearray(_NOTICE.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, notice)
            self._waiting, thread, _, number, _, _, *args = _NOTICE.unpack(notice)
            call = self._calls[number]
            path = self._text_at(thread, args[call.path])
            if path and not path.startswith("/"):
                start = ctypes.c_int(args[0]).value if call.path else _AT_FDCWD
                path = os.readlink(f"/proc/{thread}/{'cwd' if start == _AT_FDCWD else f'fd/{start}'}") + "/" + path
        except PermissionError:
            raise
        except OSError:
            return None  # The caller has ended, or its call will fail.
        return Access(thread, path, args[call.flags] if call.flags >= 0 else call.acts_like) if path else None

    def _text_at(self, thread: int, address: int) -> str:
        if libc.read_memory(thread, self._into_text, struct.pack("PN", address, _PATH_MAX)) < 0:
            code = ctypes.get_errno()
            raise OSError(code if code in (errno.EFAULT, errno.ESRCH) else errno.EPERM, os.strerror(code))
        return os.fsdecode(self._text.value)

    def release(self) -> None:
        if self._waiting is not None:
            with contextlib.suppress(OSError):
                fcntl.ioctl(self.descriptor, _SEND, struct.pack("QqiI", self._waiting, 0, 0, _CONTINUE))
        self._waiting = None
