"""TensorFlow's global switches: setting them, and measuring what is really in effect."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context

VERSION = tuple(int(part) for part in re.findall(r"\d+", tf.__version__)[:2])
_AMPERE = (8, 0)  # The first cards with TF32.


class Gpu(NamedTuple):
    model: str
    capability: tuple[int, ...]


def _flag(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "true")


def enable_determinism() -> bool:
    if hasattr(tf.config.experimental, "enable_op_determinism"):
        tf.config.experimental.enable_op_determinism()
    elif VERSION >= (2, 1):
        os.environ["TF_DETERMINISTIC_OPS"] = "1"
    return VERSION >= (2, 1)


def determinism() -> str:
    config = importlib.import_module("tensorflow.python.framework.config")
    if hasattr(config, "is_op_determinism_enabled"):
        enabled = config.is_op_determinism_enabled()
    else:
        enabled = VERSION >= (2, 1) and _flag("TF_DETERMINISTIC_OPS")
    return "on" if enabled else "cudnn" if _flag("TF_CUDNN_DETERMINISTIC") else "off"


def onednn() -> str:
    try:
        port = importlib.import_module("tensorflow.python.util._pywrap_util_port")
    except ImportError:
        return "off"
    return "on" if port.IsMklEnabled() else "off"


def set_tf32(enabled: bool) -> bool:
    """Tells whether it could be done. Older versions have none to turn off."""
    if VERSION >= (2, 4):
        tf.config.experimental.enable_tensor_float_32_execution(enabled)
    return VERSION >= (2, 4) or not enabled


def tf32(gpu: Gpu) -> str:
    enabled = VERSION >= (2, 4) and tf.config.experimental.tensor_float_32_execution_enabled()
    return "on" if enabled and gpu.capability >= _AMPERE and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" else "off"


def threads(cores: int) -> str:
    """The size of the intra-op pool: counted where Linux names its threads, else as configured."""
    names = []
    for task in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(task.read_text())
    counted = sum(name.startswith(("tf_numa_-1_Eige", "tf_Eigen")) for name in names)
    configured = tf.config.threading.get_intra_op_parallelism_threads() or os.environ.get("TF_NUM_INTRAOP_THREADS")
    return str(counted or configured or cores)


def gpus(hidden_too: bool = False) -> list[Gpu]:
    """Those that TensorFlow can use. This starts CUDA, after which the script can no longer hide them."""
    config = tf.config.experimental
    details: Any = getattr(config, "get_device_details", lambda device: {})
    found = map(details, (config.list_physical_devices if hidden_too else config.get_visible_devices)("GPU"))
    return [Gpu(one.get("device_name", ""), tuple(one.get("compute_capability", ()))) for one in found]


def built_with_cuda() -> bool:
    return bool(tf.test.is_built_with_cuda())


def versions() -> dict[str, str]:
    found = {"tensorflow": tf.__version__}
    for name in ("numpy", "keras", "tf_keras"):
        found[name] = str(getattr(sys.modules.get(name), "__version__", ""))
    if VERSION < (2, 6):
        found["keras"] = getattr(tf.keras, "__version__", "")
    return found


def context_exists() -> bool:
    return bool(getattr(context.context_safe(), "_initialized", False))
