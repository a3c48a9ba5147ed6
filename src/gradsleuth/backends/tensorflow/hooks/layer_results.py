"""Hooks on what Keras layers give back. Only a traced run has them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from . import keras_hooks
from .events import Lasting
from .patching import Hooks, Wrapper


@dataclass
class LayerCall(Lasting):
    """At its end, the tensors of the result have their masks."""

    layer: Any


@dataclass
class PenaltiesListed:
    penalties: list[Any]


def install(hooks: Hooks) -> None:
    def patch(layer_class: Any) -> None:
        @hooks.wrap(layer_class, "__call__")
        def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
            return hooks.during(LayerCall(self), lambda: original(self, *args, **kwargs))

        losses = layer_class.losses
        listed = losses.getter(lambda self: hooks.publish(PenaltiesListed(losses.fget(self))).penalties)
        hooks.replace(layer_class, "losses", listed)

    keras_hooks.on_layers(hooks, patch)
