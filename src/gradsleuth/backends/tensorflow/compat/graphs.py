"""Builds and runs graphs, and tells where they ran."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any, Callable, Container, Iterable, Iterator, List, Tuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import resource_variable_ops

from ....records import summary_of_devices
from ....records.arrays import Array
from .. import traits
from . import switches, tensors

OUR_SCOPE = "gradsleuth"  # The name scope of an identity that we put into a graph.
JIT_ARGUMENT = next(
    (name for name in ("jit_compile", "experimental_compile") if name in inspect.signature(tf.function).parameters),
    None,
)
# 1.15 takes the argument too, but gives no way to tell that a graph is being built for XLA.
HAS_XLA = switches.VERSION >= (2, 1)

Program = Callable[[List[Any]], Tuple[List[Array], str]]


def compile_program(mode: str, body: Callable[..., list[Any]], examples: list[Any]) -> Program:
    """A callable that runs `body` in this mode, and tells on which kind of device."""
    if mode != "session":
        function = tf.function(
            body, autograph=False, **({JIT_ARGUMENT: True} if mode == "xla" and JIT_ARGUMENT else {})
        )

        def call(arguments: list[Any]) -> tuple[list[Array], str]:
            # A traced run has every function run op by op, but a concrete one stays compiled.
            outputs = function.get_concrete_function(*arguments)(*arguments)
            devices = {tensors.device_of(output) for output in outputs}
            return [tensors.to_numpy(output) for output in outputs], summary_of_devices(devices)

        return call
    with tf.Graph().as_default() as graph:
        placeholders = [tf.compat.v1.placeholder(example.dtype, example.shape) for example in examples]
        fetches = body(*placeholders)
    session = tf.compat.v1.Session(graph=graph)

    def run(arguments: list[Any]) -> tuple[list[Array], str]:
        metadata, options = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(output_partition_graphs=True)
        outputs = session.run(fetches, dict(zip(placeholders, map(tensors.to_numpy, arguments))), options, metadata)
        return [np.asarray(output) for output in outputs], device_of_gradient_ops(metadata.partition_graphs)

    return run


def op_types_behind(graph: Any, results: list[Any]) -> set[str]:
    """Of the ops whose values go into these tensors, which an assertion's do not. With any call, of all functions."""
    found: set[Any] = set()
    pending = [tensor.op for tensor in results if tensors.tf_variable(tensor) is None and not tensors.is_eager(tensor)]
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs]
    types = {op.type for op in found}
    functions = graph._functions.values() if any(op in traits.RUN_FUNCTIONS for op in types) else ()
    return types.union(node.op for function in functions for node in _definition(function).node_def)


def _definition(function: Any) -> Any:
    return getattr(function, "cached_definition", None) or function.definition


def side_variable(shape: list[int], dtype: Any) -> Any:
    """A variable made while a function is traced, past its ban on new ones and any distribution strategy."""
    with tf.init_scope():
        return resource_variable_ops.ResourceVariable(tf.zeros(shape, dtype), trainable=False)


@contextlib.contextmanager
def collecting_partitions() -> Iterator[Callable[[], list[Any]]]:
    """Gives a way to read the placed graphs of the functions that are first called in this block, even as they run."""

    def so_far() -> list[Any]:
        with tensors.our_work(), tensors.eagerly():
            tf.function(lambda: tf.zeros([]), autograph=False)()  # They are handed over when any call returns.
        metadata = context.export_run_metadata()
        return [part for graphs in (metadata.function_graphs if metadata else ()) for part in graphs.partition_graphs]

    context.enable_run_metadata()
    try:
        yield so_far
    finally:
        context.disable_run_metadata()


def device_of_gradient_ops(partitions: list[Any]) -> str:
    kinds = {
        tensors.kind_of_device(node.device)
        for graph in partitions
        for node in graph.node
        if "gradient" in node.name or node.op == "_XlaRun"
    }
    return summary_of_devices(kinds)


def count_ops() -> int:
    """How many ops have been added to the graph that is being built."""
    return 0 if tf.executing_eagerly() else len(tensors.current_graph().get_operations())


def ops_between(graph: Any, start: int, end: int) -> list[Any]:
    return list(graph.get_operations()[start:end])


def graph_elements(graph: Any, structure: Any) -> list[Any]:
    """The tensors and ops that a structure of fetches or feed keys stands for."""
    elements = []
    for item in tf.nest.flatten(structure):
        composite = isinstance(item, (tf.IndexedSlices, tf.SparseTensor, tf.RaggedTensor))
        for part in tf.nest.flatten(item, expand_composites=True) if composite else [item]:
            if part is not None:
                elements.append(graph.as_graph_element(part))
    return elements


def graph_jacobian(target: Any, source: Any, batch: bool) -> Any:
    from tensorflow.python.ops.parallel_for import gradients

    if not batch:
        return gradients.jacobian(target, source)
    # The module's own `batch_jacobian` fails with v2 shapes. Rows are independent, so their sum serves.
    summed, outputs = gradients.jacobian(tf.reduce_sum(target, 0), source), len(target.shape) - 1
    return tf.transpose(summed, [outputs, *range(outputs), *range(outputs + 1, outputs + len(source.shape))])


def readers_in_place(variable: Any) -> list[Any]:
    """The ops that read the very buffer of a reference variable's op. Any other kind of op has none."""
    users = variable.outputs[0].consumers() if variable.type in traits.REFERENCE_VARIABLES else []
    readers = (reader for user in users if user.type in traits.COPIES for reader in user.outputs[0].consumers())
    return [reader for reader in readers if reader.type not in traits.SHAPE_ONLY]


def ops_behind(elements: Iterable[Any], fed: Container[str] = (), known: Container[Any] = ()) -> set[Any]:
    """The ops that must run for these tensors and ops, with these names fed, apart from those in `known`."""
    pending = [getattr(element, "op", element) for element in elements if element.name not in fed]
    found: set[Any] = set()
    while pending:
        op = pending.pop()
        if op not in found and op not in known:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.name not in fed]
            pending += op.control_inputs
    return found
