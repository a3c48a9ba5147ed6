"""A job that is suspended, and a file system without locks."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support import SQUARE, in_process, write

# The run needs 20 turns of 0.05 s, and may take 3 s.
POOL = """
import os, sys, time
from pathlib import Path
from types import SimpleNamespace
from gradsleuth.runner.forks.pool import Pool

def become(launch, folder):
    Path("pid.new").write_text(str(os.getpid()))
    os.rename("pid.new", "pid")
    for _ in range(20):
        time.sleep(0.05)

pool = Pool(1, Path.cwd(), become)
pool.start(SimpleNamespace(limits=SimpleNamespace(timeout=3, max_log_bytes=1000)), lambda end: print(end.status))
pool.wait_for_all()
"""


def test_the_time_for_which_a_job_is_suspended_is_not_the_runs(tmp_path):
    with subprocess.Popen([sys.executable, "-c", POOL], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as worker:
        while not (tmp_path / "pid").exists() and worker.poll() is None:
            time.sleep(0.01)
        job = worker.pid, int((tmp_path / "pid").read_text())
        for pid in job:
            os.kill(pid, signal.SIGSTOP)  # What `scontrol suspend` sends.
        time.sleep(3.5)
        for pid in job:
            os.kill(pid, signal.SIGCONT)
        assert worker.communicate()[0] == "0\n"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])  # Lustre without `flock`, and NFS without its daemon.
def test_a_file_system_without_flock_is_named_as_such(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    process = in_process("check", "a.py", "--out", "out", cwd=write(tmp_path, {"a.py": SQUARE}))
    assert (process.returncode, "out: this file system has no `flock`" in process.stderr) == (2, True), process.stderr
