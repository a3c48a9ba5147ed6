"""Records eager ops as a trace, and stamps graph ops with what a later import needs."""

from __future__ import annotations

import itertools
import re
import sys
import threading
import traceback
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from ....records import Site, arrays
from .. import traits
from ..compat import op_calls, tensors
from ..hooks import ops
from ..hooks.events import (
    CompiledCall,
    FunctionCall,
    GradientCall,
    GraphOpMade,
    OpInterpreted,
    OpRan,
    TensorMade,
    ValueLeft,
)
from ..hooks.patching import Hooks
from ..hooks.training_events import Applying
from ..step.model import Custom, Escape, Node, Tape, Value, tick
from .sites import Sites
from .tapes import TapeFreed, Tapes

_KERAS_OWN = re.compile(r"keras/(src/)?(layers/(?!layer\.py)|losses/losses\.py|losses\.py|regularizers)")


@dataclass(frozen=True)
class Tracing:
    """A trace of the whole script, with lines and history. Each option slows it down."""

    digests: bool = False
    non_finite: bool = False
    keeps_xla: bool = False
    callers: bool = False
    lineage: bool = False  # Of the arrays and datasets that Python makes.


@dataclass
class Region:
    """The forward pass of a custom gradient, while it runs."""

    custom: Custom
    function: Any
    args: Any
    kwargs: Any
    escaped: bool = False


@dataclass
class Escaped:
    escape: Escape
    left: ValueLeft


class _Thread(threading.local):
    forward: Node | None = None
    regions: tuple[Region, ...] = ()
    functions = 0
    in_compiled_call = False
    in_update = False
    differentiating: Tape | None = None
    forced: Tape | None = None
    interpreted: Node | None = None  # The stamp of the graph op that is being run eagerly.


class OpRecorder:
    def __init__(
        self, hooks: Hooks, sites: Sites, tapes: Tapes, tracing: Tracing | None, wanted: Callable[[], bool]
    ) -> None:
        """It records while ops are `wanted()`. Without `tracing`, just enough to stage: those under a tape."""
        self.escapes: list[Escape] = []
        self.function_draws: set[str] = set()
        self.stamps: dict[Any, Node] = {}  # For each graph op, a node without inputs or outputs.
        self.by_attrs: dict[int, tuple[Any, Node]] = {}
        self.thread = _Thread()
        self.keeping: Tape | None = None  # Once set, all values are kept, also outside any tape.
        self._hooks = hooks
        self._sites = sites
        self._tapes = tapes
        self._explain = tracing is not None
        self._tracing = tracing or Tracing()
        self._wanted = wanted
        self._here = sites.here if tracing else lambda: None
        self._values: dict[Any, Value] = {}
        self._imported: set[Any] = set()
        self._writes: dict[Value, Node] = {}
        self._held: dict[Tape, list[Value]] = {}
        self._lock = threading.RLock()  # Threads share tensors, and each tensor must stay one value.
        hooks.listen(OpRan, self._executed)
        hooks.listen(GraphOpMade, self._stamp)
        hooks.listen(TensorMade, lambda event: self.value_of(event.tensor))
        hooks.listen(ValueLeft, self._escaped)
        hooks.listen(TapeFreed, lambda event: self._release(event.tape))
        hooks.around(GradientCall, self._gradient_call)
        hooks.around(CompiledCall, self._compiled_call)
        hooks.around(FunctionCall, self._in_function)
        hooks.around(OpInterpreted, self._interpreted)
        if self._tracing.lineage:  # Such a search replaces the update, which has most of a step's ops.
            hooks.around(Applying, self._in_update)
        ops.install(hooks, self.active, with_history=self._explain)

    def active(self) -> bool:
        if tensors.is_our_work() or self.thread.in_compiled_call or self.thread.in_update:
            return False
        return (self._explain or bool(self._tapes.recording or self.thread.forced)) and self._wanted()

    def holders(self) -> tuple[Tape, ...]:
        return self._tapes.recording + tuple(
            filter(None, (self.thread.differentiating, self.thread.forced, self.keeping))
        )

    def _site(self) -> Site | None:
        """TensorFlow's own backward code stands for the forward line."""
        forward = self.thread.forward
        stamp = forward if forward and not forward.custom else self.thread.interpreted
        return stamp.site if stamp else self._here()

    # Values

    def value_of(self, tensor: Any) -> Value:
        with self._lock:
            value = self._values.get(tensors.key_of(tensor))
            if value is None:
                value = self._new_value(tensor, None)
                value.site, value.tapes = self._site(), self._tapes.recording
                value.in_function = self.thread.functions > 0
        return value

    def _new_value(self, tensor: Any, node: Node | None) -> Value:
        dtype = tensor.dtype
        value = Value(tensors.key_of(tensor), dtype, tensors.shape_of(tensor), node.time if node else tick(), node)
        self._values[value.key] = value
        numeric = self._explain and tensors.is_numeric(dtype)
        if self._tracing.digests and numeric:
            value.digest = arrays.digest(tensors.to_numpy(tensor))
        if self._tracing.non_finite and value.is_float:
            array = arrays.computable(tensors.to_numpy(tensor))
            if not np.isfinite(array).all():
                value.bad = "nan" if np.isnan(array).any() else "inf"
        if value.shape == () and numeric:
            value.tensor, value.holders = tensor, 1  # Scalars cost nothing to keep.
        return value

    def hold(self, values: list[Value], held: list[Any], holders: tuple[Tape, ...]) -> None:
        with self._lock:
            if holders:
                for value, tensor in zip(values, held):
                    value.tensor = tensor
                    value.holders += len(holders)
            for tape in holders:
                self._held.setdefault(tape, []).extend(values)

    def last_write(self, handle: Value) -> Node | None:
        return self._writes.get(handle)

    def _release(self, tape: Tape) -> None:
        with self._lock:
            for value in self._held.pop(tape, ()):
                value.holders -= 1
                if not value.holders:
                    value.tensor = None
                    if not self._explain:
                        self._values.pop(value.key, None)

    def _gradient_call(self, call: GradientCall) -> Iterator[None]:
        tape = self.thread.differentiating = self._tapes.of(call.tape)
        yield
        self.thread.differentiating = None
        if tape and call.spends_tape:
            self._release(tape)

    # Ops

    def _node(self, op: str, attrs: dict[str, Any]) -> Node:
        thread = self.thread
        # Work outside any tape is blamed on the statement that has to move into one.
        with_callers = self._tracing.callers or (self._explain and not self.holders())
        node = Node(
            op,
            attrs,
            [],
            tick(),
            self._site(),
            self._tapes.recording,
            thread.forward,
            bool(thread.regions),
            thread.functions > 0,
            tuple(self._sites.callers()) if with_callers else (),
        )
        if self._explain and op in traits.EDGES and not thread.forward:
            node.by_keras = thread.interpreted.by_keras if thread.interpreted else self._is_in_keras()
        kind = traits.randomness(op, attrs)
        if kind or op in traits.SHUFFLES:
            for region in thread.regions:
                region.custom.random = True
            if thread.functions:
                self.function_draws.add("bits" if op in traits.RAW_BITS else kind or "seeded")
        return node

    def _is_in_keras(self) -> bool:
        users = next((frame for frame, _ in self._sites.user_frames()), None)
        frames = itertools.takewhile(
            lambda frame: frame is not users, (f for f, _ in traceback.walk_stack(sys._getframe()))
        )
        return any(_KERAS_OWN.search(frame.f_code.co_filename) for frame in frames)

    def add(self, op: str, attrs: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> Node:
        with self._lock:
            values = [self.value_of(tensor) for tensor in inputs]
            node = self._node(op, attrs)
            node.inputs = values
            node.outputs = [self._new_value(tensor, node) for tensor in outputs]
            self.hold(node.inputs + node.outputs, inputs + outputs, self.holders())
        if self._explain:
            resources = [value for value in values if tensors.is_resource(value.dtype)]
            node.after = [self._writes[value] for value in resources if value in self._writes]
            if resources and op in traits.WRITES:
                node.after = [] if op == "AssignVariableOp" else node.after
                self._writes[resources[0]] = node
        return node

    def _executed(self, event: OpRan) -> None:
        op, flat_attrs, outputs = event.op, event.attrs, event.outputs
        attrs = dict(zip(flat_attrs[::2], flat_attrs[1::2]))
        inputs = [tensor if tensors.is_eager(tensor) else self._as_tensor(tensor) for tensor in event.inputs]
        if op in traits.LOOKUPS_IN_VARIABLES and self.holders():
            node = self._gather_from_read(op, attrs, inputs, outputs)
        else:
            node = self.add(op, attrs, inputs, outputs)
        if op in traits.PIPELINE_STAGES:
            inner = (made for attr in attrs.values() for made in op_calls.ops_in_function(attr))
            node.inner = [self.stamps[made] for made in inner if made in self.stamps]
        if self._explain and node.tapes:
            self.by_attrs[id(flat_attrs)] = (flat_attrs, node)

    @staticmethod
    def _as_tensor(value: Any) -> Any:
        with tensors.our_work():
            return tf.convert_to_tensor(value)

    def _gather_from_read(self, op: str, attrs: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> Node:
        plain, more_attrs, more = op_calls.as_plain_gather(op, attrs)
        with tensors.our_work():
            table = tf.raw_ops.ReadVariableOp(resource=inputs[0], dtype=attrs["dtype"])
            axis = [tf.constant(value) for value in more]
        self.add(traits.READ, {"dtype": attrs["dtype"]}, inputs[:1], [table])
        return self.add(plain, more_attrs, [table, inputs[1], *axis], outputs)

    def _compiled_call(self, event: CompiledCall) -> Iterator[None]:
        if not self.active():
            return
        self.thread.in_compiled_call = True
        yield
        self.thread.in_compiled_call = False
        handles = [tensors.handle_of(v) if isinstance(v, tf.Variable) else v for v in event.inputs]
        outputs = [t for t in tf.nest.flatten(event.result, expand_composites=True) if tensors.is_eager(t)]
        self.add(traits.CALL, {}, [tensor for tensor in handles if tensors.is_eager(tensor)], outputs)

    def _stamp(self, event: GraphOpMade) -> None:
        op = event.op
        seeds = {n: op.get_attr(n) for n in ("seed", "seed2") if op.type in traits.DRAWS and n in op.node_def.attr}
        self.stamps[op] = self._node(op.type, seeds)
        if event.imported:
            self._imported.add(op)

    def _interpreted(self, event: OpInterpreted) -> Iterator[None]:
        outer = self.thread.interpreted
        self.thread.interpreted = outer if event.op in self._imported else self.stamps.get(event.op, outer)
        yield
        self.thread.interpreted = outer

    def _in_update(self, _: Applying) -> Iterator[None]:
        self.thread.in_update = True
        yield
        self.thread.in_update = False

    def _in_function(self, _: FunctionCall) -> Iterator[None]:
        self.thread.functions += 1
        yield
        self.thread.functions -= 1

    def _escaped(self, event: ValueLeft) -> None:
        value = self._values.get(tensors.key_of(event.tensor))
        if value is None or (value.node is None and not self._tapes.recording):
            return
        for region in self.thread.regions:
            region.escaped = region.escaped or value.is_float
        custom = self.thread.forward and self.thread.forward.custom
        if custom and value.is_float:
            custom.runs_python = True
        if self._explain and not self.thread.regions and not self.thread.forward:
            self.escapes.append(Escape(len(self.escapes), value, tick(), self._here(), self._tapes.recording))
            self._hooks.publish(Escaped(self.escapes[-1], event))
