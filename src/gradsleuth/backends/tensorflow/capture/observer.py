"""Counts gradient steps, and writes an observation for each one inside the window."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from dataclasses import dataclass, field
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from ....records import (
    IN_ANOTHER_PROCESS,
    Gap,
    Gradient,
    LeftOut,
    Limits,
    Observation,
    Site,
    arrays,
    digest_of,
    summary_of,
)
from ....records.arrays import Array
from ....records.journal import Journal
from ..compat import tensors
from ..hooks.events import ListenerFailed, LossScaled
from ..hooks.patching import Hooks
from ..threads import map_on
from .late_steps import LateStepMonitor
from .phases import Phases
from .request import Request, Values

_WORTH_A_THREAD = 2**22  # Elements. Hashing releases the GIL.
_MOST_PHASES = 24  # Of one gradient call.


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


@dataclass
class _Window:
    """The steps of one gradient call in one thread. A later phase counts from 1 again."""

    phase: int
    first: int
    ordinal: int = 1
    steps: int = 0


@dataclass(frozen=True)
class Turn:
    """One execution of a gradient call that is to be observed."""

    call: str
    step: int
    after_leaving: Site | None = None
    only_watched: bool = False


class Observer:
    def __init__(self, hooks: Hooks, journal: Journal, limits: Limits, phases: Phases) -> None:
        self.journal = journal
        self.phases = phases
        self.count = 0
        self._hooks = hooks
        self._limits = limits
        self._loss_scaled = False
        self._windows: dict[tuple[str, str], _Window] = {}
        self._stored: set[str] = set()
        self._bytes_left = limits.max_tensor_bytes
        self._later_bytes_left = limits.later_tensor_bytes
        self._calls_with_values: set[str] = set()
        self._late_steps = LateStepMonitor(hooks, journal) if limits.until_end else None
        self._lock = threading.RLock()
        self._started = time.perf_counter()
        hooks.listen(LossScaled, self._notice_loss_scaling)

    def _notice_loss_scaling(self, _: LossScaled) -> None:
        self._loss_scaled = True

    def also_wanted(self, request: Request) -> list[Any]:
        return self._hooks.publish(Fetching(request)).tensors

    @property
    def near_window(self) -> bool:
        return max(
            (window.steps for window in self._windows.values()), default=0
        ) + 2 >= self._limits.first_step or any(window.ordinal > 1 for window in self._windows.values())

    def next_step(self, request: Request) -> Turn | None:
        """Count a step, and say which it is if it is to be observed."""
        with self._lock:
            window = self._window_of(request)
            window.steps += 1
            step = window.steps
        if not self.journal.is_ours:
            if step == 1:
                self.journal.add(Gap(IN_ANOTHER_PROCESS, request.site))
            return None
        self.phases.gradient_taken()
        past = step >= window.first + self._limits.max_steps
        if past and not self._late_steps:
            self.phases.past_the_window(on_main_thread=not _thread())
        elif step >= window.first:
            phase = f"#{window.ordinal}" if window.ordinal > 1 else ""
            return Turn(request.key + phase + _thread(), step, self.phases.first_left, only_watched=past)
        return None

    def _window_of(self, request: Request) -> _Window:
        phases, key = self.phases, (request.key, f"{_thread()}{os.getpid()}")
        window = self._windows.setdefault(key, _Window(phases.number, self._limits.first_step))
        used_up = window.steps + 1 >= window.first + self._limits.max_steps
        if window.phase != phases.number and window.steps >= window.first and not _thread():
            if window.ordinal == _MOST_PHASES and used_up:
                reason = (
                    f"this gradient call serves more than {_MOST_PHASES} loops, and the later ones were not observed"
                )
                self.journal.add(Gap(reason, request.site, as_written_only=True))
            elif window.ordinal < _MOST_PHASES and (phases.in_a_loop or used_up):
                window = self._windows[key] = _Window(phases.number, 1, window.ordinal + 1)
        window.phase = phases.number
        return window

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
            observation.test = request.test
            self.journal.add(observation)
            self._hooks.publish(Observed(request, observation, Values([], [], []), {}))

    def raised(self, request: Request, error: Exception, turn: Turn | None) -> None:
        if turn:
            sources = zip(request.names, request.call.sources)
            gradients = [Gradient(name, _static_shape(source), _dtype(source), "") for name, source in sources]
            seen = Observation(turn.call, turn.step, request.site, request.call.api, request.executed, gradients)
            seen.digest, seen.built_only = digest_of(type(error).__name__), True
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
        weights = [np.zeros(0) if s is None else arrays.sample(s, arrays.WEIGHT_SAMPLE) for s in values.sources]
        gradients = self._summaries(request, values, weights)
        limit = arrays.sample_limit(len(gradients))
        present = [gradient for gradient in values.gradients if gradient is not None]
        targets = [
            float(np.sum(np.abs(arrays.computable(t)), dtype=np.float64)) for t in values.targets if t is not None
        ]
        observation = Observation(
            turn.call,
            turn.step,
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
            after_leaving=turn.after_leaving,
            test=request.test,
            plain_graph=request.plain_graph,
        )
        with self._lock:
            if (self._late_steps and self._late_steps.is_news(observation)) or not turn.only_watched:
                self._store_values(observation, [arrays.sample(gradient, limit) for gradient in present], weights)
                self.journal.add(observation)
                self.count += 1
            if self._late_steps and turn.only_watched:
                self._late_steps.end_if_lost(observation)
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
