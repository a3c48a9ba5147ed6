"""How far apart two gradients are."""

import math
from dataclasses import dataclass

import numpy as np

from gradsleuth.analysis.trajectory import Lookup
from gradsleuth.records import Observation, arrays
from gradsleuth.records.arrays import Array
from gradsleuth.results.findings import Distance


def _comparable(first: Array, second: Array) -> tuple[Array, Array] | None:
    """The finite entries in double precision, unless the shapes or the other entries differ."""
    if first.shape != second.shape:
        return None
    finite = np.isfinite(first) & np.isfinite(second)
    if not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return None
    wide = np.result_type(first, second, np.float64)
    return first[finite].astype(wide), second[finite].astype(wide)


def absolute(first: Array, second: Array) -> float:
    pair = _comparable(first, second)
    return math.inf if pair is None else float(np.max(np.abs(pair[0] - pair[1]), initial=0.0))


def relative(firsts: list[Array], seconds: list[Array]) -> float:
    """The norm of the difference over the larger norm: 0 for equal gradients, and at most 2."""
    pairs = [_comparable(first, second) for first, second in zip(firsts, seconds, strict=False)]
    comparable = [pair for pair in pairs if pair is not None]
    if len(firsts) != len(seconds) or len(comparable) != len(pairs):
        return math.inf
    size = max(math.hypot(*(arrays.norm(pair[side]) for pair in comparable)) for side in (0, 1))
    return math.hypot(*(arrays.norm(first / size - second / size) for first, second in comparable)) if size else 0.0


def ulp(first: Array, second: Array, dtype: str) -> float:
    """The most representable numbers of `dtype` that lie between two corresponding entries."""
    if _comparable(first, second) is None or first.dtype != second.dtype:
        return math.inf
    finite = np.isfinite(first)
    ranks = [_rank(array[finite], dtype) for array in (first, second)]
    return float(np.max(np.maximum(*ranks) - np.minimum(*ranks), initial=0))


def _rank(array: Array, dtype: str) -> Array:
    """Numbers the floats in order, with both zeros as one."""
    real = array.view(array.real.dtype) if array.dtype.kind == "c" else array
    real = real.astype(np.float16) if dtype == "float16" else real
    bits = np.abs(real).view(f"u{real.itemsize}").astype(np.uint64) >> np.uint64(16 if dtype == "bfloat16" else 0)
    middle = np.uint64(2**63)
    return np.where(np.signbit(real), middle - bits, middle + bits)


@dataclass
class GradientDistance:
    relative: float
    variables: list[Distance]


def between(
    first: Observation, second: Observation, first_values: Lookup, second_values: Lookup
) -> GradientDistance | None:
    """None if the values were not kept."""
    if [g.digest is None for g in first.gradients] != [g.digest is None for g in second.gradients]:
        pairs = zip(first.gradients, second.gradients, strict=False)
        lost = [a.name for a, b in pairs if (a.digest is None) != (b.digest is None)]
        return GradientDistance(
            math.inf, [Distance(variable=n, bitwise_equal=False, absolute=None, relative=None, ulp=None) for n in lost]
        )
    ours, theirs = first_values(first.digest), second_values(second.digest)
    if ours is None or theirs is None:
        return None
    present = [(a, b) for a, b in zip(first.gradients, second.gradients, strict=True) if a.digest is not None]
    variables = [
        Distance(
            variable=a.name,
            bitwise_equal=a.digest == b.digest,
            absolute=finite_or_none(absolute(x, y)),
            relative=finite_or_none(relative([x], [y])),
            ulp=finite_or_none(ulp(x, y, a.dtype)),
        )
        for (a, b), x, y in zip(present, ours, theirs, strict=True)
    ]
    # The values may be a sample, but the count of bad entries covers them all.
    same_bad = all(a.non_finite == b.non_finite for a, b in present)
    return GradientDistance(relative(ours, theirs) if same_bad else math.inf, variables)


def finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None
