"""Has the kernel hold up the system calls that name a path or an address, until a listener has answered.

So it makes no difference whether Python, TensorFlow, another library or a subprocess makes the call.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import errno
import fcntl
import os
import re
import socket
import struct
from typing import NamedTuple

from . import libc

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
UNHEARD = socket.MSG_EOR  # A message with this flag is not held up. It means nothing to TCP or UDP.


class Kind(enum.Enum):
    READ = enum.auto()
    OPEN = enum.auto()
    MKDIR = enum.auto()
    ENTRY = enum.auto()  # Removes a name, or adds a hard link.
    RENAME = enum.auto()
    CHANGE = enum.auto()  # Of a file's size, mode, owner or times.
    BIND = enum.auto()
    CONNECT = enum.auto()  # Or send to an address.


READS = frozenset({Kind.READ, Kind.OPEN, Kind.MKDIR})
WRITES = frozenset({Kind.OPEN, Kind.MKDIR, Kind.ENTRY, Kind.RENAME, Kind.CHANGE})
SOCKETS = frozenset({Kind.BIND, Kind.CONNECT})


class _Call(NamedTuple):
    kind: Kind
    names: tuple[int, ...]  # Which arguments are its paths, or its address.
    at: bool = False  # Before each path comes the folder that it starts from.
    acts_like: int = os.O_WRONLY  # The flags of the `open` that it resembles.
    flags: int = -1  # Or the argument that has them.
    only_if: tuple[int, int] | None = None  # An argument, and bits of which one must be set in it.
    unless: tuple[int, int] | None = None
    in_header: bool = False  # The address is in a `msghdr`.


_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_MAKES = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_STAT, _STAT_AT = _Call(Kind.READ, (0,), False, libc.O_PATH), _Call(Kind.READ, (1,), True, libc.O_PATH)
# Each with its numbers on x86-64 and on ARM64.
_CALLS: list[tuple[_Call, list[int], list[int]]] = [
    (_Call(Kind.OPEN, (0,), flags=1), [2], []),
    (_Call(Kind.OPEN, (1,), True, flags=2), [257], [56]),
    (_Call(Kind.READ, (1,), True, os.O_RDONLY), [437], [437]),  # openat2
    (_Call(Kind.READ, (0,), False, os.O_RDONLY), [59], [221]),  # execve
    (_STAT, [4, 6, 21, 80], [49]),  # stat, lstat, access, chdir
    (_STAT_AT, [269, 439], [48, 439]),  # faccessat
    (_STAT_AT._replace(unless=(3, _AT_EMPTY_PATH)), [262], [79]),  # fstatat
    (_STAT_AT._replace(unless=(2, _AT_EMPTY_PATH)), [332], [291]),  # statx
    (_Call(Kind.MKDIR, (0,), False, _MAKES), [83], []),
    (_Call(Kind.MKDIR, (1,), True, _MAKES), [258], [34]),
    (_Call(Kind.ENTRY, (0,)), [84, 87], []),  # rmdir, unlink
    (_Call(Kind.ENTRY, (1,), True), [263], [35]),  # unlinkat
    (_Call(Kind.ENTRY, (1,), False, _MAKES), [86], []),  # link
    (_Call(Kind.ENTRY, (3,), True, _MAKES), [265], [37]),  # linkat
    (_Call(Kind.RENAME, (0, 1), False, os.O_CREAT), [82], []),
    (_Call(Kind.RENAME, (1, 3), True, os.O_CREAT), [264], [38]),
    (_Call(Kind.RENAME, (1, 3), True, os.O_CREAT, unless=(4, 0xFF)), [316], [276]),  # renameat2 without flags
    (_Call(Kind.CHANGE, (0,)), [76, 90, 92, 94, 132, 188, 235], [5, 45]),  # truncate, chmod, chown, utime, setxattr
    (_Call(Kind.CHANGE, (1,), True), [260, 268, 280, 452], [53, 54, 88, 452]),  # fchownat, fchmodat, utimensat
    (_Call(Kind.BIND, (1,)), [49], [200]),
    (_Call(Kind.CONNECT, (1,)), [42], [203]),
    (_Call(Kind.CONNECT, (4,), only_if=(5, 0xFF)), [44], [206]),  # sendto
    (_Call(Kind.CONNECT, (1,), unless=(2, UNHEARD), in_header=True), [46], [211]),  # sendmsg
    (_Call(Kind.CONNECT, (1,), in_header=True), [307], [269]),  # sendmmsg
]


class _Architecture(NamedTuple):
    mark: int
    seccomp: int
    calls: dict[int, _Call]


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, 317, {number: call for call, numbers, _ in _CALLS for number in numbers}),
    "aarch64": _Architecture(0xC00000B7, 277, {number: call for call, _, numbers in _CALLS for number in numbers}),
}

LOAD, IF_EQUAL, _IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_THE_SAME_CORE = 1
_PATH_MAX = 4096
_NOTICE, _HEADER = struct.Struct("QIIiIQ6Q"), struct.Struct("PI")
_FIRST_KERNEL = (5, 5)  # Before it, a listener could not let a call go on.


def _architecture() -> _Architecture:
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if system.machine not in _ARCHITECTURES or version < _FIRST_KERNEL:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    return _ARCHITECTURES[system.machine]


def install(instructions: list[tuple[int, int, int, int]], flags: int = 0) -> int:
    """A filter in classic BPF, for this thread and all that it starts."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc.forgo_privileges()
    return libc.call("syscall", _architecture().seccomp, _SET_FILTER, flags, program)


def hold_up_calls(kinds: frozenset[Kind]) -> int:
    """Gives the listener's descriptor. Raises `OSError` if the kernel cannot do it."""
    architecture = _architecture()
    instructions = [(LOAD, 0, 0, 4), (IF_EQUAL, 1, 0, architecture.mark), (RETURN, 0, 0, ALLOW), (LOAD, 0, 0, 0)]
    for number, call in architecture.calls.items():
        if call.kind not in kinds:
            continue
        only_if = (call.flags, WRITE_FLAGS) if call.kind is Kind.OPEN and Kind.READ not in kinds else call.only_if
        then = [(RETURN, 0, 0, _NOTIFY)]
        condition = only_if or call.unless
        if condition:
            test = (_IF_ANY_BIT, 1, 0, condition[1]) if only_if else (_IF_ANY_BIT, 0, 1, condition[1])
            then = [(LOAD, 0, 0, 16 + 8 * condition[0]), test, (RETURN, 0, 0, ALLOW), *then]
        instructions += [(IF_EQUAL, 0, len(then), number), *then]
    instructions.append((RETURN, 0, 0, ALLOW))
    try:
        return install(instructions, _NEW_LISTENER | _UNINTERRUPTED)
    except OSError:  # Before Linux 5.19.
        return install(instructions, _NEW_LISTENER)


class Request(NamedTuple):
    """A call that waits. It has neither paths nor an address if the caller does not let us read its memory."""

    kind: Kind
    thread: int
    paths: tuple[str, ...] = ()  # Absolute.
    flags: int = 0  # As for `open`.
    socket: int = -1  # The caller's descriptor.
    address: bytes = b""  # A `sockaddr`.


class Listener:
    """It must be an ancestor of the processes that it hears, to be allowed to read their memory."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._calls = _architecture().calls
        self._waiting: int | None = None
        self._buffer = ctypes.create_string_buffer(_PATH_MAX)
        self._into_buffer = struct.pack("PN", ctypes.addressof(self._buffer), _PATH_MAX)
        with contextlib.suppress(OSError):  # Before Linux 6.6.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THE_SAME_CORE)

    def receive(self) -> Request | None:
        """The caller waits for `answer`. None if it has ended, names nothing, or will fail anyway."""
        notice = bytearray(_NOTICE.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, notice)
        except OSError:
            return None
        self._waiting, thread, _, number, _, _, *args = _NOTICE.unpack(notice)
        call = self._calls[number]
        try:
            if call.kind in SOCKETS:
                address = self._address(thread, call, args)
                return Request(call.kind, thread, socket=args[0], address=address) if address else None
            paths = tuple([self._path(thread, call, args, position) for position in call.names])
        except PermissionError:
            return Request(call.kind, thread)
        except OSError:
            return None
        flags = args[call.flags] if call.flags >= 0 else call.acts_like
        return Request(call.kind, thread, paths, flags) if all(paths) else None

    def _path(self, thread: int, call: _Call, args: list[int], position: int) -> str:
        self._read(thread, args[position])
        path = os.fsdecode(self._buffer.value)
        if not path or path.startswith("/"):
            return path
        start = ctypes.c_int(args[position - 1]).value if call.at else _AT_FDCWD
        return os.readlink(f"/proc/{thread}/{'cwd' if start == _AT_FDCWD else f'fd/{start}'}") + "/" + path

    def _address(self, thread: int, call: _Call, args: list[int]) -> bytes:
        pointer, length = args[call.names[0] : call.names[0] + 2]
        if call.in_header:
            self._read(thread, pointer)
            pointer, length = _HEADER.unpack_from(self._buffer)
        self._read(thread, pointer)
        return self._buffer.raw[: ctypes.c_uint(length).value]

    def _read(self, thread: int, pointer: int) -> None:
        if libc.read_memory(thread, self._into_buffer, struct.pack("PN", pointer, _PATH_MAX)) < 0:
            code = ctypes.get_errno()
            raise OSError(code if code in (errno.EFAULT, errno.ESRCH) else errno.EPERM, os.strerror(code))

    def answer(self, error: int | None) -> None:
        """With None the call goes on. Otherwise it ends with this `errno`, or succeeds if that is zero."""
        if self._waiting is not None:
            reply = struct.pack("QqiI", self._waiting, 0, -(error or 0), _CONTINUE if error is None else 0)
            with contextlib.suppress(OSError):
                fcntl.ioctl(self.descriptor, _SEND, reply)
        self._waiting = None
