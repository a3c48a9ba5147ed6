"""A process between the worker and a run, which answers the run's system calls and ends its subprocesses."""

from __future__ import annotations

import array
import contextlib
import os
import resource
import select
import signal
import socket
from typing import NoReturn

from . import machine, seccomp


class Observer:
    """Hears some kinds of call, in the supervisor's process."""

    kinds: frozenset[seccomp.Kind] = frozenset()

    def hear(self, request: seccomp.Request) -> int | None:
        """Gives the answer, as for `Listener.answer`."""
        raise NotImplementedError

    def close(self) -> None:
        """The run and all its subprocesses have ended."""


class Supervisor:
    """Making one forks. The new process goes on as the run, and the old one supervises it and ends as it does.

    The supervisor stays outside the sandbox, so it sees the real files and ports. It adopts the run's orphans, and
    kills them all when the run ends or the worker dies. The worker cannot do that itself after a SIGKILL.
    """

    def __init__(self, observers: list[Observer]) -> None:
        self._kinds = frozenset(kind for observer in observers for kind in observer.kinds)
        self._socket, ours = socket.socketpair()
        worker = os.getppid()
        run = os.fork()
        if run:
            self._socket.close()
            _outlast(worker, observers)
            _supervise(run, ours, observers)
        ours.close()
        machine.end_with_parent(signal.SIGKILL)

    def start(self) -> None:
        """From now on the observers hear the run's calls."""
        with self._socket:
            if self._kinds:
                listener = seccomp.hold_up_calls(self._kinds)
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener])
                self._socket.sendmsg([b"."], [rights], seccomp.UNHEARD)
                os.close(listener)


def _outlast(worker: int, observers: list[Observer]) -> None:
    def end_if_orphaned(*_: object) -> None:
        if os.getppid() != worker:
            _clean_up(observers)
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, end_if_orphaned)  # Otherwise it is from a script that signals its whole group.
    machine.end_with_parent(signal.SIGTERM)


def _clean_up(observers: list[Observer]) -> None:
    machine.kill_children()
    for observer in observers:
        observer.close()


def _supervise(run: int, channel: socket.socket, observers: list[Observer]) -> NoReturn:
    _, passed, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(4))
    if passed:
        status = _listen(seccomp.Listener(array.array("i", passed[0][2])[0]), run, observers)
    else:
        status = os.waitpid(run, 0)[1]
    _clean_up(observers)
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no other action.
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def _listen(listener: seccomp.Listener, run: int, observers: list[Observer]) -> int:
    """Gives the run's status."""
    child_ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    os.write(wake, b".")  # It may have ended already.
    waiting = select.poll()
    for descriptor in (child_ended, listener.descriptor):
        waiting.register(descriptor, select.POLLIN)
    while True:
        for descriptor, events in waiting.poll():
            if descriptor == child_ended:
                os.read(child_ended, 1024)
                pid, status = os.waitpid(run, os.WNOHANG)
                if pid:
                    return status
            elif events & select.POLLIN:
                request = listener.receive()
                listener.answer(_answer(request, observers) if request else None)
            else:
                waiting.unregister(descriptor)


def _answer(request: seccomp.Request, observers: list[Observer]) -> int | None:
    for observer in observers:
        error = observer.hear(request) if request.kind in observer.kinds else None
        if error is not None:
            return error
    return None
