"""Counts gradient steps, and writes an observation for each one inside the window."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from .. import arrays
from ..arrays import Array
from ..compat import tensors
from ..hooks.events import ListenerFailed, LossScaled
from ..hooks.patching import Hooks
from ..records import Ending, Gradient, LeftOut, Limits, Observation, digest_of
from ..records.journal import Journal
from .request import Request, Values

_WORTH_A_THREAD = 2**22  # Elements. Hashing releases the GIL.


@dataclass
class Fetching:
    """A request's gradients are about to be fetched from a graph. Listeners add the tensors that they need too."""

    request: Request
    tensors: list[Any] = field(default_factory=list)


@dataclass
class Observed:
    request: Request
    observation: Observation
    values: Values
    fetched: dict[Any, Array]  # By `tensors.key_of`.


class Observer:
    def __init__(self, hooks: Hooks, journal: Journal, limits: Limits) -> None:
        self.journal = journal
        self.count = 0
        self._hooks = hooks
        self._limits = limits
        self._loss_scaled = False
        self._steps: Counter[tuple[str, str]] = Counter()
        self._stored: set[str] = set()
        self._bytes_left = limits.max_tensor_bytes
        self._lock = threading.RLock()
        self._started = time.perf_counter()
        hooks.listen(LossScaled, self._notice_loss_scaling)

    def _notice_loss_scaling(self, _: LossScaled) -> None:
        self._loss_scaled = True

    def also_wanted(self, request: Request) -> list[Any]:
        return self._hooks.publish(Fetching(request)).tensors

    @property
    def near_window(self) -> bool:
        return max(self._steps.values(), default=0) + 2 >= self._limits.first_step

    def next_step(self, request: Request) -> int | None:
        """Count a step, and give its number if it is to be observed. Past the window, end the run."""
        with self._lock:
            self._steps[request.key, _thread()] += 1
            step = self._steps[request.key, _thread()]
        if step >= self._limits.first_step + self._limits.max_steps:
            self.journal.end(Ending("ok", stopped=True))
        return step if step >= self._limits.first_step and self.journal.is_ours else None

    @contextlib.contextmanager
    def guarded(self, request: Request) -> Iterator[None]:
        """For code that TensorFlow calls back, where no hook stands between our failure and the script."""
        try:
            yield
        except Exception as error:
            self._hooks.publish(ListenerFailed(request, error))

    def built(self, request: Request) -> None:
        """Note a None while the graph is built, since the script may raise before it runs a step."""
        call = request.call
        if any(gradient is None for gradient in call.gradients):
            gradients = [
                Gradient(name, _static_shape(source), _dtype(source), None if gradient is None else "")
                for name, source, gradient in zip(request.names, call.sources, call.gradients)
            ]
            observation = Observation(request.key, 1, request.site, call.api, request.executed, gradients)
            observation.digest, observation.built_only = digest_of([g.digest for g in gradients]), True
            self.journal.add(observation)
            self._hooks.publish(Observed(request, observation, Values([], [], []), {}))

    def record(
        self,
        request: Request,
        step: int,
        values: Values,
        device: str,
        fetched: dict[Any, Array] | None = None,
        staged_seconds: float | None = None,
    ) -> None:
        weights = [np.zeros(0) if s is None else arrays.sample(s, arrays.WEIGHT_SAMPLE) for s in values.sources]
        gradients = self._summaries(request, values, weights)
        limit = arrays.sample_limit(len(gradients))
        present = [gradient for gradient in values.gradients if gradient is not None]
        targets = [
            float(np.sum(np.abs(arrays.computable(t)), dtype=np.float64)) for t in values.targets if t is not None
        ]
        observation = Observation(
            request.key + _thread(),
            step,
            request.site,
            request.call.api,
            request.executed,
            gradients,
            target=sum(targets) if targets else None,
            digest=digest_of([gradient.digest for gradient in gradients]),
            weights=digest_of("weights", [arrays.digest(sample) for sample in weights]),
            device=device,
            seconds=round(time.perf_counter() - self._started, 6),
            loss_scaled=self._loss_scaled,
            staged_seconds=staged_seconds,
            sampled=any(gradient.size > limit for gradient in present),
        )
        with self._lock:
            self._store(observation.digest, [arrays.sample(gradient, limit) for gradient in present])
            self._store(observation.weights, weights)
            self.journal.add(observation)
            self.count += 1
        self._hooks.publish(Observed(request, observation, values, fetched or {}))

    @staticmethod
    def _summaries(request: Request, values: Values, weights: list[Array]) -> list[Gradient]:
        def summary(name: str, source: Any, array: Array | None, value: Array | None, sample: Array) -> Gradient:
            weight_norm = (
                arrays.norm(sample) * (value.size / sample.size) ** 0.5 if value is not None and sample.size else 0.0
            )
            if array is None:
                return Gradient(name, _static_shape(source), _dtype(source), None, weight_norm=weight_norm)
            measures = arrays.digest(array), arrays.norm(array), arrays.count_non_finite(array), weight_norm
            return Gradient(name, list(array.shape), array.dtype.name, *measures)

        columns = request.names, request.call.sources, values.gradients, values.sources, weights
        if sum(array.size for array in values.gradients if array is not None) < _WORTH_A_THREAD:
            return list(map(summary, *columns))
        with ThreadPoolExecutor(4, "gradsleuth") as threads:  # Unnamed, it would renumber the script's pools.
            return list(threads.map(summary, *columns))

    def _store(self, key: str, samples: list[Array]) -> None:
        if key in self._stored:
            return
        size = sum(sample.nbytes for sample in samples)
        if size > self._bytes_left:
            self.journal.add(
                LeftOut("the values of later gradients, past `max_tensor_bytes` (their digests were kept)")
            )
            return
        self._bytes_left -= size
        self._stored.add(key)
        self.journal.add_blob(key, arrays.pack(samples))


def _thread() -> str:
    """Threads of the script count their steps apart. TensorFlow's own threads work for the main one."""
    thread = threading.current_thread()
    tensorflows = "Dummy" in type(thread).__name__ or tensors.is_replica_thread(thread)
    return "" if thread is threading.main_thread() or tensorflows else f"/{thread.name.split(' ')[0]}"


def _static_shape(source: Any) -> list[int]:
    shape = tf.TensorShape(source.shape)
    return [] if shape.rank is None else [-1 if size is None else size for size in shape.as_list()]


def _dtype(source: Any) -> str:
    return str(tf.as_dtype(source.dtype).base_dtype.name)
