"""Lets a forked run behave as if its own `import tensorflow` had done the importing."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import os
import random
import sys
from dataclasses import dataclass
from typing import Any, Callable

from . import keras_backend

# Libraries that read variables when they load.
PREFIXES = (
    "TF_",
    "TF2_",
    "KERAS_",
    "XLA_",
    "ONEDNN_",
    "DNNL_",
    "OMP_",
    "KMP_",
    "MKL_",
    "OPENBLAS_",
    "CUDA_",
    "NVIDIA_",
)
# These are read later than the import, are ours to decide, or change no result.
_READ_LATER = (
    "TF_NUM_INTRAOP_THREADS",
    "TF_CUDNN_DETERMINISTIC",
    "TF_DETERMINISTIC_OPS",
    "CUDA_VISIBLE_DEVICES",
    "TF_CPP_MIN_LOG_LEVEL",
    keras_backend.VARIABLE,
)
_BRING_TENSORFLOW = ("tensorflow", "keras", "tf_keras", "tensorflow_probability")
# Safe to load before a fork: they start no thread and keep no random state.
_PRELOADED = ("keras", "tf_keras", "tensorflow_probability", "pandas", "scipy", "sklearn")
# These are not safe themselves: the first writes to the home folder, and the second runs an op.
_IMPORTED_BY = {"deepxde": ("tensorflow_probability", "sklearn"), "gpflow": ("tensorflow_probability", "tf_keras")}
_draw_bits = random.getrandbits  # Bound now, before a traced run logs the calls of that name.


def import_time_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(PREFIXES) and name not in _READ_LATER}


def before_tensorflow(callback: Callable[[], None]) -> None:
    """Call back once, at the script's first import of TensorFlow or of a library built on it."""
    plain_import = builtins.__import__

    def watching(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level == 0 and name.partition(".")[0] in _BRING_TENSORFLOW and builtins.__import__ is watching:
            builtins.__import__ = plain_import
            callback()
        return plain_import(name, globals, locals, fromlist, level)

    builtins.__import__ = watching


@dataclass
class Preloaded:
    """The state in which the worker imported TensorFlow."""

    variables: dict[str, str]
    random_words: int  # The import draws from Python's `random`, which a script may have seeded by then.
    forkable: bool
    is_plain: bool = False  # No script's own variables were set for the import.

    def matches_now(self) -> bool:
        return all(self.variables.get(name) == value for name, value in import_time_variables().items())

    def repeat_draws(self) -> None:
        for _ in range(self.random_words):
            _draw_bits(32)


def preload(libraries: set[str]) -> Preloaded:
    twin = random.Random()
    twin.setstate(random.getstate())
    variables = import_time_variables()
    try:
        importlib.import_module("tensorflow")
    except Exception:
        return Preloaded(variables, 0, forkable=False)  # Cold runs then report it as the script would.
    words = 0
    while twin.getstate() != random.getstate() and words < 1000:
        twin.getrandbits(32)
        words += 1
    libraries = libraries.union(*(_IMPORTED_BY.get(name, ()) for name in libraries))
    for name in _PRELOADED:
        if name in libraries:
            with contextlib.suppress(Exception):
                module = importlib.import_module(name)
                getattr(module, "distributions", None)  # Probability loads its parts on first use.
    from ..backends.tensorflow.compat import switches, warm_up

    warm_up.warm_up()
    importlib.import_module("numpy.random")
    # macOS's system libraries do not survive a fork.
    forkable = sys.platform == "linux" and not switches.context_exists() and not warm_up.forks_would_share_seeds()
    return Preloaded({**import_time_variables(), **variables}, words, forkable)
