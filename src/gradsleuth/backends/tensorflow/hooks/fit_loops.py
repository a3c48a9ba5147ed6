"""Publishes Keras's `fit` as a loop, which is left as a callback would leave it."""

from __future__ import annotations

import threading
from typing import Any, Callable, Iterator

from . import keras_hooks
from .events import Loop, LoopEnded, LoopStarted
from .patching import Hooks, Wrapper


def install(hooks: Hooks, running_lines: Callable[[], Iterator[tuple[str, int]]]) -> None:
    def fit(original: Wrapper, model: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return original(model, *args, **kwargs)
        filename, line = next(running_lines(), ("", 0))
        loop = Loop(filename, line, on_leave=lambda: setattr(model, "stop_training", True))
        hooks.publish(LoopStarted(loop))
        try:
            return original(model, *args, **kwargs)
        finally:
            hooks.publish(LoopEnded(loop))

    def patch(model_class: Any) -> None:
        hooks.wrap(model_class, "fit", "fit_generator", required=False)(fit)

    keras_hooks._on_class(hooks, "models.model", "engine.training", "Model", patch)
