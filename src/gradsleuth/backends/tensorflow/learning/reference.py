"""The reference learner: kernel ridge regression, judged by leave-one-out. It needs no tuning and no training loop."""

from __future__ import annotations

from typing import Iterator

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records.arrays import Array
from .labels import is_whole

MOST_EXAMPLES = 320
_MOST_COLUMNS = 4096
_MOST_CLASSES = 100
_RIDGES = (0.01, 0.3, 10.0)
_INTERCEPT = 100.0


class ReferenceLearner:
    """Fitted to the rows of one array, and then asked about any labels. It does not see the scale of a column."""

    def __init__(self, inputs: Array) -> None:
        inputs = np.nan_to_num(inputs[:MOST_EXAMPLES].astype(np.float64), posinf=0.0, neginf=0.0)
        self._count = len(inputs)
        ridges = [ridge * np.eye(self._count) for ridge in _RIDGES]
        self._inverses = [_inverse(kernel + _INTERCEPT + ridge) for kernel in _kernels(inputs) for ridge in ridges]

    def score(self, labels: Array) -> float:
        """The share of the labels' variance that it predicts for an example that it has not seen."""
        targets = _targets(labels[: self._count])
        variance = np.sum(np.square(targets))
        if not variance > 0:
            return 0.0
        errors = (inverse @ targets / np.diag(inverse)[:, None] for inverse in self._inverses)
        return max([0.0, *(1 - float(np.sum(np.square(error)) / variance) for error in errors)])

    def predicts(self, labels: Array) -> bool:
        return self.score(labels) >= thresholds.PREDICTABLE + thresholds.LUCK_IN_EXAMPLES / self._count


def _inverse(matrix: Array) -> Array:
    """NumPy's threads spin while they wait for each other, which on a busy machine takes ten times as long."""
    return tf.linalg.inv(matrix).numpy()


def _columns(rows: Array) -> Array:
    flat = rows.reshape(len(rows), -1)
    return flat[:, :: -(-flat.shape[1] // _MOST_COLUMNS)]


def _targets(labels: Array) -> Array:
    flat = np.nan_to_num(_columns(labels).astype(np.float64), posinf=0.0, neginf=0.0)
    classes = np.unique(flat)
    if is_whole(flat) and 2 < len(classes) <= _MOST_CLASSES:
        flat = _columns(flat[:, :, None] == classes).astype(np.float64)
    return flat - flat.mean(axis=0)


def _kernels(inputs: Array) -> Iterator[Array]:
    views = [inputs]
    if inputs.ndim > 2:  # What is the same wherever it lies in an image or a sequence.
        middle = tuple(range(1, inputs.ndim - 1))
        views.append(np.concatenate([inputs.mean(axis=middle), inputs.std(axis=middle)], axis=1))
    if inputs.ndim <= 2 and is_whole(inputs):
        views += _of_tokens(_columns(inputs))
    for view in map(_columns, views):
        spread = view.std(axis=0)
        varying = spread > thresholds.last_bit("float32") * np.abs(view).max(axis=0)
        if varying.any():
            features = (view[:, varying] - view[:, varying].mean(axis=0)) / spread[varying]
            linear = features @ features.T / features.shape[1]
            distances = np.diag(linear)[:, None] + np.diag(linear) - 2 * linear
            yield linear
            yield np.exp(-distances / 2) + np.exp(-2 * distances)


def _of_tokens(tokens: Array) -> list[Array]:
    """How often each token occurs, and which one stands at each position."""
    kinds, numbers = np.unique(tokens, return_inverse=True)
    numbers = numbers.reshape(tokens.shape)
    counts, placed = np.zeros((2, len(tokens), _MOST_COLUMNS))
    rows = np.arange(len(tokens))[:, None]
    np.add.at(counts, (rows, numbers % _MOST_COLUMNS), 1)
    np.add.at(placed, (rows, (numbers + len(kinds) * np.arange(tokens.shape[1])) % _MOST_COLUMNS), 1)
    return [counts, placed]
