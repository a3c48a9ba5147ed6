"""Writes a standalone script for one faulty op, and shrinks its inputs while the fault persists."""

from __future__ import annotations

import base64
import contextlib
import io
import time
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Reproducer
from ..compat import op_calls
from ..step.model import Node, Value

_SPELLED_OUT = 24
_EMBEDDED_BYTES = 100_000
_SECONDS = 20

_HEADER = "import numpy as np\nimport tensorflow as tf\n\n"
_THREADS = "tf.config.threading.set_intra_op_parallelism_threads(4)\n"
_WRONG = """
(actual,), (expected,) = tf.test.compute_gradient(lambda {wrt}: {call}, [{wrt}])
print("Jacobian by differences:", expected.tolist())
print("Jacobian by autodiff:   ", actual.tolist())
assert np.allclose(actual, expected, rtol=0.01, atol=0.001), "the gradient of {op} is wrong"
"""
_RACY = """
outputs = [{call} for _ in range({calls})]
expected, actual = 1, len({{output.numpy().tobytes() for output in outputs}})
print(actual, "different outputs in", len(outputs), "calls on the same inputs")
assert actual <= {allowed}, "{op} is not deterministic"
"""
_NAN_VALUE = """
actual = {call}.numpy()
expected = "finite values"
print(actual)
assert np.isfinite(actual).all(), "{op} gives NaN or Inf"
"""
_NAN_GRADIENT = """
with tf.GradientTape() as tape:
    tape.watch({wrt})
    output = {call}
actual = tf.convert_to_tensor(tape.gradient(output, {wrt}, upstream)).numpy()
expected = "finite values"
print("output:", output.numpy(), "gradient:", actual)
assert np.isfinite(actual).all(), "the gradient of {op} is NaN or Inf"
"""


@dataclass
class _Case:
    node: Node
    template: str
    inputs: list[Array]
    wrt: int = 0
    upstream: Array | None = None

    def code(self, drawn: bool, **fields: Any) -> str:
        """With `drawn`, large inputs are replaced by random numbers in the same range."""
        named = op_calls.arguments(self.node.op, self.node.attrs, [_Name(i) for i in range(len(self.inputs))])
        names: dict[int, str] = {}
        for argument, given in named.items():
            for position, item in enumerate(given if isinstance(given, list) else [given]):
                if isinstance(item, _Name):
                    names[item.index] = f"{argument}_{position}" if isinstance(given, list) else argument

        def spelled(given: Any) -> str:
            if isinstance(given, list):
                return f"[{', '.join(map(spelled, given))}]"
            if isinstance(given, tf.TensorShape):
                return str(given.as_list())
            return names[given.index] if isinstance(given, _Name) else repr(given)

        call = f"tf.raw_ops.{self.node.op}({', '.join(f'{name}={spelled(given)}' for name, given in named.items())})"
        defined = {names[index]: array for index, array in enumerate(self.inputs)}
        defined.update({} if self.upstream is None else {"upstream": self.upstream})
        lines = [
            f"{name} = tf.constant({_literal(array, drawn)}, tf.{array.dtype.name})" for name, array in defined.items()
        ]
        lines = ["rng = np.random.RandomState(0)"] * any("rng." in line for line in lines) + lines
        lines = ["import base64"] * any("base64" in line for line in lines) + lines
        first_output = call + "[0]" * (len(self.node.outputs) > 1)
        return (
            "\n".join(lines)
            + "\n"
            + self.template.format(call=first_output, op=self.node.op, wrt=names[self.wrt], **fields)
        )

    def halves(self) -> Iterator[_Case]:
        """Cut every axis of one length at once, since ops tend to need them to match."""
        everything = self.inputs + ([] if self.upstream is None else [self.upstream])
        for size in sorted({size for array in everything for size in array.shape if size > 1}, reverse=True):
            for part in (slice(0, size // 2), slice(size // 2, size)):
                cut = [array[tuple(part if n == size else slice(None) for n in array.shape)] for array in everything]
                cut = [np.asarray(array) for array in cut]
                yield _Case(
                    self.node,
                    self.template,
                    cut[: len(self.inputs)],
                    self.wrt,
                    None if self.upstream is None else cut[-1],
                )


@dataclass
class _Name:
    index: int


def _literal(array: Array, drawn: bool) -> str:
    plain = arrays.computable(array) if array.dtype.kind in "fV" else array
    if array.size <= _SPELLED_OUT:
        text = np.array2string(plain, separator=", ", max_line_width=10**6, formatter={"all": str}).replace("\n", "")
        return text.replace("nan", "np.nan").replace("inf", "np.inf")
    if (plain == plain.flat[0]).all():
        return f"np.full({array.shape}, {plain.flat[0].item()!r})"
    if drawn and plain.dtype.kind == "f":
        return f"rng.uniform({plain.min():.3g}, {plain.max():.3g}, {array.shape})"
    if plain.nbytes > _EMBEDDED_BYTES:
        raise OverflowError("too large to embed")
    packed = base64.b64encode(np.ascontiguousarray(plain).tobytes()).decode()
    return f'np.frombuffer(base64.b64decode("{packed}"), "{plain.dtype.name}").reshape({array.shape})'


def _failure(write: Callable[[], str]) -> dict[str, Any] | None:
    """The script's variables, if it ends on its assertion."""
    scope: dict[str, Any] = {"np": np, "tf": tf}
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(write(), scope)
    except AssertionError:
        return scope if "actual" in scope else None
    except Exception:  # Most smaller inputs are simply invalid.
        return None
    return None


def _shrunk(
    case: _Case, largest: int = 10**9, final: dict[str, Any] | None = None, header: str = "", **fields: Any
) -> Reproducer | None:
    deadline = time.monotonic() + _SECONDS

    def fails(candidate: _Case, drawn: bool) -> dict[str, Any] | None:
        too_large = candidate.inputs[candidate.wrt].size > largest
        return None if too_large or time.monotonic() > deadline else _failure(lambda: candidate.code(drawn, **fields))

    for drawn in (True, False):
        best, scope = case, fails(case, drawn)
        while True:
            smaller = next(((half, seen) for half in best.halves() for seen in [fails(half, drawn)] if seen), None)
            if smaller is None:
                break
            best, scope = smaller
        if scope:
            code = _HEADER + header + best.code(drawn, **(final or fields))
            return Reproducer(code, _shown(scope["expected"]), _shown(scope["actual"]))
    return None


def _shown(value: Any) -> str:
    return np.array2string(value, precision=6, threshold=40) if isinstance(value, np.ndarray) else str(value)


def _inputs(values: list[Value]) -> list[Array] | None:
    found = [value.array() for value in values]
    return None if any(array is None for array in found) else found


def for_wrong_gradient(node: Node) -> Reproducer | None:
    inputs = _inputs(node.inputs)
    if inputs is None or node.custom:
        return None
    differentiated = [index for index, value in enumerate(node.inputs) if value.is_float]
    wide = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in inputs]
    attempts = (
        _shrunk(_Case(node, _WRONG, given, wrt), largest=1024) for given in (wide, inputs) for wrt in differentiated
    )
    return next(filter(None, attempts), None)


def for_race(node: Node) -> Reproducer | None:
    """Shrink only while nearly every call differs, so that the race also shows on another machine."""
    inputs = _inputs(node.inputs)
    if inputs is None:
        return None
    case, final = _Case(node, _RACY, inputs), {"calls": 100, "allowed": 1}
    attempts = (_shrunk(case, final=final, header=_THREADS, calls=10, allowed=allowed) for allowed in (8, 1))
    return next(filter(None, attempts), None)


def for_non_finite(made_by: Node) -> Reproducer | None:
    node = made_by.forward or made_by
    inputs = _inputs(node.inputs)
    if inputs is None or node.custom or any(value.bad for value in node.inputs):
        return None
    if not made_by.forward:
        return _shrunk(_Case(node, _NAN_VALUE, inputs))
    if not node.backward or not node.backward.cotangents[0]:
        return None
    bad = [index for index, value in enumerate(node.backward.results) if value and value.bad]
    attempts = (_shrunk(_Case(node, _NAN_GRADIENT, inputs, wrt, node.backward.cotangents[0].array())) for wrt in bad)
    return next(filter(None, attempts), None)
