"""Keras 3 may be set to JAX or PyTorch, whose gradients we cannot observe. A run gets TensorFlow in their place."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any, Iterator

from ..backends.tensorflow.hooks.patching import Hooks
from ..records import ON_ANOTHER_BACKEND, Ending, Gap, Script
from ..records.journal import Journal

VARIABLE = "KERAS_BACKEND"
_OURS = "tensorflow"
_NAMES = {"jax": "JAX", "torch": "PyTorch"}


@contextlib.contextmanager
def on_tensorflow() -> Iterator[None]:
    """For the worker's import. Its forks still see the user's choice."""
    chosen = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = _OURS
    try:
        yield
    finally:
        del os.environ[VARIABLE]
        os.environ.update({} if chosen is None else {VARIABLE: chosen})


def _chosen() -> str:
    """As Keras decides it."""
    stored = _OURS
    with contextlib.suppress(OSError, ValueError, AttributeError):
        file = Path(os.path.expanduser(os.environ.get("KERAS_HOME", "~/.keras")), "keras.json")
        stored = str(json.loads(file.read_bytes()).get("backend", _OURS))
    return os.environ.get(VARIABLE) or stored


def _is_keras_3(keras: Any) -> bool:
    return hasattr(keras, "ops")


class KerasBackend:
    def __init__(self, hooks: Hooks, journal: Journal, script: Script) -> None:
        self._hooks, self._journal, self._script = hooks, journal, script
        self._replaced = ""
        hooks.when_imported("keras", self._keep_the_backend)

    def replace(self) -> None:
        """Call it just before the script imports Keras or TensorFlow."""
        chosen = _chosen()
        if chosen != _OURS:
            os.environ[VARIABLE] = _OURS
            self._hooks.when_imported("keras", lambda keras: self._note(chosen) if _is_keras_3(keras) else None)

    def _keep_the_backend(self, keras: Any) -> None:
        if hasattr(getattr(keras, "config", None), "set_backend"):
            self._hooks.replace(keras.config, "set_backend", lambda backend: self._note(backend))

    def _note(self, chosen: str) -> None:
        if chosen != _OURS and any(name.startswith("keras") for name in self._script.imports):
            self._replaced = _NAMES.get(chosen, chosen)
            self._journal.notice(ON_ANOTHER_BACKEND)
            reason = f"Keras's {self._replaced} back end is not supported, so the script ran on its TensorFlow back end"
            self._journal.add(Gap(f"{reason}, and faults of {self._replaced} alone were not looked for"))

    def explain(self, ending: Ending, has_gradients: bool) -> None:
        """A script that needs another framework has neither failed nor left out its gradients."""
        imported = [shown for name, shown in _NAMES.items() if name in self._script.imports and name in sys.modules]
        if self._replaced and ending.outcome == "error":
            ending.reason = f"it fails on Keras's TensorFlow back end ({ending.reason.rstrip('.')})"
            if not has_gradients:
                ending.outcome = "skipped"
                ending.reason = f"Keras's {self._replaced} back end is not supported, and {ending.reason}"
        elif imported and ending.outcome == "ok" and not has_gradients:
            ending.outcome = "skipped"
            ending.reason = f"{imported[0]} is not supported, and the script took no gradient with TensorFlow"
