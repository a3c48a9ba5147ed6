"""Differentiates an eager trace inside a `tf.function`, under XLA or in a v1 session."""

from __future__ import annotations

import re
import threading
import time
from typing import Any

import numpy as np
import tensorflow as tf

from ....records.arrays import Array
from .. import traits
from ..compat import graphs, tensors
from ..step import model
from ..step.model import Node, Value
from ..step.span import REFUSALS, Span, Unreplayable, execute, is_literal, recorded, span_of, with_custom_gradient
from .request import Fetches, Request
from .steps import Steps

# After this many graphs for one gradient call, its Python numbers evidently change: feed them.
_GRAPHS_WITH_CONSTANTS = 3
_MOST_OPS_FOR_XLA = 4000


class NotStageable(Exception):
    pass


class Stager:
    """Gives an eager script's gradient as another mode would compute it.

    It rebuilds the forward ops of each gradient call as a program in that mode, and lets TensorFlow differentiate
    them there. Steps with the same structure share one compiled program.
    """

    def __init__(self, mode: str, steps: Steps) -> None:
        self.mode = mode
        self._steps = steps
        self._programs: dict[str, dict[Any, tuple[graphs.Program, list[Fetches]]]] = {}
        self._lock = threading.Lock()

    def span(self, request: Request) -> Span | None:
        """What to stage. None if it crosses the script's own functions, which have run in this mode already.

        Forward mode is not staged either, and such a run is then skipped.
        """
        if request.call.api == "jvp":
            return None
        span = span_of(self._steps.of_eager_call(request))
        if not span.step.gradients:
            return None if request.tape and request.tape.compiled_calls else span
        return None if any(node.op == traits.CALL for node in span.nodes) else span

    def gradients(self, request: Request, span: Span) -> tuple[list[Array | None], str, float]:
        try:
            with self._lock:
                return tensors.on_own_thread(lambda: self._run(request, span))
        except Unreplayable as error:
            raise NotStageable(str(error)) from None
        except REFUSALS as error:
            # The control: if the same program fails op by op, the fault is ours and not the mode's.
            entries = {value: tf.identity(recorded(value)) for value in span.entries if value.tensor is not None}
            tensors.on_own_thread(lambda: _differentiate(span, entries, in_session=False))
            lacking = re.search(r"No registered '(\w+)' OpKernel for XLA", str(error))
            reason = f"XLA has no kernel for {lacking.group(1)}" if lacking else str(error).strip().partition("\n")[0]
            raise NotStageable(reason[:300]) from None

    def _run(self, request: Request, span: Span) -> tuple[list[Array | None], str, float]:
        for node in span.surrogates:
            if node.op in traits.DRAWS:
                raise Unreplayable(node.op, "draws random numbers and has a gradient")
        if self.mode == "xla" and len(span.nodes) > _MOST_OPS_FOR_XLA:
            raise NotStageable(f"it has more than {_MOST_OPS_FOR_XLA:,} ops, which XLA would take minutes to compile")
        for node in span.nodes:
            if node.custom and node.custom.call_forward:
                raise Unreplayable(node.custom.name, "runs NumPy or Python code")
        programs = self._programs.setdefault(request.key, {})
        leaves = _leaves(span)
        with_constants = len(programs) < _GRAPHS_WITH_CONSTANTS
        fed = [v for v in leaves if v in span.entries or not is_literal(v) or (v.is_float and not with_constants)]
        key = _structure(span, leaves, set(fed))
        arguments = [recorded(value) for value in fed]
        if key not in programs:
            layout: list[Fetches] = []

            def body(*given: Any) -> list[Any]:
                layout[:] = [Fetches(_differentiate(span, dict(zip(fed, given)), self.mode == "session"), [], [])]
                return layout[0].tensors

            programs[key] = graphs.compile_program(self.mode, body, arguments), layout
            programs[key][0](arguments)  # So that the timed call below does not compile.
        program, layout = programs[key]
        started = time.perf_counter()
        outputs, device = program(arguments)
        seconds = time.perf_counter() - started
        return layout[0].rebuild(outputs).gradients, device, round(seconds, 6)


def _backward_nodes(node: Node) -> list[Node]:
    if not node.custom or not node.backward:
        return []
    return model.ancestors([value for value in node.backward.results if value], since=node.backward.start)


def _leaves(span: Span) -> list[Value]:
    """All values that the staged program may take from the trace."""
    made = {value for node in span.nodes for value in node.outputs}
    more = [upstream for upstream in span.step.upstreams if upstream]
    for node in span.nodes:
        if node.custom and node.backward:
            more += [v for part in _backward_nodes(node) for v in part.inputs + part.outputs if v.tensor is not None]
            more += [value for value in node.backward.results if value]
    return [v for v in dict.fromkeys(span.leaves() + more) if v not in made and not tensors.is_resource(v.dtype)]


def _structure(span: Span, leaves: list[Value], fed: set[Value]) -> str:
    """Equal for two steps exactly when one compiled program serves both."""
    numbers: dict[Value, int] = {}

    def number(value: Value | None) -> int:
        return -1 if value is None else numbers.setdefault(value, len(numbers))

    parts: list[Any] = [
        (number(v), v.dtype.name, v.shape, None if v in fed else tensors.to_numpy(recorded(v)).tobytes())
        for v in leaves
    ]
    for node in span.nodes:
        for part in [node, *_backward_nodes(node)]:
            parts.append((part.op, part.attrs, [number(v) for v in part.inputs + part.outputs]))
        if node.custom and node.backward:
            parts.append([number(value) for value in node.backward.cotangents + node.backward.results])
    parts.append([(number(value), span.step.sources.index(source)) for value, source in span.entries.items()])
    parts.append([(number(t), number(s)) for t, s in zip(span.step.targets, span.step.upstreams)])
    parts.append([source.gradient is None for source in span.step.sources])
    return repr(parts)


def _differentiate(span: Span, env: dict[Value, Any], in_session: bool) -> list[Any]:
    step = span.step

    def known(value: Value) -> Any:
        if value not in env:
            env[value] = tf.constant(tensors.to_numpy(recorded(value)), value.dtype)
        return env[value]

    # The reads of one variable become one tensor, as long as nothing was assigned between them.
    first: dict[Any, Value] = {}
    for value, source in span.entries.items():
        twin = first.setdefault(source, value)
        if twin is not value and np.array_equal(twin.array(), value.array()):
            env[value] = env[twin]
        elif twin is not value:
            raise Unreplayable(source.name, "is assigned between two of its reads")
    with tf.GradientTape(persistent=step.api != "gradient") as tape:
        tape.watch([env[value] for value in span.entries if value in env])
        for node in span.nodes:
            inputs = [known(value) for value in node.inputs]
            env.update(
                zip(node.outputs, with_custom_gradient(node, inputs, known) if node.custom else execute(node, inputs))
            )
            tape.watch([env[value] for value in node.outputs if value in span.entries])
        targets = [known(value) for value in step.targets]
    wanted = [env[value] for value in first.values()]
    upstreams = [
        known(upstream) if upstream else tf.ones_like(target) for upstream, target in zip(step.upstreams, targets)
    ]
    found = dict(zip(first, _gradients(step.api, tape, targets, wanted, upstreams, in_session)))
    # A source that TensorFlow filled with zeros has nothing to differentiate.
    zeros = {
        s: tf.zeros(s.gradient.shape, s.gradient.dtype)
        for s in step.sources
        if s.gradient and found.get(s) is None and step.fills_zeros
    }
    return [zeros.get(source, found.get(source)) for source in step.sources]


def _gradients(
    api: str, tape: Any, targets: list[Any], sources: list[Any], upstreams: list[Any], in_session: bool
) -> list[Any]:
    if not sources:
        return []
    if api == "gradient":
        return list(
            tf.gradients(targets, sources, upstreams) if in_session else tape.gradient(targets, sources, upstreams)
        )
    if in_session:
        return [graphs.graph_jacobian(targets[0], source, api == "batch_jacobian") for source in sources]
    return [getattr(tape, api)(targets[0], source) for source in sources]
