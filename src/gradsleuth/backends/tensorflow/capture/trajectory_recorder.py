"""Writes a run's trajectory, step by step."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from ....records import Gradient, LeftOut, Limits, Observation, arrays, digest_of, summary_of
from ....records.arrays import Array
from ....records.base import BlobKey, CallId, StepId
from ....records.journal import Journal
from ..hooks.events import ListenerFailed, LossScaled
from ..hooks.patching import Hooks
from ..step.model import tick
from ..threads import map_on
from .late_steps import LateStepMonitor, is_bad_loss
from .phases import Phases
from .request import Request, Values
from .step_windows import StepWindows, Turn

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


class Recording(Observed):
    """The step is about to be written. Listeners fill in what they know of it."""


@dataclass
class StepSkipped:
    """A step is taken that is not observed."""

    request: Request


class TrajectoryRecorder:
    """Each way of executing a gradient (eager, in a function, in a session) fetches its values and brings them here.

    This class decides whether a step is observed, sums up its gradients, and writes it to the journal. A traced run
    needs no more. In a run that records the training, `UpdateRecorder` and `Batches` add to each step as they hear
    `Recording`, and the first also writes the updates between the steps.
    """

    def __init__(self, hooks: Hooks, journal: Journal, limits: Limits, phases: Phases) -> None:
        self.journal = journal
        self.phases = phases
        self.windows = StepWindows(journal, limits, phases)
        self.count = 0
        self.watches = limits.watches
        self.also_observe: set[StepId] = set()  # Of the watched steps.
        self.takes_a_new_path: Callable[[Request, dict[Any, Array]], bool] = lambda request, fetched: False
        self.needs_sources: Callable[[], bool] = lambda: False  # At a watched step.
        self._hooks = hooks
        self._loss_scaled = False
        self._stored: set[BlobKey] = set()
        self._bytes_left = limits.max_tensor_bytes
        self._later_bytes_left = limits.later_tensor_bytes
        self._calls_with_values: set[CallId] = set()
        self._late_steps = LateStepMonitor(hooks, journal, limits, phases) if limits.watches else None
        self._lock = threading.RLock()
        self._started = time.perf_counter()
        hooks.listen(LossScaled, self._notice_loss_scaling)

    def _notice_loss_scaling(self, _: LossScaled) -> None:
        self._loss_scaled = True

    @property
    def follows_updates(self) -> bool:
        return Recording not in self._hooks.muted

    def also_wanted(self, request: Request) -> list[Any]:
        request.in_fit = request.site is not None and request.site == self.phases.running_fit
        return self._hooks.publish(Fetching(request)).tensors

    def next_step(self, request: Request) -> Turn | None:
        turn = self.windows.next_step(request)
        if turn is None or turn.only_watched:
            self._hooks.publish(StepSkipped(request))
        return turn

    def keep(self, samples: list[Array]) -> BlobKey:
        """Stores the trajectory's small samples, which `max_tensor_bytes` does not limit."""
        blob = arrays.pack(samples)
        key = arrays.digest(np.frombuffer(blob, np.uint8))
        with self._lock:
            if key not in self._stored:
                self._stored.add(key)
                self.journal.add_blob(key, blob)
        return key

    @contextlib.contextmanager
    def guarded(self, request: Request | None) -> Iterator[None]:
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
            observation.test = request.test
            self.journal.add(observation)
            self._hooks.publish(Observed(request, observation, Values([], [], []), {}))

    def raised(self, request: Request, error: Exception, turn: Turn | None) -> None:
        if turn:
            sources = zip(request.names, request.call.sources)
            gradients = [Gradient(name, _static_shape(source), _dtype(source), "") for name, source in sources]
            seen = Observation(turn.call, turn.step, request.site, request.call.api, request.executed, gradients)
            seen.digest, seen.built_only = digest_of(type(error).__name__), True
            seen.count = turn.count
            seen.error, seen.after_leaving, seen.test = summary_of(error), turn.after_leaving, request.test
            self.journal.add(seen)
            self._hooks.publish(Observed(request, seen, Values([], [], []), {}))

    def record(
        self,
        request: Request,
        turn: Turn,
        values: Values,
        device: str,
        fetched: dict[Any, Array] | None = None,
        staged_seconds: float | None = None,
    ) -> None:
        if self._late_steps:
            with self._lock:
                turn.new_path = self.takes_a_new_path(request, fetched or {}) and turn.only_watched
                is_news = self._late_steps.is_news(turn, values) or f"{turn.call}@{turn.step}" in self.also_observe
            if turn.only_watched and not is_news:
                return
        weights = [np.zeros(0) if s is None else arrays.sample(s, arrays.WEIGHT_SAMPLE) for s in values.sources]
        gradients = self._summaries(request, values, weights)
        limit = arrays.sample_limit(len(gradients))
        present = [gradient for gradient in values.gradients if gradient is not None]
        targets = [arrays.computable(target) for target in values.targets if target is not None]
        observation = Observation(
            turn.call,
            turn.step,
            request.site,
            request.call.api,
            request.executed,
            gradients,
            target=sum(float(np.sum(np.abs(t), dtype=np.float64)) for t in targets) if targets else None,
            digest=digest_of([gradient.digest for gradient in gradients]),
            weights=digest_of("weights", [arrays.digest(sample) for sample in weights]),
            device=device,
            seconds=round(time.perf_counter() - self._started, 6),
            loss_scaled=self._loss_scaled,
            staged_seconds=staged_seconds,
            sampled=any(gradient.size > limit for gradient in present),
            after_leaving=turn.after_leaving,
            test=request.test,
            plain_graph=request.plain_graph,
            loss=sum(float(np.sum(np.real(t), dtype=np.float64)) for t in targets) if targets else None,
            bad_loss=is_bad_loss(targets),
            count=turn.count,
            loop_start=turn.loop_start,
            new_path=turn.new_path,
            projections=arrays.projections(present),
        )
        with self._lock:
            if not turn.only_watched:
                self._hooks.publish(Recording(request, observation, values, fetched or {}))
            observation.time = tick()
            self._store_values(observation, [arrays.sample(gradient, limit) for gradient in present], weights)
            self.journal.add(observation)
            self.count += 1
        self._hooks.publish(Observed(request, observation, values, fetched or {}))
        if self._late_steps and turn.only_watched:
            self._late_steps.end_if_lost(observation)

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
        return map_on(4, summary, zip(*columns))

    def _store_values(self, seen: Observation, gradients: list[Array], weights: list[Array]) -> None:
        """A comparison that needs more than a lean run keeps asks for another run."""
        if self._later_bytes_left is not None and seen.call in self._calls_with_values:
            self._later_bytes_left -= sum(sample.nbytes for sample in gradients)
        if seen.call not in self._calls_with_values or (self._later_bytes_left or 0) >= 0:
            self._store(seen.digest, gradients)
        self._calls_with_values.add(seen.call)
        self._store(seen.weights, weights)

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


def _static_shape(source: Any) -> list[int]:
    shape = tf.TensorShape(source.shape)
    return [] if shape.rank is None else [-1 if size is None else size for size in shape.as_list()]


def _dtype(source: Any) -> str:
    return str(tf.as_dtype(source.dtype).base_dtype.name)
