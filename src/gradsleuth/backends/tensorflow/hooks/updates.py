"""Hooks on variables, and on the optimizers of TensorFlow and of every Keras."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from types import ModuleType
from typing import Any, Callable

from tensorflow.python.ops import resource_variable_ops, variables

from ..compat import tensors
from . import keras_hooks
from .events import LossScaled
from .patching import Hooks, Wrapper, definer
from .training_events import Applying, OptimizerMade, VariableMade, VariableRead, VariableWritten

_IN_KERAS = (
    "optimizers",
    "optimizers.base_optimizer",
    "optimizers.loss_scale_optimizer",
    "optimizers.optimizer",
    "optimizers.optimizer_experimental.optimizer",
    "optimizers.legacy.optimizer_v2",
    "optimizers.optimizer_v2.optimizer_v2",
    "optimizer_v2.optimizer_v2",
    "mixed_precision.loss_scale_optimizer",
    "mixed_precision.experimental.loss_scale_optimizer",
)
_MODULES = (
    "tensorflow.python.training.optimizer",
    *(f"{root}.{module}" for root in keras_hooks.ROOTS for module in _IN_KERAS),
)


class _Inside(threading.local):
    update = False


_inside = _Inside()
_installed: weakref.WeakSet[Hooks] = weakref.WeakSet()


def on_optimizers(hooks: Hooks, patch: Callable[[Any], None]) -> None:
    """Patches the libraries' own classes. AutoGraph would try to convert a patch on one of the user's."""
    patched: set[type] = set()

    def found(module: ModuleType) -> None:
        for member in list(vars(module).values()):
            own = (
                isinstance(member, type) and member.__module__.rpartition(".")[2] == module.__name__.rpartition(".")[2]
            )
            if own and member not in patched and any(hasattr(member, n) for n in ("apply_gradients", "get_updates")):
                patched.add(member)
                patch(member)

    for module in _MODULES:
        hooks.when_imported(module, found)


def install(hooks: Hooks) -> None:
    if hooks in _installed:
        return
    _installed.add(hooks)
    _publish_variables(hooks)
    on_optimizers(hooks, functools.partial(_publish_updates, hooks))


def _publish_variables(hooks: Hooks) -> None:
    def made(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not tensors.is_our_work():
            hooks.publish(VariableMade(self))

    def used(
        event: type[VariableRead | VariableWritten], original: Wrapper, self: Any, *args: Any, **kwargs: Any
    ) -> Any:
        is_the_scripts = not (_inside.update or tensors.is_our_work())
        if is_the_scripts and getattr(hooks.publish(event(self)), "is_skipped", False):
            return self
        return original(self, *args, **kwargs)

    base = resource_variable_ops.BaseResourceVariable
    hooks.wrap(resource_variable_ops.ResourceVariable, "__init__")(made)
    for name in ("assign", "assign_add", "assign_sub"):  # Newer versions give the subclass its own.
        hooks.wrap(definer(resource_variable_ops.ResourceVariable, name), name)(
            functools.partial(used, VariableWritten)
        )
    hooks.wrap(base, "_read_variable_op")(functools.partial(used, VariableRead))
    moved = sys.modules.get("tensorflow.python.ops.ref_variable", variables)
    hooks.wrap(moved.RefVariable, "__init__")(made)


def _publish_updates(hooks: Hooks, owner: Any) -> None:
    def published(event: Applying, work: Callable[[Any], Any]) -> Any:
        def inside() -> Any:
            _inside.update = True
            try:
                return work(event.optimizer)
            finally:
                _inside.update = False

        event.loss_scale, event.unscales = _loss_scale(event.optimizer), hasattr(event.optimizer, "scale_loss")
        return hooks.during(event, inside)

    def apply(original: Wrapper, self: Any, grads: Any, trainable_variables: Any = None) -> Any:
        grads = list(grads)
        given = None if trainable_variables is None else list(trainable_variables)
        event = Applying(self, grads, given or list(getattr(self, "_trainable_variables", ())))
        return published(event, lambda optimizer: original(optimizer, grads, given))

    def apply_gradients(original: Wrapper, self: Any, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = list(grads_and_vars)
        event = Applying(self, [gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        event.global_step = tensors.tf_variable(kwargs.get("global_step", next(iter(args), None)))
        return published(event, lambda optimizer: original(optimizer, pairs, *args, **kwargs))

    def get_updates(original: Wrapper, self: Any, loss: Any, params: Any) -> Any:
        event = Applying(self, [None] * len(params), list(params))
        return published(event, lambda optimizer: original(optimizer, loss, event.variables))

    def outermost(wrapper: Wrapper, original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        nested = _inside.update or tensors.is_our_work()
        return original(*args, **kwargs) if nested else wrapper(original, *args, **kwargs)

    def made(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if not tensors.is_our_work():
            hooks.publish(OptimizerMade(self))

    def scale_loss(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(self, "loss_scale_factor", None):
            hooks.publish(LossScaled())
        return original(self, *args, **kwargs)

    if "scale_loss" in vars(owner):
        hooks.wrap(owner, "scale_loss")(scale_loss)
    wrappers: tuple[Wrapper, ...] = (apply, apply_gradients, get_updates)
    entry = next(wrapper for wrapper in wrappers if hasattr(owner, wrapper.__name__))
    if entry.__name__ in vars(owner):
        hooks.wrap(owner, entry.__name__)(functools.partial(outermost, entry))
    if "__init__" in vars(owner):
        hooks.wrap(owner, "__init__")(made)


def _loss_scale(optimizer: Any) -> Any:
    if not hasattr(optimizer, "inner_optimizer"):
        return getattr(optimizer, "loss_scale_factor", None)
    with tensors.our_work():
        for name in ("dynamic_scale", "loss_scale", "initial_scale"):
            if getattr(optimizer, name, None) is not None:
                return getattr(optimizer, name)
    return None
