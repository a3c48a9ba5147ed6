"""Hooks on input pipelines: the stages of `tf.data`, what their functions draw, and what shuffles."""

from __future__ import annotations

import inspect
import random
import sys
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
from tensorflow.python.autograph.impl import conversion
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.ops import script_ops

from ..compat import tensors
from . import keras_hooks
from .events import Lasting
from .patching import Hooks, Wrapper

_SEEDING = ("seed", "RandomState", "default_rng", "Random")


@dataclass
class DatasetMade:
    dataset: Any
    inputs: list[Any]


@dataclass
class PythonCalled(Lasting):
    """TensorFlow calls a generator or a Python function, mostly in a thread of its own."""


class DrawnWhileTracing:
    """A function of `Dataset.map` draws from NumPy or Python. That happens once, and the result is a constant."""


@dataclass
class Shuffling:
    """By `fit` or `Dataset.shuffle`. A listener may turn it off."""

    is_on: bool = True


class _Mapping(threading.local):
    is_tracing = False
    has_seeded = False  # A function that seeds its own generator means its draw to be fixed.


def publish_stages(hooks: Hooks) -> None:
    @hooks.wrap(dataset_ops.DatasetV2, "__init__")
    def _(original: Wrapper, dataset: Any, *args: Any, **kwargs: Any) -> None:
        original(dataset, *args, **kwargs)
        if not tensors.is_our_work() and not _is_made_by_fit():
            inputs = getattr(dataset, "_input_dataset", None), *_flatten(getattr(dataset, "_datasets", ()))
            hooks.publish(DatasetMade(dataset, [stage for stage in inputs if stage is not None]))

    @hooks.wrap(script_ops.FuncRegistry, "__call__")
    def _(original: Wrapper, *args: Any) -> Any:
        return hooks.during(PythonCalled(), lambda: original(*args))


def _flatten(datasets: Any) -> list[Any]:
    return list(dataset_ops.nest.flatten(datasets))


def _is_made_by_fit() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and "data_adapter" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def publish_frozen_draws(hooks: Hooks) -> None:
    """AutoGraph looks up each function that converted code calls, so it shows the methods of any generator."""
    mapping = _Mapping()

    @hooks.wrap(dataset_ops.DatasetV2, "map")
    def _(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        outer, mapping.is_tracing, mapping.has_seeded = mapping.is_tracing, True, False
        try:
            return original(*args, **kwargs)
        finally:
            mapping.is_tracing = outer

    @hooks.wrap(conversion, "is_in_allowlist_cache", "is_in_whitelist_cache", required=False)
    def _(original: Wrapper, function: Any, *args: Any, **kwargs: Any) -> Any:
        if mapping.is_tracing:
            name = getattr(function, "__name__", "")
            mapping.has_seeded |= name in _SEEDING
            if not mapping.has_seeded and _draws(function):
                hooks.publish(DrawnWhileTracing())
        return original(function, *args, **kwargs)


def _draws(function: Any) -> bool:
    owner = getattr(inspect.unwrap(function), "__self__", None)
    return isinstance(owner, (random.Random, np.random.RandomState, getattr(np.random, "Generator", random.Random)))


def publish_shuffling(hooks: Hooks) -> None:
    @hooks.wrap(dataset_ops.DatasetV2, "shuffle")
    def _(original: Wrapper, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = _is_made_by_fit() or hooks.publish(Shuffling()).is_on
        return original(dataset, *args, **kwargs) if is_on else dataset

    def fit(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        inputs = kwargs.get("x", args[1] if len(args) > 1 else None)
        # `fit` leaves the order of a dataset or a generator as it is.
        keeps_order = isinstance(inputs, dataset_ops.DatasetV2) or inspect.isgenerator(inputs)
        if kwargs.get("shuffle", True) and not keeps_order and not hooks.publish(Shuffling()).is_on:
            kwargs["shuffle"] = False
        return original(*args, **kwargs)

    keras_hooks.on_models(hooks, lambda model_class: hooks.wrap(model_class, "fit")(fit))
