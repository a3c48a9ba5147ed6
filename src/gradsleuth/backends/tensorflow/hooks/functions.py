"""Hooks on `tf.function`: its calls, and the mode that it runs in."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from typing import Any, Callable

import tensorflow as tf
from tensorflow.python.eager import context, def_function, function
from tensorflow.python.framework import ops
from tensorflow.python.ops import resource_variable_ops

from ..compat import graphs, tensors
from ..compat.interpreter import Interpreter
from .events import CompiledCall, FunctionCall, ModelSaved, OpInterpreted
from .patching import Hooks, Wrapper


def install(hooks: Hooks) -> None:
    @hooks.wrap(def_function.Function, "__call__")
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        xla = bool(getattr(self, f"_{graphs.JIT_ARGUMENT}", None))
        return hooks.during(FunctionCall(xla), lambda: original(self, *args, **kwargs))

    @hooks.wrap(function.ConcreteFunction, "_call_flat")
    def _(original: Wrapper, self: Any, args: Any, captured_inputs: Any, *more: Any, **kwargs: Any) -> Any:
        def call() -> Any:
            return original(self, args, captured_inputs, *more, **kwargs)

        if tensors.is_our_work() or not context.executing_eagerly():
            return call()
        attr = self._attrs.get("_XlaMustCompile", self._attrs.get("_XlaCompile"))
        return hooks.during(CompiledCall([*args, *captured_inputs], bool(getattr(attr, "b", attr))), call)

    @hooks.wrap(importlib.import_module("tensorflow.python.saved_model.save"), "_build_meta_graph", required=False)
    def _(original: Wrapper, root: Any, *args: Any, **kwargs: Any) -> Any:
        event = ModelSaved()

        def save() -> Any:
            holder = tf.Module()
            holder.kept = event.also_keep
            if hasattr(root, "_track_trackable"):
                root._track_trackable(holder, "gradsleuth", overwrite=True)
            return original(root, *args, **kwargs)

        return hooks.during(event, save)


def run_functions_eagerly(hooks: Hooks, when: Callable[[], bool] = lambda: True) -> None:
    """Except in a script that goes on to disable eager execution, where Keras would refuse the flag."""

    class WhileEager:
        def __bool__(self) -> bool:
            return when() and bool(ops.executing_eagerly_outside_functions())

    holder = sys.modules.get("tensorflow.python.eager.polymorphic_function.eager_function_run", def_function)
    hooks.replace(holder, "RUN_FUNCTIONS_EAGERLY", WhileEager())


def keep_a_spare_thread(hooks: Hooks, cores: int) -> None:
    """A graph waits on a thread of its pool while its step is examined, and the engine's own graphs need another."""
    plain: Any = context.Context.config

    def config(self: Any) -> Any:
        proto = plain.fget(self)
        threads = proto.inter_op_parallelism_threads or os.environ.get("TF_NUM_INTEROP_THREADS") or cores
        if str(threads) == "1":
            proto.inter_op_parallelism_threads = 2
        return proto

    hooks.replace(context.Context, "config", property(config))


def interpreter(hooks: Hooks, given: dict[Any, Any], writes: bool) -> Interpreter:
    return Interpreter(given, lambda op, work: hooks.during(OpInterpreted(op), work), writes)


def interpret_concrete_functions(hooks: Hooks, when: Callable[[], bool]) -> None:
    """They have no Python to run eagerly. One that cannot be interpreted runs as it is, and shows as one op."""

    @hooks.wrap(function.ConcreteFunction, "_call_flat")
    def _(original: Wrapper, self: Any, args: Any, captured_inputs: Any, *more: Any, **kwargs: Any) -> Any:
        if tensors.is_our_work() or not context.executing_eagerly() or not when():
            return original(self, args, captured_inputs, *more, **kwargs)
        graph = self.graph
        variables = [given for given in args if isinstance(given, tf.Variable)]
        for variable in [*graph.variables, *variables]:
            resource_variable_ops.variable_accessed(variable)
        inputs = [given.handle if isinstance(given, tf.Variable) else given for given in [*args, *captured_inputs]]
        try:
            outputs = iter(interpreter(hooks, {}, writes=True).call(graph, inputs))
            if graph.structured_outputs is None:
                return list(outputs) or None
            shaped = tf.nest.flatten(graph.structured_outputs, expand_composites=True)
            flat = [None if part is None else tf.identity(next(outputs)) for part in shaped]
            return tf.nest.pack_sequence_as(graph.structured_outputs, flat, expand_composites=True)
        except Exception:
            return original(self, args, captured_inputs, *more, **kwargs)


def _file_of(python_function: Any) -> str:
    while isinstance(python_function, functools.partial):
        python_function = python_function.func
    target = inspect.unwrap(python_function)
    code = getattr(target, "__code__", None) or getattr(
        getattr(target, "call", type(target).__call__), "__code__", None
    )
    return code.co_filename if code else ""


def force_jit(hooks: Hooks, xla: bool, is_users: Callable[[str], bool]) -> None:
    @hooks.wrap(def_function.Function, "__init__")
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if graphs.JIT_ARGUMENT and is_users(_file_of(self._python_function)):
            setattr(self, f"_{graphs.JIT_ARGUMENT}", xla or None)


def inline_library_functions(hooks: Hooks, is_users: Callable[[str], bool], when: Callable[[], bool]) -> None:
    """Run the libraries' own functions op by op, so that their ops can be staged with the rest."""

    @hooks.wrap(def_function.Function, "__call__")
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        plain = type(self) is def_function.Function and context.executing_eagerly() and not tensors.is_our_work()
        if plain and when() and not is_users(_file_of(self._python_function)):
            return self._python_function(*args, **kwargs)
        return original(self, *args, **kwargs)
