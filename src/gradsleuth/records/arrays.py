"""Digests, norms and samples of arrays. How digests are made belongs to the format version."""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import math
from typing import Any

import numpy as np

Array = Any  # NumPy's own annotations need a newer Python than the probe may have.

WEIGHT_SAMPLE = 1024
SMALL_SAMPLE = 256
_ELEMENTS_PER_OBSERVATION = 2**20
_LARGEST_DENSE = 2**25


def digest(array: Array) -> str:
    whole = hashlib.sha256(_header(array.dtype, array.shape))
    whole.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return whole.hexdigest()[:16]


@functools.lru_cache(maxsize=1024)
def _header(dtype: Any, shape: tuple[int, ...]) -> bytes:
    """Cached, since NumPy takes longer to name a dtype than a small tensor takes to hash."""
    return f"{dtype.name}{shape}".encode()


def computable(array: Array) -> Array:
    """Half precision widened, exactly, to a type that NumPy can store and sum."""
    return array if array.dtype.char in "fdFD" else array.astype(np.float32 if array.itemsize <= 2 else np.float64)


def norm(array: Array) -> float:
    """The norm of the finite entries. The same bits give the same norm, whatever BLAS does."""
    flat = computable(array).reshape(-1)
    flat = flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat
    with np.errstate(all="ignore"):
        total = float(np.einsum("i,i->", flat, flat)) if flat.size > 2**16 else math.nan
        if not 1e-20 < total < 1e30:
            finite = flat[np.isfinite(flat)].astype(np.float64)
            scale = float(np.max(np.abs(finite), initial=0.0))
            return scale * math.sqrt(float(np.sum(np.square(finite / scale)))) if scale else 0.0
    return math.sqrt(total)


def count_non_finite(array: Array) -> int:
    with np.errstate(all="ignore"):
        if array.size > 2**16 and np.isfinite(computable(array).sum()):  # A sum needs no temporary array.
            return 0
    return int(array.size - np.count_nonzero(np.isfinite(computable(array))))


def sample(array: Array, limit: int) -> Array:
    """Evenly spaced entries. An odd stride does not lock onto one column of a typical matrix."""
    flat = array.reshape(-1)
    return flat if flat.size <= limit else flat[:: -(-flat.size // limit) | 1]


def small_sample(array: Array) -> Array:
    """As a trajectory keeps it: a real copy, so that the whole array can be freed."""
    taken = np.array(computable(sample(np.asarray(array), SMALL_SAMPLE)))
    return taken.view(taken.real.dtype) if taken.dtype.kind == "c" else taken


def projections(gradients: list[Array]) -> list[float]:
    """A few numbers that change with the gradient's direction, and are about as large as its sample's norm."""
    with np.errstate(all="ignore"):
        flat = np.concatenate([np.zeros(0), *map(small_sample, gradients)])
        return [float(np.sum(flat * np.cos(np.arange(flat.size) * turn + 1))) for turn in (0.7, 1.3, 2.1, 2.9)]


def sample_rows(array: Array, limit: int = 32) -> Array:
    """A copy of evenly spaced rows. Arrays that differ only in their last axis give the same rows."""
    table = computable(np.asarray(array)).reshape(-1, array.shape[-1] if array.ndim and array.size else 1)
    return np.array(table[:: -(-len(table) // limit) | 1])


def joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def sample_limit(sources: int) -> int:
    return max(1024, _ELEMENTS_PER_OBSERVATION // max(sources, 1))


def densify(values: Array, indices: Array, shape: Array) -> Array:
    """Sum `IndexedSlices` in a fixed order. Of a huge table, keep only the rows that were touched."""
    rows, positions = int(shape[0]), indices.reshape(-1)
    if np.prod(shape, dtype=np.int64) > _LARGEST_DENSE:
        unique, positions = np.unique(positions, return_inverse=True)
        rows = len(unique)
    dense = np.zeros((rows, *shape[1:]), values.dtype)
    np.add.at(dense, positions, values.reshape((len(positions), *shape[1:])))
    return dense


def pack(arrays: list[Array]) -> bytes:
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, computable(array), allow_pickle=False)
    return stream.getvalue()


def unpack(blob: bytes) -> list[Array]:
    stream, arrays = io.BytesIO(blob), []
    while stream.tell() < len(blob):
        arrays.append(np.load(stream, allow_pickle=False))
    return arrays


def encode(values: list[Array]) -> str:
    return base64.b64encode(pack([np.asarray(value) for value in values])).decode()


def decode(text: str) -> list[Array]:
    return unpack(base64.b64decode(text))
