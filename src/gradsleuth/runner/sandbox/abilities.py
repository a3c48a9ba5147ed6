"""What this machine's kernel lets us confine, and what a user must be told where that is not enough."""

from __future__ import annotations

import functools
import os
import socket
from typing import Callable, NamedTuple

from .. import seccomp
from . import landlock, namespaces


class Abilities(NamedTuple):
    mounts: bool
    own_network: bool
    landlock: int  # Its version, or zero.
    listener: bool

    @property
    def confines_files(self) -> bool:
        return self.mounts or self.landlock > 0

    @property
    def confines_network(self) -> bool:
        return self.own_network or self.listener


@functools.lru_cache(maxsize=None)
def here() -> Abilities:
    return Abilities(
        _works(_change_the_root),
        _works(lambda: namespaces.enter(namespaces.NETWORK)),
        landlock.version(),
        _works(lambda: seccomp.hold_up_calls(frozenset())),
    )


def _change_the_root() -> None:
    namespaces.enter(namespaces.MOUNTS)
    namespaces.bind("/", "/proc")  # Any folder will do.
    namespaces.make_read_only("/proc")
    namespaces.switch_root("/proc")


def _works(trial: Callable[[], object]) -> bool:
    """Tried in a process that we can lose: Ubuntu grants a namespace but no rights in it, and there is no way out."""
    pid = os.fork()
    if pid == 0:
        try:
            trial()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def why_not_to_start(confine: str, network: bool) -> str | None:
    if confine != "on":
        return None
    if not here().confines_files:
        return (
            f"{socket.gethostname()} allows neither a mount namespace nor Landlock, so a script could change your "
            "files in each of its runs. To accept that, give --unconfined (`confine: off` in a config)."
        )
    if not network and not here().confines_network:
        return (
            f"{socket.gethostname()} allows neither a network namespace nor a seccomp listener, so a script could "
            "reach the network in each of its runs. To accept that, give --network (`network: on` in a config)."
        )
    return None


def left_out(confine: str, network: bool) -> list[str]:
    """What is still meant to be confined, and is not."""
    lacking = []
    if confine != "off" and not here().confines_files:
        lacking.append("the protection of your files, which the machine does not allow")
    if not network and not here().confines_network:
        lacking.append("keeping C libraries and subprocesses off the network, which the machine does not allow")
    return lacking
