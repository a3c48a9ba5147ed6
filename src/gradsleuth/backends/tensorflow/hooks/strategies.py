"""Hooks on a `MirroredStrategy`: its devices, and what its replicas sum."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf
from tensorflow.python.distribute import mirrored_strategy
from tensorflow.python.eager import context

from ..compat import switches
from .patching import Hooks, Wrapper, definer

_REPLICAS = 2  # For a script that takes whatever GPUs there are.


def _on_creation(hooks: Hooks, change: Callable[[list[Any], Any], tuple[list[Any], Any]]) -> None:
    @hooks.wrap(mirrored_strategy.MirroredExtended, "__init__", required=False)
    def _(original: Wrapper, self: Any, strategy: Any, devices: Any = None, cross_device_ops: Any = None) -> None:
        devices, cross_device_ops = change(list(devices or ()), cross_device_ops)
        original(self, strategy, devices=devices or None, cross_device_ops=cross_device_ops)


def stand_in_for_gpus(hooks: Hooks, announce: Callable[[int], None]) -> None:
    """Where there is no GPU, a strategy that is written for several gets as many logical CPUs."""

    def change(devices: list[Any], cross_device_ops: Any) -> tuple[list[Any], Any]:
        for_gpus = len(devices) != 1 and all("GPU" in _name(device).upper() for device in devices)
        count = len(devices) or _REPLICAS
        if not for_gpus or not tf.executing_eagerly() or switches.gpus() or not _has_cpus(count):
            return devices, cross_device_ops
        announce(count)
        # NCCL needs GPUs, and collective ops do not know of devices that were added late.
        return [f"/device:CPU:{index}" for index in range(count)], tf.distribute.ReductionToOneDevice()

    _on_creation(hooks, change)


def use_one_replica(hooks: Hooks) -> None:
    def change(devices: list[Any], _: Any) -> tuple[list[Any], Any]:
        return (devices or mirrored_strategy.all_local_devices())[:1], tf.distribute.ReductionToOneDevice()

    _on_creation(hooks, change)


def on_all_reduce(hooks: Hooks, callback: Callable[[list[Any]], None]) -> None:
    @hooks.wrap(definer(tf.distribute.ReplicaContext, "all_reduce"), "all_reduce", required=False)
    def _(original: Wrapper, self: Any, reduce_op: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        hooks.guarded(value, callback, tf.nest.flatten(value))
        return original(self, reduce_op, value, *args, **kwargs)


def _name(device: Any) -> str:
    return str(getattr(device, "name", device))


def _has_cpus(count: int) -> bool:
    """Adds them if it can. Unlike the public way, this one also works after the script's first op."""
    config, running = tf.config.experimental, context.context()
    if len(config.list_logical_devices("CPU")) == 1 and hasattr(running, "set_logical_cpu_devices"):
        running.set_logical_cpu_devices(count, "/job:localhost/replica:0/task:0")
    return len(config.list_logical_devices("CPU")) >= count
