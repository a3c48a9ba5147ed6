"""Checks the gradients of a function inside a unit test."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from gradsleuth import in_process
from gradsleuth.aggregation import coverage, verdict
from gradsleuth.backends.tensorflow.capture.request import named
from gradsleuth.backends.tensorflow.compat import tensors
from gradsleuth.diagnosis import diagnose, silencing
from gradsleuth.report.terminal import as_text

__all__ = ["assert_gradients"]

# A zero gradient may be right at the given inputs, and the other symptoms compare whole runs.
_SYMPTOMS = ("none_gradient", "non_finite", "wrong_gradient")


def assert_gradients(
    function: Callable[..., Any], *inputs: Any, variables: Iterable[Any] | None = None, order: int = 1
) -> None:
    """Raise `AssertionError` if a gradient of `function(*inputs)` is None, not finite or wrong, or was not checked.

    The sources are the floating-point `inputs`, and `variables`: by default the trainable ones that the function
    reads. Derivatives up to `order` are checked. The function is called a few times, op by op.
    """
    if order < 1:
        raise ValueError(f"order must be 1 or more, not {order}.")
    if not tf.executing_eagerly():
        raise AssertionError("the gradients were not checked: assert_gradients needs eager execution.")
    listed = None if variables is None else list(variables)
    subject = in_process.subject_of(lambda: _differentiate(function, inputs, listed, order))
    parts = [diagnose.look_for(name, subject) for name in _SYMPTOMS]
    findings = verdict.merged([finding for part in parts for finding in part.findings])
    faults = [f for f in findings if f.severity == "fault" and not silencing.is_ignored(f, subject.script, [])]
    for fault in faults:
        verdict.place(fault, subject.script)
    if faults:
        raise AssertionError("\n".join(map(as_text, faults)))
    ledger = coverage.ledger_of_runs(subject.rows) + [entry for part in parts for entry in part.ledger]
    gaps = dict.fromkeys(entry.reason for entry in ledger if entry.state == "not_checked")
    if gaps:
        raise AssertionError(f"the gradients were not checked: {'; '.join(gaps)}")


def _differentiate(
    function: Callable[..., Any], inputs: tuple[Any, ...], variables: list[Any] | None, order: int
) -> None:
    random = np.random.RandomState(0)
    arguments = tf.nest.map_structure(_as_source, inputs)
    given = {
        f"input {position}" + (f"[{index}]" if tf.nest.is_nested(argument) else ""): item
        for position, argument in enumerate(arguments)
        for index, item in enumerate(tf.nest.flatten(argument))
        if _is_float(item)
    }
    sources: list[Any] = []

    def derivatives(level: int) -> list[Any]:
        with tf.GradientTape() as tape:
            tape.watch([*given.values(), *(tensors.tf_variable(variable) for variable in variables or ())])
            outputs = derivatives(level - 1) if level > 1 else tf.nest.flatten(function(*arguments))
            targets = [tf.convert_to_tensor(output) for output in outputs if output is not None]
        if level == 1:
            found = tape.watched_variables() if variables is None else variables
            sources.extend({id(source): source for source in (*given.values(), *found)}.values())
            if not sources:
                raise AssertionError("the gradients were not checked: there is no floating-point input or variable.")
        targets = list(filter(_is_float, targets)) or targets
        # Random weights on the outputs, since a sum hides a softmax's gradient, and a forgotten upstream.
        upstreams = [tf.cast(random.uniform(0.5, 1.5, tuple(target.shape)), target.dtype) for target in targets]
        # A higher derivative is None wherever the function is linear.
        unconnected = "none" if level == 1 else "zero"
        with named({id(source): name for name, source in given.items()}):
            return list(tape.gradient(targets, sources, upstreams, unconnected))

    derivatives(order)


def _as_source(value: Any) -> Any:
    is_float = isinstance(value, float | complex) or (
        isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc"
    )
    return tf.convert_to_tensor(value) if is_float else value


def _is_float(value: Any) -> bool:
    return isinstance(value, tf.Tensor | tf.Variable) and tensors.is_float(value.dtype)
