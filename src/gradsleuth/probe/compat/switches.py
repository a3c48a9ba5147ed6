"""TensorFlow's global switches: setting them, and measuring what is really in effect."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from .. import machine

VERSION = tuple(int(part) for part in re.findall(r"\d+", tf.__version__)[:2])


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
    if VERSION >= (2, 4):
        tf.config.experimental.enable_tensor_float_32_execution(enabled)
    return VERSION >= (2, 4)


def tf32() -> str:
    enabled = VERSION >= (2, 4) and tf.config.experimental.tensor_float_32_execution_enabled()
    return "on" if enabled and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" else "off"


def threads() -> str:
    """The size of the intra-op pool: counted where Linux names its threads, else as configured."""
    names = []
    for task in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(task.read_text())
    counted = sum(name.startswith(("tf_numa_-1_Eige", "tf_Eigen")) for name in names)
    configured = tf.config.threading.get_intra_op_parallelism_threads() or os.environ.get("TF_NUM_INTRAOP_THREADS")
    return str(counted or configured or machine.usable_cores())


def gpus() -> list[str]:
    """The model of each GPU that TensorFlow can use."""
    details: Any = getattr(tf.config.experimental, "get_device_details", lambda device: {})
    return [details(gpu).get("device_name", "") for gpu in tf.config.experimental.list_physical_devices("GPU")]


def built_with_cuda() -> bool:
    return bool(tf.test.is_built_with_cuda())


def versions(on_gpu: bool) -> dict[str, str]:
    found = {"tensorflow": tf.__version__}
    for name in ("numpy", "keras", "tf_keras"):
        found[name] = str(getattr(sys.modules.get(name), "__version__", ""))
    if VERSION < (2, 6):
        found["keras"] = getattr(tf.keras, "__version__", "")
    if on_gpu and hasattr(tf.sysconfig, "get_build_info"):
        build = tf.sysconfig.get_build_info()
        found.update(cuda=str(build.get("cuda_version", "")), cudnn=str(build.get("cudnn_version", "")))
    return found


def context_exists() -> bool:
    return bool(getattr(context.context_safe(), "_initialized", False))
