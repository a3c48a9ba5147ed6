"""Gives a job the GPU that it is entitled to, and no other."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Iterator

from . import gpu_inventory, machine


@contextlib.contextmanager
def assigned(device: str, submitted: bool) -> Iterator[str | None]:
    """Set up the environment for `device`. Gives the reason if it cannot be had."""
    model = device.partition(":")[2]
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # SLURM leaves it unset, which shows every GPU.
        yield None
    elif submitted:
        # SLURM chose the card, under a model name of the cluster's own.
        yield (
            None
            if gpu_inventory.may_exist()
            else "SLURM gave this job no GPU. Check the `slurm` section of the config."
        )
    elif not gpu_inventory.may_exist():
        yield "this machine has no GPU"
    else:
        visible = gpu_inventory.visible()
        fitting = [card for card in visible if card.is_model(model)]
        if model and not fitting:
            yield f"this machine has no {model} GPU (found: {', '.join(card.model for card in visible) or 'none'})"
        elif not fitting:
            yield None  # Not NVIDIA's, or no driver: TensorFlow has the last word.
        else:
            with gpu_inventory.claim(fitting) as card:
                os.environ["CUDA_VISIBLE_DEVICES"] = card.uuid
                yield None


def why_unusable(built_with_cuda: bool, listed: bool) -> str:
    if listed or gpu_inventory.are_hidden():
        return f"the script hides the GPU through {'set_visible_devices' if listed else 'CUDA_VISIBLE_DEVICES'}"
    given = "SLURM gave this job a GPU" if machine.slurm_job() else "a GPU was requested"
    return f"{given}, but TensorFlow cannot use it. Likely cause: {_likely_cause(built_with_cuda)}"


def _likely_cause(built_with_cuda: bool) -> str:
    if not built_with_cuda:
        return "this is a CPU-only build of TensorFlow. Use the tf-2.22-cuda environment."
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "the NVIDIA driver (libcuda.so.1) is not installed on this node."
    if status:
        return f"the NVIDIA driver does not start, or finds no device (cuInit returned {status})."
    return "CUDA or cuDNN libraries are missing or too new for the driver. Install tensorflow[and-cuda]."
