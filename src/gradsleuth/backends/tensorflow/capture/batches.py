"""Finds the batch of a step: the data that its loss is computed from."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import tensorflow as tf

from ....records import arrays
from .. import traits
from ..compat import graphs, tensors
from ..hooks import ops
from ..hooks.events import OpRan, TapeOpened
from ..hooks.patching import Hooks
from .tapes import Tapes
from .trajectory_recorder import Fetching, Recording, TrajectoryRecorder

_MOST_INPUTS = 8
_LONGEST_SHAPE = 8  # A shorter vector of integers may be a shape or a list of axes.


class _UnderTheTape(threading.local):
    def __init__(self) -> None:
        self.learned: set[Any] = set()  # The tensors that depend on a variable.
        self.inputs: dict[Any, Any] = {}


class Batches:
    """In a graph the batch is what is fed, or comes from a pipeline. Eager code has no such border, so there it is
    whatever meets a value that depends on a variable, under the tape.
    """

    def __init__(self, hooks: Hooks, trajectory: TrajectoryRecorder, tapes: Tapes) -> None:
        self._trajectory, self._tapes = trajectory, tapes
        self._eager = _UnderTheTape()
        hooks.listen(TapeOpened, self._tape_opened)
        hooks.listen(Fetching, self._fetching)
        hooks.listen(Recording, self._recording)
        ops.peek(hooks, lambda: bool(tapes.recording) and not tensors.is_our_work(), self._op_ran)

    def _tape_opened(self, _: TapeOpened) -> None:
        if len(self._tapes.recording) == 1:
            self._eager.learned, self._eager.inputs = set(), {}

    def _op_ran(self, op: OpRan) -> None:
        learned, inputs = self._eager.learned, self._eager.inputs
        data = [item for item in op.inputs if not _depends_on_a_variable(item, learned)]
        if len(data) < len(op.inputs) and op.op not in traits.SHAPE_ONLY:
            learned.update(map(tensors.key_of, op.outputs))
            if len(inputs) < _MOST_INPUTS:
                arrived = (item for item in data if tensors.is_eager(item) or isinstance(item, np.ndarray))
                inputs.update((id(item), item) for item in arrived if _is_data(item))

    def _fetching(self, event: Fetching) -> None:
        targets = [target for target in event.request.call.targets if not tensors.is_eager(target)]
        border = [op for op in graphs.ops_behind(targets) if op.type in traits.BRING_DATA]
        found = (tensor for op in sorted(border, key=lambda op: op.name) for tensor in op.outputs)
        event.tensors += [tensor for tensor in found if _is_data(tensor) and tensors.can_fetch(tensor)][:_MOST_INPUTS]

    def _recording(self, event: Recording) -> None:
        if event.request.executed.startswith("eager"):
            batch = list(map(tensors.to_numpy, self._eager.inputs.values()))
        else:
            batch = list(event.fetched.values())
        if batch:
            samples = [arrays.small_sample(array) for array in batch[:_MOST_INPUTS]]
            event.observation.batch = self._trajectory.keep(samples)
            event.observation.batch_size = len(np.atleast_1d(max(batch, key=np.size)))


def _depends_on_a_variable(item: Any, learned: set[Any]) -> bool:
    if tensors.is_eager(item):
        return tensors.key_of(item) in learned or tensors.is_resource(item.dtype)
    return tensors.tf_variable(item) is not None


def _is_data(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype.kind in "fiub" and item.size > (1 if item.dtype.kind == "f" else _LONGEST_SHAPE)
    size = tf.TensorShape(item.shape).num_elements()
    least = 1 if tensors.is_float(item.dtype) else _LONGEST_SHAPE
    return tensors.is_numeric(item.dtype) and (size is None or size > least)
