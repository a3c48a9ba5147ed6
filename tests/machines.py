"""Runs a command as on another machine: as an ordinary user, or on a kernel that really refuses some calls.

python tests/machines.py USER KERNEL COMMAND...
"""

import errno
import functools
import os
import platform
import subprocess
import sys
from pathlib import Path

from gradsleuth.runner import libc
from gradsleuth.runner.reads import seccomp
from gradsleuth.runner.sandbox import landlock, overlay

NOBODY = 65534
USERS = ("root", "user")
_UNSHARE, _SECCOMP = {"x86_64": (272, 317), "aarch64": (97, 277)}.get(platform.machine(), (0, 0))
_LANDLOCK = 444
_REFUSED = {"overlay": [], "landlock": [_UNSHARE], "bare": [_UNSHARE, _LANDLOCK, _SECCOMP]}
_FAIL_WITH = 0x50000


def prefix(user, kernel):
    """The words that go before the command. Skips the test if this machine cannot stand in for that one."""
    import pytest

    if user == "root" and os.geteuid():
        pytest.skip("needs root")
    if not _is_possible(user, kernel):
        pytest.skip(f"needs a kernel that gives {user} this: {kernel}")
    return [sys.executable, __file__, user, kernel]


@functools.cache
def _is_possible(user, kernel):
    return subprocess.run([sys.executable, __file__, user, kernel], capture_output=True).returncode == 0


def hand_over(folder, user):
    if user == "user" and not os.geteuid():
        subprocess.run(["chown", "-hR", "--from=:0", f":{NOBODY}", folder], check=True)
        subprocess.run(["chown", "-hR", str(NOBODY), folder], check=True)


def _become_nobody():
    """Python may be installed below a closed folder. In a namespace of our own, an empty one stands in for that."""
    needed = [Path(sys.base_prefix).resolve(), Path(sys.prefix), Path(__file__).resolve().parents[1], Path.cwd()]
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    if closed:
        overlay.enter_namespace()
        real = {path: overlay.hold(path) for path in needed if closed & set(path.parents)}
        for folder in (folder for folder in closed if not closed & set(folder.parents)):
            libc.call("mount", b"tmpfs", bytes(folder), b"tmpfs", 0, b"mode=755")
        for path in sorted(real):
            path.mkdir(parents=True, exist_ok=True)
            overlay.uncover(real[path], path)
        os.chdir(needed[-1])
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def main(user, kernel, *command):
    if user == "user" and not os.geteuid():
        _become_nobody()
    instructions = [(seccomp.LOAD, 0, 0, 0)]
    for call in _REFUSED[kernel]:
        instructions += [(seccomp.IF_EQUAL, 0, 1, call), (seccomp.RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)]
    if _REFUSED[kernel]:
        seccomp.install([*instructions, (seccomp.RETURN, 0, 0, seccomp.ALLOW)])
    command = command or (sys.executable, __file__, "has", kernel)
    os.execv(command[0], command)


if __name__ == "__main__":
    if sys.argv[1] == "has":
        sys.exit(not {"overlay": overlay.is_allowed(), "landlock": landlock.version(), "bare": True}[sys.argv[2]])
    main(*sys.argv[1:])
