"""Runs a command as on another machine: as an ordinary user, or on a kernel that really refuses some calls.

python tests/machines.py USER KERNEL COMMAND...
"""

import errno
import functools
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path

from gradsleuth.runner import libc, seccomp
from gradsleuth.runner.sandbox import abilities, namespaces

NOBODY = 65534
DISKS = "AS_OTHER_DISKS"  # If root runs the tests, the folders in this variable become mount points.
USERS = ("root", "user")
_UNSHARE, _SECCOMP, _MOUNT = {"x86_64": (272, 317, 165), "aarch64": (97, 277, 40)}.get(platform.machine(), (0, 0, 0))
_LANDLOCK = 444
_FAIL = (seccomp.RETURN, 0, 0, 0x50000 | errno.ENOSYS)
_MOUNT_FLAGS = 16 + 8 * 3  # Where a filter finds them. They are zero for a new file system, and not for a bind.
# For each kernel: the calls that it refuses, and what the real one must have.
_KERNELS = {
    "overlay": ([], "mounts"),
    "old_overlay": ([_LANDLOCK, _SECCOMP], "mounts"),  # As RHEL 8.
    "read_only": ([_LANDLOCK], "mounts"),  # It also refuses overlays.
    "landlock": ([_UNSHARE], "landlock"),
    "landlock_1": ([_UNSHARE], "landlock"),  # As Linux 5.15. Only for a worker's forks.
    "only_landlock": ([_UNSHARE, _SECCOMP], "landlock"),
    "bare": ([_UNSHARE, _LANDLOCK, _SECCOMP], None),
}


def prefix(user, kernel):
    """The words that go before the command. Skips the test if this machine cannot stand in for that one."""
    import pytest

    if user == "root" and os.geteuid():
        pytest.skip("needs root")
    if not _is_possible(user, _KERNELS[kernel][1]):
        pytest.skip(f"needs a kernel that gives {user} this: {kernel}")
    return [sys.executable, __file__, user, kernel]


@functools.cache
def _is_possible(user, ability):
    words = [sys.executable, __file__, user, "overlay", sys.executable, __file__, "has", ability]
    return ability is None or subprocess.run(words, capture_output=True).returncode == 0


def hand_over(folder, user):
    if user == "user" and not os.geteuid():
        subprocess.run(["chown", "-hR", "--from=:0", f":{NOBODY}", folder], check=True)
        subprocess.run(["chown", "-hR", str(NOBODY), folder], check=True)


def _become_nobody():
    """Python may be installed below a closed folder. In a namespace of our own, an empty one stands in for that."""
    needed = [Path(sys.base_prefix).resolve(), Path(sys.prefix), Path(__file__).resolve().parents[1], Path.cwd()]
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    if closed:
        namespaces.enter(namespaces.MOUNTS)
        real = {path: os.open(path, libc.O_PATH) for path in needed if closed & set(path.parents)}
        for folder in (folder for folder in closed if not closed & set(folder.parents)):
            namespaces.mount("tmpfs", folder, "tmpfs", options="mode=755")
        for path in sorted(real):
            path.mkdir(parents=True, exist_ok=True)
            namespaces.bind(f"/proc/self/fd/{real[path]}", path)
        os.chdir(needed[-1])
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def _as_on_linux_5_15(launcher, _, *words):
    """Asked only for the rights of its first version, Landlock behaves as that version does."""
    job = runpy.run_path(launcher)["load"]("job")
    sys.modules["gradsleuth_probe.runner.sandbox.landlock"].version = lambda: 1
    job.main(*words)


def main(user, kernel, *command):
    if not os.geteuid() and DISKS in os.environ:
        namespaces.enter(namespaces.MOUNTS)
        for folder in os.environ[DISKS].split(os.pathsep):
            namespaces.bind(folder, folder)
    if user == "user" and not os.geteuid():
        _become_nobody()
    instructions = [(seccomp.LOAD, 0, 0, 0)]
    for call in _KERNELS[kernel][0]:
        instructions += [(seccomp.IF_EQUAL, 0, 1, call), _FAIL]
    if kernel == "read_only":
        instructions += [(seccomp.IF_EQUAL, 0, 3, _MOUNT), (seccomp.LOAD, 0, 0, _MOUNT_FLAGS)]
        instructions += [(seccomp.IF_EQUAL, 0, 1, 0), _FAIL]
    if _KERNELS[kernel][0]:
        seccomp.install([*instructions, (seccomp.RETURN, 0, 0, seccomp.ALLOW)])
    if kernel == "landlock_1":
        command = (sys.executable, __file__, "first_landlock", *command[1:])
    os.execv(command[0], command)


if __name__ == "__main__":
    if sys.argv[1] == "has":
        sys.exit(not getattr(abilities.here(), sys.argv[2]))
    elif sys.argv[1] == "first_landlock":
        _as_on_linux_5_15(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
