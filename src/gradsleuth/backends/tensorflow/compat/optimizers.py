"""Reads an optimizer's rate, step count and state, alike in TensorFlow's own and in every Keras."""

from __future__ import annotations

import numbers
import re
from typing import Any, Iterator

import tensorflow as tf

from . import tensors

_COUNTERS = re.compile(r"(^|/)(iter|iterations?|learning_rate|current_learning_rate|lr)(_\d+)?(:0)?$")
RATE_NAMES = ("_learning_rate", "learning_rate", "_lr", "lr")


def with_wrapped(optimizer: Any) -> Iterator[Any]:
    """The optimizer, and those that it wraps."""
    while optimizer is not None and not isinstance(optimizer, str):
        yield optimizer
        own = vars(optimizer)
        optimizer = next((own[n] for n in ("inner_optimizer", "_optimizer", "optimizer", "_opt") if n in own), None)


def settings(optimizer: Any) -> Any:
    """The mapping that holds its rate."""
    own = vars(list(with_wrapped(optimizer))[-1])
    return own.get("_hyper") or own


def _rate_setting(optimizer: Any) -> Any:
    own = settings(optimizer)
    return next((own[name] for name in RATE_NAMES if name in own), None)


def schedule(optimizer: Any) -> Any:
    """None unless the rate is a function of the step count."""
    rate = _rate_setting(optimizer)
    return rate if callable(rate) and hasattr(rate, "get_config") and tensors.tf_variable(rate) is None else None


def counter(optimizer: Any) -> Any:
    """The variable that counts its steps. None for a v1 optimizer."""
    own = vars(list(with_wrapped(optimizer))[-1])
    return tensors.tf_variable(own.get("_iterations", own.get("iterations")))


def rate(optimizer: Any) -> Any:
    """A number, tensor or variable. None for a schedule, or for a function of the user's, which we must not call."""
    setting = _rate_setting(optimizer)
    variable = tensors.tf_variable(setting)
    if variable is not None:
        return variable
    return setting if isinstance(setting, (numbers.Real, tf.Tensor)) else None


def state(optimizer: Any) -> list[Any]:
    """Its variables, apart from the rate and the step count."""
    optimizer = list(with_wrapped(optimizer))[-1]
    held = getattr(optimizer, "variables", None) or getattr(optimizer, "weights", ())
    return [variable for variable in (held() if callable(held) else held) if not _COUNTERS.search(variable.name)]


def remembers(optimizer: Any) -> bool:
    """Whether earlier steps have an effect on later ones."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if schedule(optimizer) is not None:
        return True
    if type(optimizer).__name__ == "SGD":  # The first Keras gives it moments, even with a momentum of zero.
        momentum = vars(optimizer).get("_momentum", vars(optimizer).get("momentum"))
        return bool(optimizer.get_config()["momentum"] if isinstance(momentum, tf.Variable) else momentum)
    return bool(state(optimizer))
