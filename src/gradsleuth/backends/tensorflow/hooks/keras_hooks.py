"""Hooks on Keras 3, tf-keras and the Keras inside older TensorFlow. Imports none of them."""

from __future__ import annotations

import inspect
import sys
from types import ModuleType
from typing import Any, Callable

from .events import HookMissing, LayerMade, LossScaled, ModelCompiled, RunEnding, TapeOpened
from .patching import Hooks, Wrapper, definer

ROOTS = ("tf_keras.src", "keras.src", "keras", "tensorflow.python.keras")


def _on_class(hooks: Hooks, keras_3: str, keras_2: str, name: str, patch: Callable[[Any], object]) -> None:
    """These hooks are optional: the gradients of Keras pass TensorFlow's hooks, and each mode is measured."""
    patched = []

    def found(module: ModuleType) -> None:
        if hasattr(module, name):
            patched.append(module)
            patch(getattr(module, name))

    def confirm(_: RunEnding) -> None:
        if not patched and ("keras" in sys.modules or "tf_keras" in sys.modules):
            hooks.publish(HookMissing(f"keras.{name}", required=False))

    for module in {f"keras.src.{keras_3}", *(f"{root}.{keras_2}" for root in ROOTS)}:
        hooks.when_imported(module, found)
    hooks.listen(RunEnding, confirm)


def on_layers(hooks: Hooks, patch: Callable[[Any], object]) -> None:
    _on_class(hooks, "layers.layer", "engine.base_layer", "Layer", patch)


def on_models(hooks: Hooks, patch: Callable[[Any], object]) -> None:
    _on_class(hooks, "models.model", "engine.training", "Model", patch)


def on_callback_lists(hooks: Hooks, patch: Callable[[Any], object]) -> None:
    _on_class(hooks, "callbacks.callback_list", "callbacks", "CallbackList", patch)


def wrap_compile(hooks: Hooks, model_class: Any) -> Callable[[Wrapper], Wrapper]:
    """Where it is defined: Keras 3 does not compile a loaded model whose class seems to have a `compile` of its own."""
    return hooks.wrap(definer(model_class, "compile"), "compile", required=False)


def force_jit(hooks: Hooks, xla: bool) -> None:
    def patch(model_class: Any) -> None:
        @wrap_compile(hooks, model_class)
        def _(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
            if "jit_compile" in inspect.signature(original).parameters and not kwargs.get("run_eagerly"):
                kwargs["jit_compile"] = xla
            return original(*args, **kwargs)

    on_models(hooks, patch)


def on_automatic_xla(hooks: Hooks, callback: Callable[[], None]) -> None:
    """Calls back when Keras 3 is left to choose the compiler, and would choose XLA if it saw a GPU."""

    def patch(module: ModuleType) -> None:
        def resolving(original: Wrapper, self: Any) -> Any:
            if module.model_supports_jit(self) and not getattr(self, "_distribute_strategy", None):
                callback()
            return original(self)

        if hasattr(module, "model_supports_jit"):
            for name in ("BaseTrainer", "Trainer"):
                if hasattr(module, name):
                    hooks.wrap(getattr(module, name), "_resolve_auto_jit_compile", required=False)(resolving)

    hooks.when_imported("keras.src.trainers.trainer", patch)


def publish_loss_scaling(hooks: Hooks) -> None:
    def patch(optimizer_class: Any) -> None:
        # Keras 2 has a second class for its newer optimizers.
        newer = getattr(sys.modules[optimizer_class.__module__], "LossScaleOptimizerV3", None)
        for owner in filter(None, (optimizer_class, newer)):
            hooks.wrap(owner, "scale_loss", "get_scaled_loss", required=False)(scaling)

    def scaling(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        hooks.publish(LossScaled())
        return original(*args, **kwargs)

    modules = "optimizers.loss_scale_optimizer", "mixed_precision.loss_scale_optimizer"
    _on_class(hooks, *modules, "LossScaleOptimizer", patch)


def differentiate_idle_steps(hooks: Hooks) -> None:
    """Keras 3 takes no gradient for a model that lists no trainable weight. Take an empty one, to see the step."""
    tapes: list[Any] = []
    idle = False

    def opened(event: TapeOpened) -> None:
        if idle:
            tapes.append(event.tape)

    def patch(module: ModuleType) -> None:
        losses: list[Any] = []

        @hooks.wrap(module.Model, "compute_loss", "_compute_loss", required=False)
        def _(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
            loss = original(*args, **kwargs)
            if idle:
                losses.append(loss)
            return loss

        @hooks.wrap(module.Model, "train_step", required=False)
        def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal idle
            idle = not self.trainable_weights
            try:
                logs = original(self, *args, **kwargs)
                if tapes and losses and not self.trainable_weights:  # The step itself may have built the model.
                    tapes[0].gradient(losses[-1], [])
                return logs
            finally:
                idle = False
                del tapes[:], losses[:]

    hooks.listen(TapeOpened, opened)
    hooks.when_imported("keras.src.models.model", patch)


def publish_creation(hooks: Hooks) -> None:
    def patch_layer(layer_class: Any) -> None:
        @hooks.wrap(layer_class, "__init__")
        def _(original: Wrapper, self: Any, *args: Any, **kwargs: Any) -> None:
            hooks.publish(LayerMade(self))
            original(self, *args, **kwargs)

    def patch_model(model_class: Any) -> None:
        @wrap_compile(hooks, model_class)
        def _(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
            hooks.publish(ModelCompiled())
            return original(*args, **kwargs)

    on_layers(hooks, patch_layer)
    on_models(hooks, patch_model)


def mix_into_own_generator(hooks: Hooks, mix: Callable[[int], int]) -> None:
    """`set_random_seed` also keeps the seed for Keras itself, which the other hooks do not see."""

    def patch_state(module: ModuleType) -> None:
        @hooks.wrap(module, "set_global_attribute", required=False)
        def _(original: Wrapper, name: str, value: Any) -> Any:
            return original(name, mix(value) if name == "global_random_seed" and isinstance(value, int) else value)

    def patch_backend(module: ModuleType) -> None:
        if hasattr(module, "_SEED_GENERATOR"):
            hooks.replace(module, "_SEED_GENERATOR", _MixingHolder(mix))

    hooks.when_imported("keras.src.backend.common.global_state", patch_state)
    for root in ROOTS:
        hooks.when_imported(f"{root}.backend", patch_backend)


class _MixingHolder:
    """Stands in for the object on which Keras 2 keeps its `random.Random`."""

    def __init__(self, mix: Callable[[int], int]) -> None:
        vars(self)["_mix"] = mix

    def __setattr__(self, name: str, generator: Any) -> None:
        vars(self)[name] = generator and type(generator)(self._mix(generator.getrandbits(32)))  # type: ignore[attr-defined]


def is_loss_code(filename: str) -> bool:
    return "keras" in filename and filename.endswith(("compile_utils.py", "losses.py", "loss.py"))
