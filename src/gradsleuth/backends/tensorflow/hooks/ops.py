"""Hooks that show every op, backward step and conversion to and from Python.

TensorFlow's own op callbacks miss variable reads and other threads, and 2.0 has none. So while a
listener is active the C fast path is declined, and every op takes the Python path past our hook.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from typing import Any, Callable

import numpy as np
from tensorflow.python.eager import backprop, core, execute
from tensorflow.python.framework import constant_op, ops
from tensorflow.python.ops import gen_math_ops

from ..compat import switches, tensors
from .events import BackwardOp, CustomForward, CustomRecorded, GraphOpMade, HookMissing, OpRan, TensorMade, ValueLeft
from .patching import Hooks, Wrapper

_pywrap = getattr(gen_math_ops, "pywrap_tfe", None) or gen_math_ops._pywrap_tensorflow
_custom_gradient = importlib.import_module("tensorflow.python.ops.custom_gradient")


def install(hooks: Hooks, active: Callable[[], bool], with_history: bool) -> None:
    """Eager ops and escapes are published while `active()`. The history adds conversions, graphs and backward ops."""
    _publish_eager_ops(hooks, active)
    _publish_escapes(hooks, active)
    _publish_custom_gradients(hooks)
    if with_history:
        _publish_origins(hooks, active)
        _publish_backward_ops(hooks)


def peek(hooks: Hooks, active: Callable[[], bool], listener: Callable[[OpRan], None]) -> None:
    """Shows the eager ops without their attributes, and leaves the fast path as it is."""

    def show(op: Any, given: Any, result: Any) -> None:
        inputs = [part for item in given for part in (item if isinstance(item, (list, tuple)) else [item])]
        outputs = result if isinstance(result, (list, tuple)) else [result]
        event = OpRan(op.decode() if isinstance(op, bytes) else op, (), inputs, list(filter(tensors.is_eager, outputs)))
        hooks.guarded(event, listener, event)

    @hooks.wrap(_pywrap, "TFE_Py_FastPathExecute")
    def _(original: Wrapper, *args: Any) -> Any:
        result = original(*args)
        if OpRan not in hooks.muted and active():
            show(args[1], args[2:], result)
        return result

    @hooks.wrap(execute, "execute")
    def _(original: Wrapper, op: Any, num_outputs: int, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(op, num_outputs, inputs, *args, **kwargs)
        if OpRan not in hooks.muted and active():
            show(op, inputs, result)
        return result


def collect_types(hooks: Hooks, into: Callable[[], set[str] | None]) -> None:
    """Adds the type of each eager op to a set, at the least cost. Ops that the fast path declines pass it too."""
    original = _pywrap.TFE_Py_FastPathExecute
    position = 1 if switches.VERSION >= (2, 4) else 2  # The name of the device used to come first.

    def collecting(*args: Any) -> Any:
        types = into()
        if types is not None:
            types.add(args[position])
        return original(*args)

    hooks.replace(_pywrap, "TFE_Py_FastPathExecute", collecting)


def _publish_eager_ops(hooks: Hooks, active: Callable[[], bool]) -> None:
    @hooks.wrap(_pywrap, "TFE_Py_FastPathExecute")
    def _(original: Wrapper, *args: Any) -> Any:
        if active():
            raise core._FallbackException("declined")
        return original(*args)

    @hooks.wrap(execute, "execute")
    def _(original: Wrapper, op: Any, num_outputs: int, inputs: Any, attrs: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = original(op, num_outputs, inputs, attrs, *args, **kwargs)
        if active():
            name = op.decode() if isinstance(op, bytes) else op
            hooks.publish(OpRan(name, attrs or (), list(inputs), list(outputs or ())))
        return outputs


def _publish_origins(hooks: Hooks, active: Callable[[], bool]) -> None:
    @hooks.wrap(ops.Graph, "_create_op_helper")
    def _(original: Wrapper, graph: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        if not tensors.is_our_work():
            hooks.publish(GraphOpMade(op, sys._getframe(2).f_code.co_name == "_create_op_from_tf_operation"))
        return original(graph, op, *args, **kwargs)

    @hooks.wrap(constant_op, "convert_to_eager_tensor")
    def _(original: Wrapper, value: Any, *args: Any, **kwargs: Any) -> Any:
        tensor = original(value, *args, **kwargs)
        if tensor is not value and active():
            hooks.publish(TensorMade(tensor))
        return tensor


def _publish_backward_ops(hooks: Hooks) -> None:
    def on_tape(op: str, attrs: Any, count: int, inputs: Any, outputs: Any, cotangents: Any, *more: Any) -> Any:
        def compute() -> Any:
            return backprop._gradient_function(op, attrs, count, inputs, outputs, cotangents, *more)

        if tensors.is_our_work():
            return compute()
        symbolic = next((t for t in outputs or () if hasattr(t, "graph") and not tensors.is_eager(t)), None)
        return hooks.during(BackwardOp(attrs if symbolic is None else symbolic.op, list(cotangents)), compute)

    hooks.callback(_pywrap.TFE_Py_RegisterGradientFunction, backprop._gradient_function)
    _pywrap.TFE_Py_RegisterGradientFunction(on_tape)

    @hooks.wrap(ops, "get_gradient_function")
    def _(original: Wrapper, op: Any) -> Any:
        function = original(op)
        if function is None or tensors.is_our_work():
            return function
        return lambda op, *cotangents: hooks.during(BackwardOp(op, list(cotangents)), lambda: function(op, *cotangents))


def _publish_custom_gradients(hooks: Hooks) -> None:
    def decorator(original: Wrapper, function: Any, *args: Any, **kwargs: Any) -> Any:
        if tensors.is_our_work():
            return original(function, *args, **kwargs)
        packed = len(args) == 2 and isinstance(args[0], tuple) and isinstance(args[1], dict)  # From 2.1.
        event = CustomForward(function, *(args if packed else (args, kwargs)))
        return hooks.during(event, lambda: original(function, *args, **kwargs))

    for name in ("_eager_mode_decorator", "_graph_mode_decorator"):
        hooks.wrap(_custom_gradient, name)(decorator)

    class Tape:
        """Stands in for TensorFlow's tape module, inside `custom_gradient` alone."""

        def __getattr__(self, name: str) -> Any:
            return getattr(tensors.record, name)

        def record_operation(self, name: str, outputs: Any, inputs: Any, backward: Wrapper) -> None:
            if not tensors.is_our_work():
                backward = hooks.publish(CustomRecorded(list(outputs), list(inputs), backward)).backward
            tensors.record.record_operation(name, outputs, inputs, backward)

    module = next((name for name in ("record", "tape_lib") if hasattr(_custom_gradient, name)), None)
    if module:
        hooks.replace(_custom_gradient, module, Tape())
    else:
        hooks.publish(HookMissing("custom_gradient.record", required=True))


def _publish_escapes(hooks: Hooks, active: Callable[[], bool]) -> None:
    @hooks.wrap(ops.EagerTensor, "_numpy")
    def _(original: Wrapper, tensor: Any) -> Any:
        value = original(tensor)
        return hooks.publish(ValueLeft(tensor, value)).array if active() else value

    # `np.sin(t)` and `np.asarray(t)` read the buffer, which leaves no trace. Without one they call `__array__`.
    # In CPython's type object, `tp_as_buffer` is word 20 and `tp_flags` is word 21.
    words = (ctypes.c_size_t * 22).from_address(id(ops.EagerTensor))
    if words[21] != ops.EagerTensor.__flags__:
        hooks.publish(HookMissing("EagerTensor's buffer protocol", required=True))
        return
    hooks.callback(words.__setitem__, 20, words[20])
    words[20] = 0
    hooks.replace(ops.EagerTensor, "__array__", functools.partialmethod(_as_array))


def _as_array(tensor: Any, dtype: Any = None, copy: Any = None) -> Any:
    return np.array(tensor._numpy(), dtype=dtype)
