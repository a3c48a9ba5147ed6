"""TensorArrays and tensor lists as plain dicts, so that what goes through a loop's list stays visible to a trace."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import tensorflow as tf

from . import tensors


class Items(NamedTuple):
    size: int
    at: dict[int, Any]


def _ints(tensor: Any) -> list[int]:
    return [int(number) for number in tensors.to_numpy(tensor).reshape(-1)]


def _written(items: Items, indices: list[int], values: list[Any]) -> Items:
    return Items(max([items.size, *(index + 1 for index in indices)]), {**items.at, **dict(zip(indices, values))})


def _taken(items: Items, indices: Any) -> Any:
    return tf.stack([items.at[index] for index in indices])


_EMPTY = Items(0, {})

# Each takes the op's inputs, and gives its outputs. A v1 array's content travels as its `flow`.
OPS: dict[str, Callable[..., list[Any]]] = {
    "TensorArrayV3": lambda size: [None, Items(_ints(size)[0], {})],
    "TensorArrayWriteV3": lambda _, index, value, flow: [_written(flow, _ints(index), [value])],
    "TensorArrayScatterV3": lambda _, indices, value, flow: [_written(flow, _ints(indices), tf.unstack(value))],
    "TensorArrayReadV3": lambda _, index, flow: [flow.at[_ints(index)[0]]],
    "TensorArrayGatherV3": lambda _, indices, flow: [_taken(flow, _ints(indices))],
    "TensorArraySizeV3": lambda _, flow: [tf.constant(flow.size)],
    "EmptyTensorList": lambda shape, most: [_EMPTY],
    "TensorListReserve": lambda shape, size: [Items(_ints(size)[0], {})],
    "TensorListFromTensor": lambda value, shape: [_written(_EMPTY, list(range(value.shape[0])), tf.unstack(value))],
    "TensorListSetItem": lambda items, index, value: [_written(items, _ints(index), [value])],
    "TensorListPushBack": lambda items, value: [_written(items, [items.size], [value])],
    "TensorListScatterIntoExistingList": lambda items, value, at: [_written(items, _ints(at), tf.unstack(value))],
    "TensorListGetItem": lambda items, index, shape: [items.at[_ints(index)[0]]],
    "TensorListGather": lambda items, indices, shape: [_taken(items, _ints(indices))],
    "TensorListStack": lambda items, shape: [_taken(items, range(items.size))],
    "TensorListLength": lambda items: [tf.constant(items.size)],
    "TensorListElementShape": lambda items: [tf.constant(-1)],  # Unknown. Nothing here needs it.
    "OptionalFromValue": lambda *values: [None],  # A cond keeps these for its own backward pass alone.
    "OptionalNone": lambda: [None],
}
