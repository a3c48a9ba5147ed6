"""Runs a graph eagerly, op by op: through its calls, loops and conds, and with its custom gradients.

So a tape and a trace see inside a concrete function, a SavedModel or a v1 loop.
"""

from __future__ import annotations

import itertools
from typing import Any, Callable, Generator, List, Tuple

import tensorflow as tf
from tensorflow.python.framework import func_graph, function_def_to_graph, ops

from .. import traits
from . import op_calls, tensor_lists, tensors

Turns = Tuple[int, ...]  # Of each v1 loop around an op.
Needs = Generator[Tuple[Any, Turns], List[Any], Any]  # Asks for the outputs of other ops, and gives its own.
Around = Callable[[Any, Callable[[], Any]], Any]  # Called with each op and the work that runs it.

_DEAD = object()  # The value on the branch of a v1 cond that is not taken.
_MOST_OPS = 200_000


class Interpreter:
    def __init__(self, given: dict[Any, Any], around: Around, writes: bool, count: Any = None) -> None:
        """`given` has values by `tensors.key_of`. A variable's handle may be given as its value."""
        self._given = given
        self._around = around
        self._writes = writes
        self._count = count or itertools.count()
        self._done: dict[tuple[Any, Turns], list[Any]] = {}

    def call(self, graph: Any, inputs: list[Any]) -> list[Any]:
        given = dict(zip(map(tensors.key_of, graph.inputs), inputs))
        inner = Interpreter(given, self._around, self._writes, self._count)
        for op in filter(tensors.is_stateful, graph.get_operations()):  # In the order that the code had them.
            inner._finish(inner._outputs(op, ()))
        return [inner.value(output) for output in graph.outputs]

    def value(self, tensor: Any, turns: Turns = ()) -> Any:
        return self._finish(self._need(tensor, turns))

    def _finish(self, needs: Needs) -> Any:
        """Without recursion, since a graph may be thousands of ops deep."""
        stack: list[tuple[Any, Needs]] = [(None, needs)]
        result: Any = None
        while stack:
            key, waiting = stack[-1]
            try:
                wanted = waiting.send(result)
            except StopIteration as finished:
                result = self._done[key] = finished.value
                stack.pop()
                continue
            result = self._done.get(wanted)
            if result is None:
                stack.append((wanted, self._evaluate(*wanted)))
        return result

    def _outputs(self, op: Any, turns: Turns) -> Needs:
        return (yield op, turns)

    def _need(self, tensor: Any, turns: Turns) -> Needs:
        key = tensors.key_of(tensor)
        return self._given[key] if key in self._given else (yield tensor.op, turns)[tensor.value_index]

    def _evaluate(self, op: Any, turns: Turns) -> Needs:
        if next(self._count) > _MOST_OPS:
            raise OverflowError(f"it runs more than {_MOST_OPS:,} ops")
        kind = op.type[3:] if op.type.startswith("Ref") else op.type
        if kind in ("Enter", "Merge", "Exit"):
            return (yield from self._cross(kind, op, turns))
        # A custom gradient's op takes its results too, and those are computed inside the wrapper.
        results = _count_results(op) if op_calls.overrides_gradient(op) else 0
        inputs = []
        for tensor in list(op.inputs)[results:]:
            inputs.append((yield from self._need(tensor, turns)))
        guards = list(inputs)
        for pivot in op.control_inputs:
            if pivot.type in ("Identity", "Merge") and tensors.in_v1_control_flow(pivot):
                guards += (yield pivot, turns)[:1]
        if any(value is _DEAD for value in guards):
            return [_DEAD] * len(op.outputs)
        if kind == "Switch":
            return [_DEAD, inputs[0]] if tensors.to_numpy(inputs[1]) else [inputs[0], _DEAD]
        if op_calls.overrides_gradient(op):
            return self._around(op, lambda: self._with_its_gradient(op, turns, inputs, results))
        return self._around(op, lambda: self._run(op, inputs))

    def _cross(self, kind: str, op: Any, turns: Turns) -> Needs:
        """Into, around or out of a v1 loop, or out of a v1 cond."""
        if kind == "Enter":
            return [(yield from self._need(op.inputs[0], turns[:-1]))]
        if kind == "Exit":
            for turn in itertools.count():
                leaving, staying = yield op.inputs[0].op, (*turns, turn)
                if staying is _DEAD:
                    return [leaving]
        back = next((tensor for tensor in op.inputs if tensor.op.type.endswith("NextIteration")), None)
        if back is not None and turns[-1]:
            return [(yield from self._need(back.op.inputs[0], (*turns[:-1], turns[-1] - 1))), None]
        for tensor in op.inputs:
            value = _DEAD if tensor is back else (yield from self._need(tensor, turns))
            if value is not _DEAD:
                return [value, None]
        return [_DEAD, _DEAD]

    def _run(self, op: Any, inputs: list[Any]) -> list[Any]:
        kind = op.type
        if kind == "Const":
            return [tf.constant(tf.make_ndarray(op.get_attr("value")), op.outputs[0].dtype)]
        if kind in tensor_lists.OPS:
            return tensor_lists.OPS[kind](*inputs)
        if kind in traits.RUN_FUNCTIONS:
            return self._run_functions(op, inputs)
        if kind in ("Identity", "IdentityN", "PlaceholderWithDefault", "LoopCond", "NoOp"):
            return inputs
        if not self._writes and (kind in traits.WRITES or kind in traits.UPDATES):
            return inputs[: len(op.outputs)]
        attrs = op_calls.attrs_of(op)
        if op.inputs and tensors.is_resource(op.inputs[0].dtype) and not tensors.is_resource(inputs[0].dtype):
            if kind == traits.READ:
                return inputs
            if kind in traits.LOOKUPS_IN_VARIABLES:
                kind, attrs, more = op_calls.as_plain_gather(kind, attrs)
                inputs = inputs + more
        return op_calls.call(kind, op_calls.arguments(kind, attrs, inputs))[: len(op.outputs)]

    def _run_functions(self, op: Any, inputs: list[Any]) -> list[Any]:
        if op.type in traits.CALLS:
            return self.call(_graph_of(op, op.get_attr("f")), inputs)
        if op.type.endswith("While"):
            goes_on, body = (_graph_of(op, op.get_attr(name), f"_{name}_graph") for name in ("cond", "body"))
            while tensors.to_numpy(self.call(goes_on, inputs)[0]):
                inputs = self.call(body, inputs)
            return inputs
        choice = tensors.to_numpy(inputs[0])
        if op.type.endswith("If"):
            branch, kept_as = ("then_branch", "_true_graph") if choice else ("else_branch", "_false_graph")
            return self.call(_graph_of(op, op.get_attr(branch), kept_as), inputs[1:])
        branches = op.get_attr("branches")
        return self.call(_graph_of(op, branches[int(choice) if 0 <= choice < len(branches) else -1]), inputs[1:])

    def _with_its_gradient(self, op: Any, turns: Turns, inputs: list[Any], results: int) -> list[Any]:
        if any(tensors.is_resource(value.dtype) for value in inputs):
            raise NotImplementedError("a custom gradient reads a variable for itself")

        def backward(*cotangents: Any) -> list[Any]:
            graph = _gradient_graph(op)
            unused = [tf.zeros_like(value) for value in inputs] if results else []
            captured = [t if tensors.is_eager(t) else self.value(t, turns) for t in graph.external_captures]
            found = iter(self.call(graph, [*cotangents, *unused, *captured]))
            return [None if g is None else next(found) for g in graph.structured_outputs][results:]

        def graph_function(*given: Any) -> Any:
            if not results:
                return self._run(op, list(given)), backward
            return [self.value(tensor, turns) for tensor in list(op.inputs)[:results]], backward

        return list(tf.custom_gradient(graph_function)(*inputs)) + (inputs if results else [])


def _count_results(op: Any) -> int:
    """`tf.custom_gradient` passes a function's results and then its arguments through one IdentityN."""
    if op.type != "IdentityN":
        return 0
    returned = {tensors.key_of(tensor) for tensor in getattr(op.graph, "outputs", ())}
    backward = "gradient"  # A graph's own backward pass may use the arguments too.
    used = [
        tensor.value_index
        for tensor in op.outputs
        if tensors.key_of(tensor) in returned or any(backward not in user.name for user in tensor.consumers())
    ]
    return max(used, default=0) + 1


def _gradient_graph(op: Any) -> Any:
    with tensors.our_work():
        function = ops.get_gradient_function(op)

    def gradients(*cotangents: Any) -> list[Any]:
        found = function(op, *cotangents)
        flat = found if isinstance(found, (list, tuple)) else [found]
        return [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in flat]

    signature = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in op.outputs]
    with tensors.record.stop_recording(), op.graph.as_default():
        return func_graph.func_graph_from_py_func("gradient", gradients, [], {}, signature=signature)


def _graph_of(op: Any, attribute: Any, kept_as: str = "") -> Any:
    """The graph that was traced, where the op has kept it: a trace knows the lines of its ops."""
    if getattr(op, kept_as, None) is not None:
        return getattr(op, kept_as)
    graph = op.graph
    while graph._get_function(attribute.name) is None:
        graph = graph.outer_graph
    function = graph._get_function(attribute.name)
    with tensors.our_work(), op.graph.as_default():
        return getattr(function, "graph", None) or function_def_to_graph.function_def_to_graph(function.definition)
