"""Hooks on the random generators outside TensorFlow."""

from __future__ import annotations

import functools
import numbers
import random
import threading
from types import ModuleType
from typing import Any, Callable

from ..compat import tensors
from .events import NumberDrawn
from .patching import Hooks, Wrapper

_NOT_DRAWS = ("getstate", "setstate", "get_state", "set_state", "default_rng")


class _Seeding(threading.local):
    now = False


def install(hooks: Hooks) -> None:
    seeding = _Seeding()

    def drawing(generator: str, sets_seed: bool, original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not seeding.now and not tensors.is_our_work():
            drawn = args[0] if result is None and args else result  # A seed, or a shuffle in place.
            hooks.publish(NumberDrawn(generator, drawn, sets_seed))
        return result

    def follow(module: ModuleType, generator: str) -> None:
        for name in module.__all__:
            function = getattr(module, name)
            if callable(function) and not isinstance(function, type) and name not in _NOT_DRAWS:
                hooks.wrap(module, name)(functools.partial(drawing, generator, name == "seed"))

    def seeded(seed: Any) -> None:
        if isinstance(seed, numbers.Number) and not tensors.is_our_work():
            hooks.publish(NumberDrawn("this NumPy generator", seed, sets_seed=True))

    def follow_numpy(module: ModuleType) -> None:
        follow(module, "NumPy's global generator")
        hooks.replace(module, "RandomState", _without_unused_entropy(module.RandomState, seeding, seeded))

        @hooks.wrap(module, "default_rng", required=False)
        def _(original: Wrapper, seed: Any = None) -> Any:
            seeded(seed)
            return original(seed)

        hooks.wrap(module.bit_generator, "randbits", required=False)(
            functools.partial(drawing, "a NumPy generator that was made without a seed", False)
        )

    follow(random, "Python's `random`")
    hooks.when_imported("numpy.random", follow_numpy)


def _without_unused_entropy(random_state: Any, seeding: _Seeding, seeded: Callable[[Any], None]) -> Any:
    """`RandomState(seed)` takes entropy before it applies the seed, and that must not pass for a draw."""

    class StandsIn(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, random_state)

    def initialise(self: Any, seed: Any = None) -> None:
        seeded(seed)
        seeding.now = seed is not None
        try:
            random_state.__init__(self, seed)
        finally:
            seeding.now = False

    return StandsIn("RandomState", (random_state,), {"__init__": initialise})
