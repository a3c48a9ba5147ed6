"""Sets a run's weights to another run's as each step begins, so that rounding cannot pile up between the two."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import numpy as np
import tensorflow as tf

from ....records import arrays, store
from ....records.experiments import WeightOverride
from ....records.trajectory import Weight
from ..compat import holders, tensors
from ..hooks.events import CompiledCall, SessionRun, TapeClosed, TapeOpened
from ..hooks.patching import Hooks
from ..hooks.training_events import VariableMade
from .weights import Weights


class ForwardPassBegins:
    """An outermost tape, compiled call or session run begins. The weights are still the script's own."""


@dataclass
class Overriding:
    """The weight is about to be set."""

    weight: Weight


class WeightOverrides:
    """Counts the forward passes, which come in the same order in each run of a script."""

    def __init__(self, hooks: Hooks, weights: Weights, overrides: list[WeightOverride], shards: str) -> None:
        self.forward_pass = 0
        self._hooks, self._weights = hooks, weights
        self._pending = {(override.forward_pass, override.weight): override for override in overrides}
        self._blobs = store.Blobs(Path(shards)) if overrides else None
        self._tapes = 0
        hooks.listen(VariableMade, self._made)
        hooks.listen(TapeOpened, self._tape_opened)
        hooks.listen(TapeClosed, self._tape_closed)
        hooks.around(CompiledCall, self._call)
        hooks.around(SessionRun, self._call)

    def _made(self, event: VariableMade) -> None:
        weight = self._weights.of(event.variable)
        if weight and self._tapes:  # A layer that is built by its first call.
            self._override(weight)

    def _tape_opened(self, _: TapeOpened) -> None:
        if tf.executing_eagerly() and not tensors.is_our_work():
            self._begin()
            self._tapes += 1

    def _tape_closed(self, _: TapeClosed) -> None:
        if tf.executing_eagerly() and not tensors.is_our_work():
            self._tapes = max(0, self._tapes - 1)

    def _call(self, _: CompiledCall | SessionRun) -> Iterator[None]:
        self._begin()
        yield

    def is_a_replica_copy(self, weight: Weight) -> bool:
        variable = self._weights.variable(weight)
        return holders.whole(variable) is not variable

    def _begin(self) -> None:
        # A mirrored variable is made after its copies, and would otherwise get its number only at its first gradient.
        self._weights.all_of([self._weights.variable(w) for w in self._weights.known if self.is_a_replica_copy(w)])
        if not self._tapes:
            self.forward_pass += 1
            self._hooks.publish(ForwardPassBegins())
        for weight in self._weights.known:
            self._override(weight)

    def _override(self, weight: Weight) -> None:
        key = self.forward_pass, weight.number
        if key not in self._pending or self._blobs is None:
            return
        own = self._weights.value_of(weight, in_session=True)
        if own is None:
            return
        override = self._pending.pop(key)
        value = arrays.joined([arrays.unpack(self._blobs.get(blob) or b"")[0] for blob in override.blobs])
        if value.size != own.size:
            value = value[..., override.start : override.start + own.shape[-1]]
        self._hooks.publish(Overriding(weight))
        self._weights.assign(weight, np.reshape(value, own.shape).astype(own.dtype))
