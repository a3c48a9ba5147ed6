"""The stages of a `tf.data` pipeline, alike in every version."""

from __future__ import annotations

from typing import Any, Iterator

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.data.util import structure

ITERATOR = getattr(iterator_ops, "OwnedIterator", None) or iterator_ops.IteratorV2


def inputs_of(stage: Any) -> list[Any]:
    wrapped = getattr(stage, "_dataset", None)  # The v1 API wraps each stage.
    return [wrapped] if wrapped is not None else list(stage._inputs())


def all_stages(stage: Any) -> Iterator[Any]:
    yield stage
    for earlier in inputs_of(stage):
        yield from all_stages(earlier)


def has_stage(stage: Any, kind: str) -> bool:
    return any(kind in type(one).__name__ for one in all_stages(stage))


def mapped_function(stage: Any) -> Any:
    """The concrete function of a `map`, which takes the flat tensors of an element. None for another stage."""
    is_map = type(stage).__name__.lstrip("_") in ("MapDataset", "ParallelMapDataset")
    return stage._map_func.function if is_map else None


def flat_elements(stage: Any) -> Iterator[list[Any]]:
    for element in stage:
        yield structure.to_tensor_list(stage.element_spec, element)


def call(function: Any, given: list[Any]) -> list[Any]:
    return list(tf.nest.flatten(function._call_flat(given, function.captured_inputs)))


def arrays_in(stage: Any) -> list[Any]:
    """Those that `from_tensor_slices` or `from_tensors` was given."""
    return list(getattr(stage, "_tensors", ()))
