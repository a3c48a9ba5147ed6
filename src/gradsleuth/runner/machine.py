"""What can be learned from, and asked of, the operating system without TensorFlow."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
import signal
import socket
import sys
from pathlib import Path
from typing import Container

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

# For a worker. With huge pages from malloc, its import and its forks take far fewer page faults.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}

# Variables that can change a gradient. Others may hold secrets, so they are never recorded.
RECORDED_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_VISIBLE_DEVICES",
    "KERAS_BACKEND",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "ONEDNN_MAX_CPU_ISA",
    "PYTHONHASHSEED",
    "TF_CUDNN_DETERMINISTIC",
    "TF_CUDNN_USE_AUTOTUNE",
    "TF_DETERMINISTIC_OPS",
    "TF_ENABLE_ONEDNN_OPTS",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_USE_LEGACY_KERAS",
    "TF_XLA_FLAGS",
    "XLA_FLAGS",
)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def end_with_parent(signal_number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal_number)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_children(sparing: Container[int] = ()) -> None:
    """And so all descendants, which become ours as their parents end."""
    while True:
        doomed = [pid for pid in _own_children() if pid not in sparing]
        if not doomed:
            return
        for pid in doomed:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _own_children() -> list[int]:
    me = os.getpid()
    with contextlib.suppress(OSError):
        return [int(pid) for pid in Path(f"/proc/{me}/task/{me}/children").read_text().split()]
    children = []  # Kernels can be built without that file.
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == me:
                children.append(int(stat.parent.name))
    return children


def slurm_job() -> str:
    return os.environ.get("SLURM_JOB_ID", "")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> dict[str, str]:
    cpu = platform.processor()
    with contextlib.suppress(OSError):
        found = re.search(r"model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text())
        cpu = found.group(1) if found else cpu
    return {
        "host": socket.gethostname(),
        "slurm_job": slurm_job(),
        "cpu_model": cpu or platform.machine(),
        "python": platform.python_version(),
    }


def flags_in_effect() -> str:
    return " ".join(f"{name}={os.environ[name]}" for name in RECORDED_VARIABLES if name in os.environ)
