"""The seed axis. How seeds are mixed belongs to the format version."""

from __future__ import annotations

import functools
import hashlib
import itertools
import random
import sys
from types import ModuleType
from typing import Any, Callable

from . import keras_hooks
from .events import SeedSet
from .patching import Hooks, Wrapper


def mix(axis_seed: int, own_seed: Any) -> int:
    plain = own_seed.tolist() if hasattr(own_seed, "tolist") else own_seed
    return int.from_bytes(hashlib.sha256(f"{axis_seed}:{plain!r}".encode()).digest()[:4], "big") >> 1


def forget_inherited_state() -> None:
    """Python reseeds itself after a fork. NumPy does not, and every run would draw the same."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def apply(hooks: Hooks, axis_value: str, pin_entropy: bool) -> None:
    if pin_entropy:
        hooks.when_imported("numpy.random", functools.partial(_pin_entropy, hooks))
    seed = None if axis_value == "none" else int(axis_value)

    def mixed(own_seed: Any) -> Any:
        hooks.publish(SeedSet())
        return own_seed if seed is None else mix(seed, own_seed)

    def seed_and_mix(module: ModuleType) -> None:
        if seed is not None:
            module.seed(seed)

        @hooks.wrap(module, "seed")
        def _(original: Wrapper, *args: Any, **kwargs: Any) -> None:
            own = args[0] if args else kwargs.get("a", kwargs.get("seed"))
            given = None if own is None else mixed(own)
            original(*args, **kwargs) if seed is None else original(given)

    seed_and_mix(random)  # Keras draws its default seeds from here.
    hooks.when_imported("numpy.random", seed_and_mix)
    hooks.when_imported("tensorflow", lambda _: _seed_tensorflow(hooks, seed, mixed))
    if seed is not None:
        keras_hooks.mix_into_own_generator(hooks, mixed)


def _pin_entropy(hooks: Hooks, numpy_random: ModuleType) -> None:
    """Makes `default_rng()` and `RandomState()` without a seed repeat."""
    counter = itertools.count(1)
    hooks.wrap(numpy_random.bit_generator, "randbits", required=False)(lambda original, bits: next(counter))


def _seed_tensorflow(hooks: Hooks, seed: int | None, mix: Callable[[int], int]) -> None:
    """Seed the eager context and every graph, and mix `seed` into those that the script sets.

    The default is applied when a random op first asks, because the script may yet switch between
    eager and graph execution or start new graphs.
    """
    from tensorflow.python.eager import context
    from tensorflow.python.framework import ops, random_seed

    setting_default = []

    @hooks.wrap(random_seed, "get_seed")
    def _(original: Wrapper, op_seed: Any) -> Any:
        if seed is None:
            return original(op_seed)
        setting_default.append(True)
        if context.executing_eagerly():
            if context.global_seed() is None:
                context.set_global_seed(seed)
        elif ops.get_default_graph().seed is None:
            ops.get_default_graph().seed = seed
        setting_default.clear()
        return original(op_seed)

    def mixed(value: Any) -> Any:
        return value if setting_default or value is None else mix(value if seed is None else int(value))

    @hooks.wrap(context, "set_global_seed")
    def _(original: Wrapper, value: Any) -> None:
        original(mixed(value))

    plain = ops.Graph.seed
    # A function's graph copies a seed that has been mixed already.
    mixing = property(
        plain.fget, lambda graph, value: plain.fset(graph, value if graph.building_function else mixed(value))
    )
    hooks.replace(ops.Graph, "seed", mixing)
