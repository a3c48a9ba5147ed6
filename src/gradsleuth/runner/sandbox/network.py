"""Keeps a run from every server but its own, and notes which it wanted."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import re
import socket
import struct
from pathlib import Path
from typing import Any, Iterator

from ...backends.tensorflow.hooks.patching import Hooks, Wrapper
from .. import seccomp
from ..supervisor import Observer
from ..zones import resolved
from .refusals import Refusals

# The Unix sockets through which the system names its users, and through which CUDA reaches the driver's daemons.
_SYSTEM_SERVICE = re.compile(r"/(nscd|nslcd|sss|userdb|winbindd)/|(^|/|\0)(nvidia-|cuda-)")
_SOCKET_FILE = re.compile(rb"(?m)^(?:\S+ +){7}(/.*)$")
_LISTENING, _UNCONNECTED = "0A", "07"  # The states of a TCP server and of a UDP socket in /proc/net.


def unix_sockets() -> set[Path]:
    """Those that servers have in the file system. A network namespace does not hide them."""
    names = _SOCKET_FILE.findall(Path("/proc/net/unix").read_bytes())
    return {resolved(os.fsdecode(name)) for name in set(names)}


def is_system_service(name: str) -> bool:
    return _SYSTEM_SERVICE.search(name) is not None


class NetworkGuard(Observer):
    """Hears each address that the run uses. Where the run shares the machine's network, it alone keeps them apart."""

    kinds = seccomp.SOCKETS

    def __init__(self, refusals: Refusals, has_own_network: bool) -> None:
        self._refusals = refusals
        self._has_own_network = has_own_network
        self._own_sockets: set[str] = set()  # As their links in /proc read.
        self._own_names: set[str] = set()

    def hear(self, request: seccomp.Request) -> int | None:
        if len(request.address) < 2:
            return None if self._has_own_network else errno.EACCES
        with contextlib.suppress(OSError):
            self._own_sockets.add(os.readlink(f"/proc/{request.thread}/fd/{request.socket}"))
        (family,) = struct.unpack_from("H", request.address)
        if family == socket.AF_UNIX:
            return self._unix(request)
        if family not in (socket.AF_INET, socket.AF_INET6) or request.kind is seccomp.Kind.BIND:
            return None
        address = request.address.ljust(24, b"\0")
        host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
        return self._internet(host, int.from_bytes(address[2:4], "big"))

    def _unix(self, request: seccomp.Request) -> int | None:
        name = os.fsdecode(request.address[2:])
        is_file = not name.startswith("\0")
        if is_file:
            with contextlib.suppress(OSError):
                name = os.path.realpath(os.path.join(f"/proc/{request.thread}/cwd", name.partition("\0")[0]))
        if request.kind is seccomp.Kind.BIND:
            if self._has_own_network or not os.path.exists(name):
                self._own_names.add(name)
            return None
        if name in self._own_names or is_system_service(name) or (is_file and not os.path.exists(name)):
            return None
        self._refusals.connection(name.replace("\0", "@"))
        return errno.ECONNREFUSED

    def _internet(self, host: str, port: int) -> int | None:
        if not _is_local(host):
            self._refusals.connection(_label(host, port))
            return errno.ENETUNREACH
        servers = set(_servers_on(port))
        if servers - self._own_sockets:
            self._refusals.connection(_label(host, port))
        is_own = bool(servers) and servers <= self._own_sockets
        return None if self._has_own_network or is_own else errno.ECONNREFUSED


def _servers_on(port: int) -> Iterator[str]:
    for table, state in (("tcp", _LISTENING), ("tcp6", _LISTENING), ("udp", _UNCONNECTED), ("udp6", _UNCONNECTED)):
        with contextlib.suppress(FileNotFoundError):
            for fields in map(str.split, Path("/proc/net", table).read_text().splitlines()):
                if fields[1].endswith(f":{port:04X}") and fields[3] == state:
                    yield f"socket:[{fields[9]}]"


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("", "localhost", socket.gethostname())
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _label(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def note_host_names(hooks: Hooks, refusals: Refusals) -> None:
    """The kernel sees only numbers, and through a proxy only those of the proxy."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            del os.environ[name]

    @hooks.wrap(socket, "getaddrinfo", "gethostbyname")
    def _(original: Wrapper, host: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(host, (str, bytes)) and not _is_local(os.fsdecode(host)):
            refusals.connection(os.fsdecode(host))
        return original(host, *args, **kwargs)


def guard_pythons_sockets(hooks: Hooks, refusals: Refusals, has_own_network: bool) -> None:
    """In place of a `NetworkGuard`, where the kernel has no listener. It does not reach C or a subprocess."""
    own: list[Any] = []

    def key_of(address: Any) -> Any:
        return address[1] if isinstance(address, tuple) and _is_local(str(address[0])) else address

    @hooks.wrap(socket.socket, "bind")
    def _(original: Wrapper, self: socket.socket, address: Any) -> None:
        original(self, address)
        own.append(key_of(self.getsockname()))

    @hooks.wrap(socket.socket, "connect", "connect_ex", "sendto")
    def _(original: Wrapper, self: socket.socket, *args: Any) -> Any:
        address = args[-1]
        if key_of(address) not in own:
            refusals.connection(_label(*address[:2]) if isinstance(address, tuple) else str(address))
            if not has_own_network:
                raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        return original(self, *args)
