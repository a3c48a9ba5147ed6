"""Runs a span again op by op, in float64 or in the script's own precision."""

from __future__ import annotations

from typing import Any, Callable, Dict, List, Optional

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records.arrays import Array
from .. import traits
from ..compat import tensors
from ..step.model import Node, Source, Value
from ..step.span import REFUSALS, Span, Unreplayable, custom_backward, execute, recorded

Env = Dict[Value, Any]
Direction = Dict[Source, Array]
Visit = Callable[[Node, List[Optional[Any]], List[Optional[Any]]], None]


def widest(dtype: Any) -> Any:
    return tf.complex128 if dtype.is_complex else tf.float64 if dtype.is_floating else dtype


def _single(dtype: Any) -> Any:
    return tf.float32 if dtype in (tf.float16, tf.bfloat16) else dtype


def _cast(tensor: Any, dtype: Any) -> Any:
    return tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)


def inner(first: Array, second: Array) -> Array:
    """Entry by entry, so that the sum is TensorFlow's convention for complex gradients."""
    return (np.conj(first) * second).real if np.iscomplexobj(first) or np.iscomplexobj(second) else first * second


def rms(array: Array) -> float:
    finite = np.abs(array[np.isfinite(array)])
    return float(np.sqrt(np.mean(np.square(finite, dtype=np.float64)))) if finite.size else 0.0


class Replay:
    """An op without a float64 kernel is `coarse`: it runs as recorded, and a small shift of its inputs
    goes through its slope, which is measured with a larger step. A surrogate keeps its recorded result.
    """

    def __init__(self, span: Span, wide: bool = True) -> None:
        self.span = span
        self.coarse: set[Node] = set()
        self._retype = widest if wide else lambda dtype: dtype
        self._wide = wide
        self._leaves: Env = {}
        self._surrogates = set(span.surrogates)
        self._ends = {*span.step.targets, *(value for node in span.surrogates for value in node.inputs)}
        self.base: Env = {}
        self.base = self.forward()
        for node in span.nodes:  # Scratch outputs may differ, but not what an op is there for.
            if node.outputs[0].shape not in (None, tuple(self.base[node.outputs[0]].shape)):
                raise Unreplayable(node.op, "gives another shape when it is run again")

    def known(self, value: Value) -> Any:
        """The value at the recorded point."""
        if value in self.base:
            return self.base[value]
        if value not in self._leaves:
            self._leaves[value] = _cast(recorded(value), self._retype(value.dtype))
        return self._leaves[value]

    def forward(self, direction: Direction | None = None, step: float = 0.0, keep: bool = True) -> Env:
        """With the sources moved by `step * direction`. Without `keep`, only what ends a path is kept."""
        entries, env = self.span.entries, {}
        last_use = {} if keep else {value: node for node in self.span.nodes for value in node.inputs}

        def moved(value: Value, tensor: Any) -> Any:
            if direction is None or entries.get(value) not in direction:
                return tensor
            shift = direction[entries[value]].astype(widest(value.dtype).as_numpy_dtype) * step
            return _cast(_cast(tensor, widest(value.dtype)) + shift, tensor.dtype)

        def get(value: Value) -> Any:
            if value not in env:
                env[value] = moved(value, self.known(value))
            return env[value]

        for node in self.span.nodes:
            outputs = self.run(node, [get(value) for value in node.inputs], shifted=direction is not None)
            env.update((value, moved(value, tensor)) for value, tensor in zip(node.outputs, outputs))
            for value in node.inputs:
                if last_use.get(value) is node and value not in self._ends:
                    env.pop(value, None)
        for value in self.span.step.targets:
            get(value)
        return env

    def run(self, node: Node, inputs: list[Any], shifted: bool = False) -> list[Any]:
        if node in self._surrogates:
            return [self.known(value) for value in node.outputs]
        if shifted and node.op in traits.NEED_SYMMETRIC_INPUT:
            shift = inputs[0] - self.known(node.inputs[0])
            inputs = [self.known(node.inputs[0]) + (shift + tf.linalg.adjoint(shift)) / 2]
        if node not in self.coarse:
            outputs = self._run_wide(node, inputs)
            if outputs is not None:
                return outputs
            self.coarse.add(node)
        if not shifted:
            return [_cast(tensor, self._retype(tensor.dtype)) for tensor in self.run_coarse(node, inputs)]
        return self._through_slope(node, inputs)

    def _run_wide(self, node: Node, inputs: list[Any]) -> list[Any] | None:
        if self._wide and (
            node.op in traits.READ_BITS or node.op in traits.RUN_PYTHON or (node.custom and node.custom.call_forward)
        ):
            return None
        try:
            outputs = execute(node, inputs, self._retype)
        except REFUSALS as error:
            if not self._wide:
                raise Unreplayable(node.op, f"failed: {str(error)[:120]}") from None
            return None
        return outputs if all(tensor.dtype == self._retype(tensor.dtype) for tensor in outputs) else None

    def run_coarse(self, node: Node, inputs: list[Any]) -> list[Any]:
        failure: Exception | None = None
        for retype in (_single, lambda dtype: dtype):
            cast = [_cast(tensor, retype(value.dtype)) for value, tensor in zip(node.inputs, inputs)]
            try:
                if node.custom and node.custom.call_forward:
                    return node.custom.call_forward(cast[len(node.outputs) :])
                return execute(node, cast, retype)
            except Unreplayable:
                raise
            except Exception as error:  # The user's own Python may run here, and raise anything.
                failure = error
        raise Unreplayable(node.op, f"could not be run again: {str(failure)[:120]}")

    def _through_slope(self, node: Node, inputs: list[Any]) -> list[Any]:
        bases = [self.known(value) for value in node.inputs]
        shifts = [now - base if v.is_float else None for v, now, base in zip(node.inputs, inputs, bases)]
        scale = self.coarse_scale(bases, shifts)
        outputs = [self.known(value) for value in node.outputs]
        if not scale:
            return outputs
        ahead, behind = (
            self.run_coarse(node, [b if s is None else b + sign * scale * s for b, s in zip(bases, shifts)])
            for sign in (1, -1)
        )
        return [
            base + (_cast(a, base.dtype) - _cast(b, base.dtype)) / (2 * scale)
            if value.is_float and a.shape == base.shape
            else base
            for value, base, a, b in zip(node.outputs, outputs, ahead, behind)
        ]

    @staticmethod
    def coarse_scale(bases: list[Any], shifts: list[Any], relative_step: float = thresholds.COARSE_STEP) -> float:
        """The factor that makes the largest of these shifts a step that float32 can resolve."""
        sizes = [
            rms(tensors.to_numpy(s)) / (rms(tensors.to_numpy(b)) or 1.0) for b, s in zip(bases, shifts) if s is not None
        ]
        return relative_step / max(sizes) if any(sizes) else 0.0

    def backward(self, upstreams: list[Any], env: Env | None = None, visit: Visit | None = None, also: Any = ()) -> Env:
        """The cotangents of the entries, and of the values in `also`.

        `visit(node, cotangents, results)` sees each step, and may change its results in place.
        """
        env = env or self.base
        made = {value for node in self.span.nodes for value in node.outputs}
        kept = {*self.span.entries, *also}
        cotangents: Env = {}

        def add(value: Value, cotangent: Any) -> None:
            cotangents[value] = cotangents[value] + cotangent if value in cotangents else cotangent

        for target, upstream in zip(self.span.step.targets, upstreams):
            if target.is_float:
                add(target, upstream)
        for node in reversed(self.span.nodes):
            given = [cotangents.get(v) if v in kept else cotangents.pop(v, None) for v in node.outputs]
            if any(cotangent is not None for cotangent in given):
                wanted = [value.is_float and (value in made or value in kept) for value in node.inputs]
                results = self.pull_back(node, given, wanted, env)
                if visit:
                    visit(node, given, results)
                for value, result in zip(node.inputs, results):
                    if result is not None:
                        add(value, result)
        return cotangents

    def pull_back(self, node: Node, cotangents: list[Any], wanted: list[bool], env: Env) -> list[Any]:
        """What the op's own gradient function gives for each wanted input."""

        def value_of(value: Value) -> Any:
            return env[value] if value in env else self.known(value)

        if node.custom or node.op in traits.DRAWS:
            filled = [
                tf.zeros_like(value_of(v)) if c is None and v.is_float else c for v, c in zip(node.outputs, cotangents)
            ]
            results = custom_backward(node, filled, value_of, self.run)
        else:
            results = self._on_a_tape(node, [value_of(value) for value in node.inputs], cotangents, wanted)
        return [
            _fitted(result, value_of(value)) if want and result is not None else None
            for value, want, result in zip(node.inputs, wanted, results)
        ]

    def _on_a_tape(self, node: Node, inputs: list[Any], cotangents: list[Any], wanted: list[bool]) -> list[Any]:
        def differentiate(run: Callable[[Node, list[Any]], list[Any]]) -> list[Any]:
            # A tensor that is used twice needs a separate cotangent for each use.
            given = [tf.identity(tensor) if want else tensor for tensor, want in zip(inputs, wanted)]
            watched = [tensor for tensor, want in zip(given, wanted) if want]
            with tf.GradientTape() as tape:
                tape.watch(watched)
                outputs = run(node, given)
            pairs = [(out, _cast(c, out.dtype)) for out, c in zip(outputs, cotangents) if c is not None]
            found = iter(tape.gradient([out for out, _ in pairs], watched, [c for _, c in pairs]))
            return [next(found) if want else None for want in wanted]

        if node not in self.coarse:
            try:
                return differentiate(lambda node, given: execute(node, given, self._retype))
            except REFUSALS:
                self.coarse.add(node)  # Its gradient lacks a float64 kernel.
        try:
            return differentiate(self.run_coarse)
        except REFUSALS as error:
            raise Unreplayable(node.op, f"could not be differentiated again: {str(error)[:120]}") from None

    def upstreams(self, random: np.random.RandomState) -> list[Any]:
        """The weights on the targets: the script's own, or random ones that probe a whole Jacobian."""
        step = self.span.step
        upstreams = []
        for target, upstream in zip(step.targets, step.upstreams):
            like = self.known(target)
            if not step.is_plain:
                upstreams.append(tf.cast(random.standard_normal(tuple(like.shape)), like.dtype))
            else:
                upstreams.append(
                    tf.ones_like(like) * _cast(self.known(upstream), like.dtype) if upstream else tf.ones_like(like)
                )
        return upstreams

    def gradients(self, cotangents: Env) -> dict[Source, Array]:
        found: dict[Source, Array] = {}
        for value, source in self.span.entries.items():
            part = tensors.to_numpy(cotangents[value] if value in cotangents else tf.zeros_like(self.known(value)))
            found[source] = found[source] + part if source in found else part
        return found

    def source_values(self) -> dict[Source, Array]:
        return {source: tensors.to_numpy(self.known(value)) for value, source in self.span.entries.items()}


def _fitted(gradient: Any, like: Any) -> Any:
    """Dense, and of the input's type and shape, as the next step of backprop takes it."""
    dense = _cast(tf.convert_to_tensor(gradient), like.dtype)
    if dense.shape.num_elements() == like.shape.num_elements():
        return tf.reshape(dense, like.shape)
    return dense + tf.zeros_like(like)
