"""Gives the random ops inside a `tf.function` the same numbers op by op, in a graph and under XLA.

Left alone, a graph seeds its stateful ops otherwise than eager code, and XLA has generators of its own. What all
three compute alike is Philox's raw bits, so the numbers are made from those, by arithmetic that does not round.
"""

from __future__ import annotations

import functools
import importlib
import threading
from typing import Any, Iterator

import tensorflow as tf
from tensorflow.python.framework import random_seed
from tensorflow.python.ops import gen_random_ops

from ..compat import graphs, tensors
from .events import FunctionCall, FunctionDrew
from .patching import Hooks, Wrapper

_PHILOX = 1
_SCRAMBLING_KEY = 0x02461E293EC8F720  # As in `GenerateKey` of TensorFlow's stateless_random_ops.cc.
_MANTISSA = {"float16": 10, "bfloat16": 7}  # With more bits, a uniform number could round up to 1.


class _Depth(threading.local):
    calls = 0


def install(hooks: Hooks, replace: bool) -> None:
    """Without `replace`, it only tells of such draws."""
    try:
        stateless = importlib.import_module("tensorflow.python.ops.gen_stateless_random_ops_v2")
    except ImportError:
        return  # Before TensorFlow 2.4 no op gives the raw bits.
    depth, numbers = _Depth(), _Numbers(stateless.stateless_random_uniform_full_int_v2)

    def in_function(_: FunctionCall) -> Iterator[None]:
        # One that a graph calls belongs to an input pipeline or a session, which run alike in every mode.
        counts = bool(depth.calls or tf.executing_eagerly())
        depth.calls += counts
        yield
        depth.calls -= counts

    def route(stateful: bool, stand_in: Wrapper, original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        if not depth.calls or tensors.is_our_work():
            return original(*args, **kwargs)
        hooks.publish(FunctionDrew(stateful))
        return (stand_in if replace else original)(*args, **kwargs)

    hooks.around(FunctionCall, in_function)
    if replace:  # Op by op, each draw would move on the seeds that the draws outside the function get.
        hooks.wrap(random_seed, "get_seed")(
            lambda original, op_seed: original(1 if depth.calls and op_seed is None else op_seed)
        )
    for module, name, stand_in in (
        (gen_random_ops, "random_uniform", numbers.uniform),
        (gen_random_ops, "random_uniform_int", numbers.integers),
        (gen_random_ops, "random_standard_normal", numbers.normal),
        (gen_random_ops, "truncated_normal", numbers.truncated),
        (stateless, "stateless_random_uniform_v2", numbers.uniform),
        (stateless, "stateless_random_uniform_int_v2", numbers.integers),
        (stateless, "stateless_random_uniform_full_int_v2", numbers.bits),
        (stateless, "stateless_random_normal_v2", numbers.normal),
        (stateless, "stateless_truncated_normal_v2", numbers.truncated),
        (stateless, "stateless_random_get_key_counter", numbers.scrambled),
        (stateless, "stateless_random_get_key_counter_alg", lambda seed: (*numbers.scrambled(seed), _PHILOX)),
    ):
        if hasattr(module, name):
            hooks.wrap(module, name)(functools.partial(route, module is gen_random_ops, stand_in))


def _key_and_counter(seed: Any) -> tuple[Any, Any]:
    return tf.bitcast(seed[:1], tf.uint64), tf.bitcast(seed * [0, 1], tf.uint64)


class _Numbers:
    """The methods take the arguments of the ops that they stand in for."""

    def __init__(self, philox: Wrapper) -> None:
        self._philox = philox
        self._count: Any = None

    def scrambled(self, seed: Any, name: Any = None) -> tuple[Any, Any]:
        """The key and counter that TensorFlow's own kernel makes, so that Keras's dropout keeps its very masks."""
        key, counter = tf.constant([_SCRAMBLING_KEY], tf.uint64), tf.bitcast(tf.cast(seed, tf.int64), tf.uint64)
        mixed = self._philox([2], key=key, counter=counter, alg=_PHILOX, dtype=tf.int64)
        return _key_and_counter(mixed)

    def bits(self, shape: Any, key: Any = None, counter: Any = None, dtype: Any = tf.int32, **_: Any) -> Any:
        if key is None:  # A stateful op. A variable numbers its draws, so that they keep the order of the program.
            if self._count is None:
                with tensors.our_work():
                    self._count = graphs.side_variable([2], tf.int64)
            key, counter = _key_and_counter(self._count.assign_add([1, 1]))
        return self._philox(shape, key=key, counter=counter, alg=_PHILOX, dtype=dtype)

    def uniform(self, shape: Any, dtype: Any = tf.float32, **seeds: Any) -> Any:
        levels = 2 ** _MANTISSA.get(tf.as_dtype(dtype).name, 23)
        return tf.cast(tf.bitwise.bitwise_and(self.bits(shape, **seeds), levels - 1), dtype) * (1 / levels)

    def normal(self, shape: Any, dtype: Any = tf.float32, **seeds: Any) -> Any:
        """The sum of three uniform numbers of ten bits, with a mean of 0 and a variance of 1."""
        bits = self.bits(shape, **seeds)
        total = tf.add_n([tf.bitwise.bitwise_and(tf.bitwise.right_shift(bits, n), 1023) for n in (0, 10, 20)])
        return tf.cast(2 * total - 3069, dtype) * (1 / 1024)

    def truncated(self, shape: Any, dtype: Any = tf.float32, **seeds: Any) -> Any:
        return tf.clip_by_value(self.normal(shape, dtype, **seeds), -2, 2)

    def integers(self, shape: Any, minval: Any, maxval: Any, **seeds: Any) -> Any:
        return minval + tf.cast(self.bits(shape, **seeds), minval.dtype) % (maxval - minval)
