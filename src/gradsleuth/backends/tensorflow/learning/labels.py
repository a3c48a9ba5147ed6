"""How near predictions are to their labels, whatever the loss says."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Standing
from ..step.span import recorded
from .program import Program


def like_predictions(labels: Array, shape: tuple[int, ...]) -> Array | None:
    """The labels in the predictions' shape, with class numbers made one-hot. None if they have no such form."""
    size = int(np.prod(shape))
    if labels.size == size:
        return labels.reshape(shape).astype(np.float64)
    are_classes = labels.size * shape[-1] == size and is_whole(labels) and labels.max() < shape[-1]
    return (labels.reshape(*shape[:-1], 1) == np.arange(shape[-1])).astype(np.float64) if are_classes else None


def is_whole(array: Array) -> bool:
    return array.dtype.kind in "iub" or bool(np.all(array == np.round(array)))


def agreement(predictions: list[Array], labels: Array) -> float | None:
    """Their correlation over the examples. None where the two cannot be compared entry by entry."""
    targets = like_predictions(labels, predictions[0].shape) if len(predictions) == 1 else None
    if targets is None:
        return None
    first, second = (array - array.mean(axis=0) for array in (predictions[0].astype(np.float64), targets))
    scale = arrays.norm(first) * arrays.norm(second)
    return float(np.sum(first * second) / scale) if scale > 0 else 0.0


def standing(program: Program) -> Standing | None:
    """Cheap enough for a healthy script. None for a step that holds no predictions against labels."""
    if not program.has_labels or not program.trains_its_last_layer:
        return None
    predictions = [recorded(value) for value in program.predictions]
    means = [tf.zeros_like(tensor) + tf.reduce_mean(tensor, axis=0) for tensor in predictions]
    with_mean = program.loss(program.run_tail(dict(zip(program.predictions, means))))
    nearness = agreement([value.array() for value in program.predictions], program.comparison[1].array())
    return Standing(float(program.loss({})), float(with_mean), nearness, program.work)
