"""Gets gradients and updates out of `tf.function` graphs and XLA programs."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable, Iterator, Optional

import numpy as np
import tensorflow as tf

from ....records import Gap, Placement
from ....records.arrays import Array
from .. import traits
from ..compat import graphs, tensors
from ..hooks.events import CompiledCall, ModelSaved
from ..hooks.patching import Hooks
from .optimizer_steps import StepToFetch
from .request import Fetches, Request, Values, read
from .tapes import Tapes
from .trajectory_recorder import TrajectoryRecorder

_RING_BYTES = 32_000_000
_RING_SLOTS = 256
_UNKNOWN_SIZE = 2**18  # Room for a tensor whose shape XLA learns only when it compiles.
_MAX_RANK = 8

# Hears of each execution, with a way to get its values and the device if that is known.
Report = Callable[[Optional[Callable[[], Values]], str], None]


class CompiledGradients:
    def __init__(self, hooks: Hooks, trajectory: TrajectoryRecorder, tapes: Tapes, confirm_placement: bool) -> None:
        self._trajectory = trajectory
        self._tapes = tapes
        self._rings: list[_Ring] = []
        self._graphs = itertools.count(1)
        self._unplaced = self._saving = False
        self._confirm_placement = confirm_placement
        self._partitions: Callable[[], list[Any]] | None = None  # Of the call that is running, until they are read.
        hooks.around(CompiledCall, self._call)
        hooks.around(ModelSaved, self._save)
        hooks.listen(StepToFetch, self._capture_update)

    def capture(self, request: Request) -> None:
        """Add the ops that report this gradient each time its graph runs."""
        if self._saving:
            return  # A saved model must not call back into this process.
        self._trajectory.built(request)
        results = Fetches(request.call.gradients, [], request.call.targets).tensors
        if not any(op in traits.GO_BY_THE_DATA for op in graphs.op_types_behind(tensors.current_graph(), results)):
            request.plain_graph = next(self._graphs)
        extra = self._trajectory.also_wanted(request)
        if request.executed == "xla":
            extra = list(filter(_static, extra))  # One of unknown size might not fit into the ring.
        else:
            self._unplaced = self._confirm_placement

        def report(values: Callable[[], Values] | None, device: str) -> None:
            turn = self._trajectory.next_step(request)
            if turn and values is None:
                lost = "could not observe all the steps of a loop inside one XLA call, only its last ones"
                self._trajectory.journal.add(Gap(lost, request.site))
            elif turn and values:
                self._note_placement()  # A call that loops may never return.
                fetched, count = values(), len(request.call.targets)
                more = dict(zip(map(tensors.key_of, extra), fetched.targets[count:]))
                del fetched.targets[count:]
                self._trajectory.record(request, turn, fetched, device, more)

        call = request.call
        gradients = _dense_under_xla(call.gradients)
        self._fetch(
            Fetches(gradients, list(map(read, call.sources)), [*map(read, call.targets), *extra]), report, request
        )

    def _capture_update(self, step: StepToFetch) -> None:
        executes = tensors.how_it_executes()
        # The watching run could not take the calls of Python out of its graphs again.
        if not self._saving and executes != "session" and (executes == "eager" or not self._trajectory.watches):
            step.given = _dense_under_xla(step.given)
            self._fetch(step.fetches(), lambda values, _: step.report(values()) if values else None, None)

    def _fetch(self, fetches: Fetches, report: Report, request: Request | None) -> None:
        def fetched(*parts: Any) -> bool:
            with self._trajectory.guarded(request):
                report(lambda: fetches.rebuild([tensors.to_numpy(part) for part in parts]), "")
            return True

        executes = tensors.how_it_executes()
        if executes == "eager":
            fetched(*fetches.tensors)
        elif executes == "xla":
            self._rings.append(_Ring(fetches, report, request))
        else:
            tf.numpy_function(fetched, fetches.tensors, tf.bool)

    def _call(self, event: CompiledCall) -> Iterator[None]:
        for tape in self._tapes.recording:
            tape.compiled_calls.add("xla" if event.xla else "graph")
        if self._unplaced:
            self._unplaced = False
            with graphs.collecting_partitions() as self._partitions:
                yield
                self._note_placement()
        else:
            yield
        with self._trajectory.guarded(None), tensors.our_work():
            entries = [(share, ring, values) for ring in self._rings for share, values in ring.drain()]
        # One call may loop over steps and updates. Each ring's entries are spread evenly over the call.
        for _, ring, values in sorted(entries, key=lambda entry: entry[0]):
            with self._trajectory.guarded(ring.request), tensors.our_work():
                ring.report(values, ring.device)

    def _note_placement(self) -> None:
        partitions, self._partitions = self._partitions, None
        device = graphs.device_of_gradient_ops(partitions()) if partitions else ""
        if device:
            self._trajectory.journal.add(Placement(device))

    def _save(self, event: ModelSaved) -> Iterator[None]:
        event.also_keep += [variable for ring in self._rings for variable in ring.variables]
        self._saving = True
        yield
        self._saving = False


class _Ring:
    """XLA cannot call Python, so values go to variables, which are read after each call.

    There is a slot per step, because one call may loop. XLA refuses a change of shape, so the
    tensors of each dtype are flattened, padded and joined.
    """

    def __init__(self, fetches: Fetches, report: Report, request: Request | None) -> None:
        self.report, self.request, self._fetches = report, request, fetches
        parts = [tf.convert_to_tensor(tensor) for tensor in self._fetches.tensors]
        self._layout = [(part.dtype, _room(part), _static(part)) for part in parts]
        shapes = [
            tf.pad(tf.shape(p, tf.int64), [[0, _MAX_RANK - tf.rank(p)]], constant_values=-1)
            for p in parts
            if not _static(p)
        ]
        rows: dict[Any, list[Any]] = {}
        for part, (dtype, room, _) in zip(parts, self._layout):
            rows.setdefault(_stored_as(dtype), []).append(tf.cast(_padded(part, room), _stored_as(dtype)))
        rows.setdefault(tf.int64, []).extend(shapes)
        for dtype, pieces in rows.items():  # A row must not be empty.
            pieces.append(tf.zeros(1, dtype))
        widths = {dtype: sum(int(piece.shape[0]) for piece in pieces) for dtype, pieces in rows.items()}
        self._slots = max(
            1, min(_RING_SLOTS, _RING_BYTES // sum(dtype.size * width for dtype, width in widths.items()))
        )
        self._read = 0
        self._count = graphs.side_variable([], tf.int64)
        self._stores = {dtype: graphs.side_variable([self._slots, width], dtype) for dtype, width in widths.items()}
        slot = tf.reshape(self._count % self._slots, [1, 1])
        for dtype, pieces in rows.items():
            self._stores[dtype].scatter_nd_update(slot, tf.concat(pieces, 0)[None])
        self._count.assign_add(1)

    @property
    def variables(self) -> list[Any]:
        return [self._count, *self._stores.values()]

    @property
    def device(self) -> str:
        """XLA runs a program on one device, and refuses variables that live on another."""
        return tensors.kind_of_device(self._count.device)

    def drain(self) -> Iterator[tuple[float, Callable[[], Values] | None]]:
        """The new entries, each with how far through the call it came. None stands for one that was overwritten."""
        written = int(tensors.to_numpy(self._count.value()))
        if written == self._read:
            return
        stores = {dtype: tensors.to_numpy(variable.value()) for dtype, variable in self._stores.items()}
        first, self._read = self._read, written

        def values(index: int) -> Values:
            row = {dtype: store[index % self._slots] for dtype, store in stores.items()}
            return self._fetches.rebuild(self._unpack(row))

        for index in range(first, written):
            kept = index >= written - self._slots
            yield (index + 1 - first) / (written - first), functools.partial(values, index) if kept else None

    def _unpack(self, row: dict[Any, Array]) -> list[Array]:
        def take(dtype: Any, count: int) -> Array:
            taken, row[dtype] = row[dtype][:count], row[dtype][count:]
            return taken

        flats = [
            take(_stored_as(dtype), room).astype(dtype.as_numpy_dtype, copy=False) for dtype, room, _ in self._layout
        ]
        parts = []
        for flat, (_, room, static) in zip(flats, self._layout):
            shape = static[0] if static else [int(size) for size in take(tf.int64, _MAX_RANK) if size >= 0]
            size = int(np.prod(shape))
            if size > room:
                raise ValueError(f"it has an unknown shape under XLA, and more than {room} entries")
            parts.append(flat[:size].reshape(shape))
        return parts


def _static(tensor: Any) -> tuple[list[int]] | None:
    return (tensor.shape.as_list(),) if tensor.shape.is_fully_defined() else None


def _room(tensor: Any) -> int:
    return int(tensor.shape.num_elements()) if _static(tensor) else _UNKNOWN_SIZE


def _stored_as(dtype: Any) -> Any:
    return dtype if tensors.is_float(dtype) else tf.int64  # int32 variables cannot live on a GPU.


def _padded(tensor: Any, room: int) -> Any:
    flat = tf.reshape(tensor, [-1])
    if not _static(tensor):
        flat = tf.concat([flat, tf.zeros([room], flat.dtype)], 0)[:room]
    return tf.reshape(flat, [room])


def _dense_under_xla(gradients: list[Any]) -> list[Any]:
    """Slices of unknown size might not fit into the ring."""
    if tensors.how_it_executes() != "xla":
        return gradients
    return [
        tf.convert_to_tensor(g) if isinstance(g, tf.IndexedSlices) and not _static(g.values) else g for g in gradients
    ]
