"""Knows each variable of a run: where it was made, who lists it, and whether it moves."""

from __future__ import annotations

import re
import weakref
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from ....records import Site, arrays
from ....records.arrays import Array
from ....records.trajectory import Weight
from ..compat import holders, tensors
from ..hooks import restores, updates
from ..hooks.events import SessionRun
from ..hooks.patching import Hooks
from ..hooks.training_events import (
    TrainableSet,
    VariableMade,
    VariableRead,
    VariableWritten,
    WeightAdded,
    WeightsListed,
)
from ..step.model import tick
from .sites import Sites
from .tapes import Tapes

_NAMELESS = re.compile(r"[vV]ariable(_\d+)?")


class Weights:
    """Numbers the script's variables in the order in which it makes them, which is the same in each of its runs.

    It holds them only weakly. For each it keeps a sample of the last value seen, by which any change is noticed.
    """

    def __init__(self, hooks: Hooks, sites: Sites, tapes: Tapes, sample: Callable[[Array], Array]) -> None:
        self.known: list[Weight] = []
        self.sample = sample
        self.last: dict[Weight, Array] = {}
        self._session: SessionRun | None = None
        self._by_op: dict[Any, Weight] = {}
        self._sites = sites
        self._tapes = tapes
        self._by_id: dict[int, Weight] = {}
        self._variables: dict[Weight, Any] = {}  # Weak references.
        self._made_by: dict[Weight, set[int]] = {}
        self._listings: dict[int, tuple[Any, set[Weight], Site | None]] = {}
        self._deferred: list[tuple[Any, Site | None]] = []
        hooks.listen(WeightAdded, self._added)
        hooks.listen(VariableMade, self._made)
        hooks.listen(VariableWritten, self._written)
        hooks.listen(VariableRead, self._read)
        hooks.listen(WeightsListed, self._listed)
        hooks.around(TrainableSet, self._trainable_set)
        hooks.around(SessionRun, self._session_run)
        updates.install(hooks)
        restores.install(hooks)

    def _session_run(self, event: SessionRun) -> Iterator[None]:
        self._session = event
        yield

    @property
    def under_a_tape(self) -> bool:
        return bool(self._tapes.recording)

    def of(self, item: Any) -> Weight | None:
        """None for a plain tensor."""
        variable = tensors.tf_variable(item)
        if variable is None:  # A v1 optimizer differentiates against a reference variable's tensor.
            return None if tensors.is_eager(item) else self._by_op.get(getattr(item, "op", None))
        variable = holders.whole(variable)
        weight = self._by_id.get(id(variable))
        if weight is None or self.variable(weight) is not variable:
            shape = tf.TensorShape(variable.shape)
            sizes = [size or 1 for size in shape.as_list()] if shape.rank else []
            weight = self._by_id[id(variable)] = Weight(len(self.known), variable.name.split(":")[0], sizes)
            self._variables[weight] = weakref.ref(variable)
            self.known.append(weight)
            weight.dtype = variable.dtype.base_dtype.name
            if tensors.is_reference(variable):
                self._by_op[variable.op] = weight
        weight.name, weight.trainable = getattr(item, "path", weight.name), bool(item.trainable)
        weight.constrained |= getattr(item, "constraint", None) is not None
        weight.constrained |= bool(getattr(item, "overwrite_with_gradient", False))  # As the scales of float8 are.
        return weight

    def all_of(self, items: Iterable[Any]) -> list[Weight]:
        return [weight for weight in map(self.of, items) if weight]

    def variable(self, weight: Weight) -> Any:
        """None once the script has let go of it."""
        return self._variables[weight]()

    def see(self, weight: Weight, value: Array | None) -> bool:
        """Notes its value, and tells whether that has changed."""
        if value is None:
            return False
        before, now = self.last.get(weight), self.sample(value)
        self.last[weight] = now
        if before is None:
            weight.was_loaded = weight.initial not in ("", arrays.digest(now))
            return False
        changed = bool(before.tobytes() != now.tobytes())
        weight.moved |= changed
        return changed

    def read(self, weights: Iterable[Weight]) -> None:
        for weight in weights:
            self.see(weight, self.value_of(weight))

    def value_of(self, weight: Weight, in_session: bool = False) -> Array | None:
        """None if it is gone, has no value yet, or is no float. Asking a session costs a run of it."""
        variable, session = self.variable(weight), self._session
        variable = getattr(variable, "_primary", variable)
        if variable is None or not tensors.is_float(variable.dtype.base_dtype):
            return None
        try:
            with tensors.our_work():
                if tensors.is_eager(getattr(variable, "_handle", None)):
                    with tensors.eagerly():
                        return tensors.to_numpy(variable.read_value())
                if in_session and session and variable.graph is session.graph:
                    return np.asarray(session.run_now(variable, {}))
        except (tf.errors.OpError, RuntimeError):  # The second is a closed session.
            pass
        return None

    def assign(self, weight: Weight, value: Array) -> None:
        variable = self.variable(weight)
        with tensors.our_work():
            if tensors.is_eager(tensors.handle_of(variable)):
                with tensors.eagerly():
                    for copy in getattr(variable, "_values", [variable]):  # A replica may not assign to all at once.
                        copy.assign(value)
            elif self._session:
                self._session.run_now(variable.initializer, {variable.initializer.inputs[1]: value})
        self.last[weight] = self.sample(value)

    def _added(self, event: WeightAdded) -> None:
        if tensors.tf_variable(event.variable) is None:
            self._deferred.append((event.variable, self._sites.here()))

    def _place_deferred(self) -> None:
        """At the line of their layer, not at the later one that gave them values."""
        deferred, self._deferred = self._deferred, []
        for variable, site in deferred:
            weight = self.of(variable)
            if weight is None:
                self._deferred.append((variable, site))
            elif site:
                weight.site, weight.by_layer = site, bool(site.layer)

    def _made(self, event: VariableMade) -> None:
        weight = self.of(event.variable)
        if weight:
            makers = holders.running_layers()
            weight.site, weight.born, weight.in_tape = self._sites.here(), tick(), self.under_a_tape
            weight.by_layer = bool(weight.site and weight.site.layer)
            value = self.value_of(weight) if weight.trainable else None
            if value is not None and value.size:  # Made inside a function, it is empty until that first runs.
                initial = self.sample(value)
                weight.initial, weight.starts_uniform = arrays.digest(initial), len(np.unique(initial)) < 2
            self._made_by[weight] = {id(maker) for maker in makers if getattr(maker, "trainable", True)}

    def _written(self, event: VariableWritten) -> None:
        weight = self.of(event.variable) if event.variable.trainable else None
        if weight and weight in self.last:
            site = self._sites.innermost()
            weight.written_at, weight.unread = weight.written_at or site, True
            weight.written_twice |= site != weight.written_at

    def _read(self, event: VariableRead) -> None:
        weight = self._by_id.get(id(event.variable))
        if weight and self.variable(weight) is event.variable:
            weight.unread = False

    def _listed(self, event: WeightsListed) -> None:
        self._place_deferred()
        listing = weakref.ref(event.owner), set(self.all_of(event.weights)), self._sites.innermost()
        self._listings[id(event.owner)] = listing
        for weight in listing[1]:
            weight.listed = True

    def _trainable_set(self, event: TrainableSet) -> Iterator[None]:
        def trainable() -> set[Weight]:
            with tensors.our_work():
                return set(self.all_of(holders.trainable(event.layer)))

        before = trainable()
        yield
        after, site = trainable(), self._sites.innermost()
        with tensors.our_work():
            if not event.layer.trainable:
                for weight in self.all_of(holders.listed(event.layer)):
                    weight.unfrozen_at = None
        for weight in before - after:
            weight.frozen_at = site
        for weight in after - before:
            weight.frozen_at, weight.unfrozen_at = None, site

    def explain_absence(self, others: list[Weight], sources: set[Weight]) -> None:
        """Marks those that the script could not have seen in the list that it differentiates against."""
        owners = [(owner(), listing, site) for owner, listing, site in self._listings.values()]
        seen = {weight for _, listing, _ in owners for weight in listing}
        unseen = {weight for weight in others if weight not in seen}
        if unseen:
            for owner, listing, site in owners:
                if owner is None or not listing <= sources:
                    continue
                for weight in unseen.intersection(self.all_of(holders.trainable(owner))):
                    weight.missed_at = site
                hidden, parts = unseen.difference(self.all_of(holders.listed(owner))), set()
                for attribute, part in holders.held(owner):
                    parts.add(id(part))
                    held = self.of(part)
                    if held and held in hidden:
                        held.hidden_in = type(owner).__name__
                    if held and _NAMELESS.fullmatch(held.name):
                        held.name = attribute
                for weight in hidden:
                    if parts & self._made_by.get(weight, set()) and not weight.frozen_at:
                        weight.hidden_in = type(owner).__name__
