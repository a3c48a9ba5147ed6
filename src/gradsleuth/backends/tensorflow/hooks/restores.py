"""Hooks on what brings variables into a run from outside: checkpoints, saved models and traced functions."""

from __future__ import annotations

import sys
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import resource_variable_ops

from ..compat import tensors
from . import keras_hooks
from .patching import Hooks, Wrapper
from .training_events import Restoring, VariableMade


def install(hooks: Hooks) -> None:
    def restoring(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        hooks.publish(Restoring())
        return original(*args, **kwargs)

    def follow(owner: Any, *names: str) -> None:
        for name in (name for name in names if hasattr(owner, name)):
            hooks.wrap(owner, name)(restoring)

    def follow_loading(_: Any) -> None:
        for module in ("keras.models", "keras.saving", "tf_keras.models", "tensorflow.keras.models"):
            follow(sys.modules.get(module), "load_model")

    follow(tf.train.Checkpoint, "restore", "read")
    follow(tf.compat.v1.train.Saver, "restore")
    follow(tf.saved_model, "load")
    keras_hooks.on_models(hooks, lambda model: follow(model, "load_weights"))
    for library in ("keras", "tf_keras"):
        hooks.when_imported(library, follow_loading)

    @hooks.wrap(resource_variable_ops.UninitializedVariable, "__init__")
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not tensors.is_our_work():
            hooks.publish(VariableMade(self))
