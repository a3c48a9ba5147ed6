"""Fills, once and before forking, caches that each process would fill at its first ops.

None of this may create a context, start a thread or build a graph: a graph draws from the generator
that seeds unseeded ops, and every fork would then draw the same. These are private C++ symbols, so
each step gives up quietly where one is missing.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
from tensorflow.python.framework import kernels

_MISSING = (AttributeError, OSError, StopIteration)
_NEW_SEED = ("_ZN3tsl6random5New64Ev", "_ZN10tensorflow6random5New64Ev")


def _library(pattern: str) -> Any:
    return ctypes.CDLL(str(next(Path(kernels.__file__).parents[2].glob(pattern))))


def warm_up() -> None:
    with contextlib.suppress(*_MISSING):
        _library("libtensorflow_cc.so*")._ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv()
        kernels.get_registered_kernels_for_op("AddV2")
    with contextlib.suppress(*_MISSING):
        _generate_gemm_code()


def _generate_gemm_code() -> None:
    """oneDNN writes its matrix kernels at their first use."""
    sgemm, size = _library("libtensorflow_cc.so*").dnnl_sgemm, ctypes.c_int64(64)
    factor, product = np.zeros((64, 64), np.float32), np.zeros((64, 64), np.float32)
    given, result = (ctypes.c_void_p(array.ctypes.data) for array in (factor, product))
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    for first, second in itertools.product(b"NT", repeat=2):
        sgemm(first, second, size, size, size, one, given, size, given, size, zero, result, size)


def forks_would_share_seeds() -> bool:
    """Whether something has started TensorFlow's own generator, which cannot be seeded again."""
    try:
        library = _library("libtensorflow_framework.so*")
        new_seed = next(getattr(library, name) for name in _NEW_SEED if hasattr(library, name))
    except _MISSING:
        return False
    reading, writing = os.pipe()
    for _ in range(2):
        pid = os.fork()
        if pid == 0:
            os.write(writing, new_seed().to_bytes(4, "big", signed=True))
            os._exit(0)
        os.waitpid(pid, 0)
    os.close(writing)
    with os.fdopen(reading, "rb") as drawn:
        return drawn.read(4) == drawn.read(4)
