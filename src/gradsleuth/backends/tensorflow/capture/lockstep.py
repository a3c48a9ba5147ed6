"""Gives a run another run's weights as each step begins, so that rounding cannot pile up between the two."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from ....records import Site, arrays, store
from ....records.arrays import Array
from ....records.course import WeightOverride
from ..compat import tensors
from ..hooks import restores, updates
from ..hooks.events import CompiledCall, SessionRun, TapeClosed, TapeOpened
from ..hooks.patching import Hooks
from ..hooks.training_events import VariableMade
from .sites import Sites


class Opening:
    """An outermost tape, compiled call or session run begins. Its overrides have not been given yet."""


@dataclass
class Giving:
    """The variable is about to get a override."""

    number: int


@dataclass
class _Known:
    reference: Callable[[], Any]
    site: Site | None
    overrides: dict[int, WeightOverride] = field(default_factory=dict)  # By opening.


class Lockstep:
    """Numbers the variables and the openings, which come in the same order in each run of a script."""

    def __init__(self, hooks: Hooks, sites: Sites, overrides: list[WeightOverride], shards: str) -> None:
        self.opening = 0
        self.known: list[_Known] = []
        self._hooks, self._sites, self._overrides = hooks, sites, overrides
        self._blobs = store.Blobs(Path(shards)) if overrides else None
        self._numbers: dict[int, int] = {}
        self._tapes = 0
        self._session: SessionRun | None = None
        hooks.listen(VariableMade, self._made)
        hooks.listen(TapeOpened, self._tape_opened)
        hooks.listen(TapeClosed, self._tape_closed)
        hooks.around(CompiledCall, self._call)
        hooks.around(SessionRun, self._call)
        updates.install(hooks)
        restores.install(hooks)

    def number_of(self, item: Any) -> int | None:
        variable = tensors.tf_variable(item)
        number = self._numbers.get(id(variable))
        return number if number is not None and self.known[number].reference() is variable else None

    def value_of(self, number: int) -> Array | None:
        """None if it is gone, or has no value yet."""
        variable, session = self.known[number].reference(), self._session
        try:
            with tensors.our_work():
                if variable is not None and tensors.is_eager(tensors.handle_of(variable)):
                    with tensors.eagerly():
                        return tensors.to_numpy(variable.read_value())
                if variable is not None and session and variable.graph is session.graph:
                    return np.asarray(session.run_now(variable, {}))
        except (tf.errors.OpError, RuntimeError):  # The second is a closed session.
            pass
        return None

    def _made(self, event: VariableMade) -> None:
        variable = event.variable
        if tensors.is_float(variable.dtype.base_dtype) and self.number_of(variable) is None:
            number = self._numbers[id(variable)] = len(self.known)
            overrides = {override.opening: override for override in self._overrides if override.number == number}
            self.known.append(_Known(weakref.ref(variable), self._sites.here(), overrides))
            if self._tapes:  # A layer that is built by its first call.
                self._give(number)

    def _tape_opened(self, _: TapeOpened) -> None:
        if tf.executing_eagerly() and not tensors.is_our_work():
            self._open()
            self._tapes += 1

    def _tape_closed(self, _: TapeClosed) -> None:
        if tf.executing_eagerly() and not tensors.is_our_work():
            self._tapes = max(0, self._tapes - 1)

    def _call(self, event: CompiledCall | SessionRun) -> Iterator[None]:
        self._session = event if isinstance(event, SessionRun) else self._session
        self._open()
        yield

    def _open(self) -> None:
        if not self._tapes:
            self.opening += 1
            self._hooks.publish(Opening())
        for number in range(len(self.known) if self._overrides else 0):
            self._give(number)

    def _give(self, number: int) -> None:
        known = self.known[number]
        if self.opening not in known.overrides or self._blobs is None or self.value_of(number) is None:
            return
        override, variable = known.overrides.pop(self.opening), known.reference()
        shape = variable.shape.as_list()
        value = arrays.joined([arrays.unpack(self._blobs.get(key) or b"")[0] for key in override.blobs])
        if value.size != np.prod(shape):
            value = value[..., override.start : override.start + shape[-1]]
        value = value.reshape(shape).astype(variable.dtype.base_dtype.as_numpy_dtype)
        self._hooks.publish(Giving(number))
        with tensors.our_work():
            if tensors.is_eager(tensors.handle_of(variable)):
                with tensors.eagerly():
                    variable.assign(value)
            elif self._session:
                self._session.run_now(variable.initializer, {variable.initializer.inputs[1]: value})
