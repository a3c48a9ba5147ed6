"""Hooks on what models list, freeze, penalise and fit."""

from __future__ import annotations

import inspect
import sys
import threading
from types import FrameType
from typing import Any

import tensorflow as tf

from ..compat import tensors
from . import keras_hooks
from .events import LayerMade
from .patching import Hooks, Wrapper
from .training_events import (
    Fitting,
    ModalLayerRan,
    ModelCalled,
    OptimizerCompiled,
    PenaltiesRead,
    PenaltyComputed,
    PenaltyDeclared,
    TrainableSet,
    WeightAdded,
    WeightsListed,
)

_MODAL = ("Dropout", "BatchNormalization")


class _Busy(threading.local):
    """Models pass these requests on to their layers. Only the outermost counts."""

    listing = False
    freezing = False


def install(hooks: Hooks) -> None:
    busy = _Busy()

    def patch_layer(layer_class: Any) -> None:
        _publish_listing(hooks, layer_class, busy)
        _publish_freezing(hooks, layer_class, busy)
        _publish_penalties(hooks, layer_class)

    def called(original: Wrapper, model: Any, *args: Any, **kwargs: Any) -> Any:
        hooks.publish(ModelCalled(model, next(iter(args), None), kwargs.get("training")))
        return original(model, *args, **kwargs)

    def patch_model(model_class: Any) -> None:
        for owner in model_class.__mro__[: [base.__name__ for base in model_class.__mro__].index("Layer")]:
            _publish_listing(hooks, owner, busy)
        _publish_fitting(hooks, model_class)
        hooks.wrap(model_class, "__call__")(called)

    _publish_listing(hooks, tf.Module, busy)
    keras_hooks.on_layers(hooks, patch_layer)
    keras_hooks.on_models(hooks, patch_model)
    _publish_modal_layers(hooks)


def _wrap_getter(hooks: Hooks, owner: Any, name: str, wrapper: Wrapper) -> None:
    found = vars(owner).get(name)
    if isinstance(found, property):
        getter = found.fget
        hooks.replace(owner, name, found.getter(lambda self: wrapper(getter, self)))


def _publish_listing(hooks: Hooks, owner: Any, busy: _Busy) -> None:
    def listed(original: Wrapper, self: Any) -> Any:
        if busy.listing or tensors.is_our_work():
            return original(self)
        busy.listing = True
        try:
            weights = original(self)
        finally:
            busy.listing = False
        hooks.publish(WeightsListed(self, list(weights)))
        return weights

    for name in ("trainable_variables", "trainable_weights"):
        _wrap_getter(hooks, owner, name, listed)


def _publish_freezing(hooks: Hooks, layer_class: Any, busy: _Busy) -> None:
    @hooks.wrap(layer_class, "__setattr__")
    def _(original: Wrapper, self: Any, name: str, value: Any) -> Any:
        ours = name != "trainable" or busy.freezing or tensors.is_our_work()
        if ours or not getattr(self, "built", False) or _restores_compiled_state():
            return original(self, name, value)
        busy.freezing = True
        try:
            return hooks.during(TrainableSet(self), lambda: original(self, name, value))
        finally:
            busy.freezing = False


def _restores_compiled_state() -> bool:
    """For the length of a `fit`, Keras 2 puts back the flags that it saw in `compile`."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_set_trainable_state":
        frame = frame.f_back
    return frame is not None


def _publish_fitting(hooks: Hooks, model_class: Any) -> None:
    @hooks.wrap(model_class, "fit", "fit_generator", "train_on_batch")
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        return hooks.during(Fitting(self), lambda: original(self, *args, **kwargs))

    @keras_hooks.wrap_compile(hooks, model_class)
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        hooks.publish(OptimizerCompiled(getattr(self, "optimizer", None)))
        return result


def _publish_penalties(hooks: Hooks, layer_class: Any) -> None:
    patched: set[type] = set()

    def computed(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        value = original(self, *args, **kwargs)
        return value if tensors.is_our_work() else hooks.publish(PenaltyComputed(self, value)).value

    @hooks.wrap(layer_class, "add_weight")
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        variable, regularizer = original(self, *args, **kwargs), kwargs.get("regularizer")
        hooks.publish(WeightAdded(variable))
        kind = type(regularizer)
        if "keras" in kind.__module__ and callable(regularizer):
            if kind not in patched:
                patched.add(kind)
                hooks.wrap(kind, "__call__")(computed)
            hooks.publish(PenaltyDeclared(self, regularizer, variable))
        return variable

    @hooks.wrap(layer_class, "add_loss")
    def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        hooks.publish(PenaltyComputed(self, next(iter(args), None), added=True))
        return original(self, *args, **kwargs)

    def read(original: Wrapper, self: Any) -> Any:
        hooks.publish(PenaltiesRead())
        return original(self)

    _wrap_getter(hooks, layer_class, "losses", read)


def _publish_modal_layers(hooks: Hooks) -> None:
    patched: set[type] = set()

    def ran(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        hooks.publish(ModalLayerRan(self, kwargs.get("training", args[1] if len(args) > 1 else None)))
        return original(self, *args, **kwargs)

    def made(event: LayerMade) -> None:
        kind = next(base for base in type(event.layer).__mro__ if "call" in vars(base))
        modal = "keras" in kind.__module__ and any(word in kind.__name__ for word in _MODAL)
        if modal and kind not in patched and "training" in inspect.signature(vars(kind)["call"]).parameters:
            patched.add(kind)
            hooks.wrap(kind, "call")(ran)

    hooks.listen(LayerMade, made)
