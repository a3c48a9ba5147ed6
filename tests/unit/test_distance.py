import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays as numpy_arrays

from gradsleuth.records import arrays
from gradsleuth.results import distance

vectors = numpy_arrays(np.float32, 5, elements=st.floats(width=32, allow_nan=False, allow_infinity=False))


@given(vectors, vectors)
def test_distances_are_symmetric_and_zero_only_for_equals(a, b):
    for measure in (
        distance.absolute,
        lambda x, y: distance.relative([x], [y]),
        lambda x, y: distance.ulp(x, y, "float32"),
    ):
        assert measure(a, b) == measure(b, a) >= 0
        assert (measure(a, b) == 0) == np.array_equal(a, b)
    assert distance.relative([a], [b]) <= 2 + 1e-12


@given(st.sampled_from([np.float16, np.float32, np.float64]), st.floats(-100, 100), st.integers(0, 20))
def test_ulp_counts_representable_numbers(dtype, start, steps):
    first = second = np.array([start], dtype)
    for _ in range(steps):
        second = np.nextafter(second, dtype(np.inf))
    assert distance.ulp(arrays.computable(first), arrays.computable(second), first.dtype.name) == steps


def test_known_values():
    a, b = np.array([3.0, 4.0]), np.array([3.0, 3.0])
    assert (distance.absolute(a, b), distance.relative([a], [b])) == (1.0, pytest.approx(0.2))
    assert distance.ulp(np.float32([1.0]), np.float32([1.0078125]), "bfloat16") == 1
    assert distance.relative([np.complex64([1j])], [np.complex64([-1j])]) == 2
    assert distance.ulp(np.float64([-1e308]), np.float64([1e308]), "float64") > 1e19


def test_nan_matches_only_nan():
    bad = np.array([np.nan, 1.0])
    assert distance.relative([bad], [bad.copy()]) == 0
    assert distance.relative([bad], [np.ones(2)]) == distance.absolute(bad, np.ones(2)) == math.inf


def test_digest_covers_bytes_shape_and_dtype():
    zeros = np.zeros(4, np.float32)
    assert len({arrays.digest(a) for a in (zeros, -zeros, zeros.reshape(2, 2), zeros.view(np.int32))}) == 4
    assert arrays.digest(zeros) == "1f55df5d761d2e64"  # Format 1: stored results depend on it.


def test_norm_survives_the_ends_of_the_range():
    for value in (1e-30, 1.0, 1e30):
        assert arrays.norm(np.full(90_000, value, np.float32)) == pytest.approx(300 * value, rel=1e-4)


def test_slices_sum_their_repeated_rows():
    dense = arrays.densify(np.array([[1.0], [2.0], [4.0]]), np.array([2, 0, 2]), np.array([4, 1]))
    assert dense.ravel().tolist() == [2, 0, 5, 0]
