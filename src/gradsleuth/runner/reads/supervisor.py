"""A process between the worker and a run. It stays outside the sandbox, and logs the paths that the run uses."""

from __future__ import annotations

import array
import contextlib
import os
import resource
import select
import signal
import socket
from typing import Iterator, NoReturn

from .. import machine
from . import seccomp
from .read_log import ReadLog

# The run looks these up to tell us that a thread is doing our work, and that it is back at the script's.
_PAUSE, _RESUME = "/proc/gradsleuth/pause", "/proc/gradsleuth/resume"


class Supervisor:
    def __init__(self, log: ReadLog) -> None:
        """Returns in a new process, which goes on as the run. The old one ends as that one does."""
        self._socket, ours = socket.socketpair()
        run = os.fork()
        if run:
            self._socket.close()
            _supervise(run, ours, log)
        ours.close()
        machine.end_with_parent(signal.SIGKILL)

    def start(self) -> bool:
        """Tells whether the kernel lets it see the run's accesses."""
        with self._socket:
            try:
                listener = seccomp.hold_up_calls()
            except OSError:
                return False
            self._socket.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))])
        os.close(listener)
        return True


@contextlib.contextmanager
def looking_away() -> Iterator[None]:
    os.access(_PAUSE, os.F_OK)
    try:
        yield
    finally:
        os.access(_RESUME, os.F_OK)


def _supervise(run: int, channel: socket.socket, log: ReadLog) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # A script may signal its whole group.
    _, passed, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(4))
    status = _listen(seccomp.Listener(array.array("i", passed[0][2])[0]), run, log) if passed else os.waitpid(run, 0)[1]
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no other action.
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def _listen(listener: seccomp.Listener, run: int, log: ReadLog) -> int:
    """Gives the run's status."""
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    os.write(wake, b".")  # It may have ended already.
    waiting = select.poll()
    for descriptor in (child_ended, listener.descriptor):
        waiting.register(descriptor, select.POLLIN)
    paused: dict[int, int] = {}
    while True:
        for descriptor, events in waiting.poll():
            if descriptor == child_ended:
                os.read(child_ended, 1024)
                pid, status = os.waitpid(run, os.WNOHANG)
                if pid:
                    return status
            elif events & select.POLLIN:
                _attend(listener, log, paused)
            else:
                waiting.unregister(descriptor)


def _attend(listener: seccomp.Listener, log: ReadLog, paused: dict[int, int]) -> None:
    try:
        access = listener.receive()
    except PermissionError:
        log.cannot_see_all()
    else:
        if access and access.path in (_PAUSE, _RESUME):
            paused[access.thread] = paused.get(access.thread, 0) + (1 if access.path == _PAUSE else -1)
        elif access and paused.get(access.thread, 0) <= 0:
            log.access(access.path, access.flags)
    listener.release()
