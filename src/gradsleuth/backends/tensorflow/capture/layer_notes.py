"""Notes which penalties a backward pass reaches, which layers run in inference mode, and where replicas sum."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from ....records import Site
from ....records.trajectory import Inventory, ModalLayer, Penalty, Teacher
from ..compat import graphs, holders, tensors
from ..hooks import strategies
from ..hooks.events import RunEnding, TapeOpened
from ..hooks.patching import Hooks
from ..hooks.training_events import ModalLayerRan, ModelCalled, PenaltiesRead, PenaltyComputed, PenaltyDeclared
from .sites import Sites
from .weights import Weights


class LayerNotes:
    def __init__(self, hooks: Hooks, sites: Sites, weights: Weights, inventory: Inventory) -> None:
        self._sites = sites
        self._weights = weights
        self._inventory = inventory
        self.in_sessions: dict[Any, Penalty] = {}  # By op. A v1 graph shows by itself whether the loss has it.
        self._declared: dict[int, tuple[Any, Penalty]] = {}
        self._penalised: list[tuple[Penalty, Any]] = []  # Keras may give a variable its value only later.
        self._added: dict[int, tuple[Any, Penalty]] = {}
        self._modal: dict[int, tuple[Any, ModalLayer]] = {}
        self._calls: list[tuple[ModelCalled, Site | None]] = []  # Under the latest tape.
        self._penalties_read = False
        hooks.listen(PenaltyDeclared, self._declare)
        hooks.listen(PenaltyComputed, self._computed)
        hooks.listen(PenaltiesRead, self._read)
        hooks.listen(ModalLayerRan, self._ran)
        hooks.listen(TapeOpened, lambda _: self._calls.clear())
        hooks.listen(ModelCalled, self._model_called)
        hooks.listen(RunEnding, self._measure)
        strategies.on_all_reduce(hooks, self._all_reduced)

    def _all_reduced(self, values: list[Any]) -> None:
        """Not of batch statistics under the tape, nor of a scalar such as the loss."""
        site, known = self._sites.innermost(), self._inventory.all_reduces
        has_arrays = any(getattr(value, "shape", ()) != () for value in values)
        if site and site not in known and has_arrays and not self._weights.under_a_tape:
            known.append(site)

    def _declare(self, event: PenaltyDeclared) -> None:
        if id(event.regularizer) not in self._declared:
            penalty = Penalty(f"the {type(event.regularizer).__name__} regulariser", self._sites.here(), [])
            self._declared[id(event.regularizer)] = event.regularizer, penalty
        self._penalised.append((self._declared[id(event.regularizer)][1], event.variable))

    def _computed(self, event: PenaltyComputed) -> None:
        if not isinstance(event.value, tf.Tensor):
            return
        if not event.added and id(event.maker) in self._declared:
            penalty = self._declared[id(event.maker)][1]
            if tensors.how_it_executes() == "session":
                self.in_sessions[event.value.op] = penalty
            else:
                event.value = _marked(event.value, penalty)
        elif event.added and self._weights.under_a_tape and id(event.maker) not in self._added:
            with tensors.our_work():
                block = self._weights.all_of(w for layer in holders.running_layers() for w in holders.trainable(layer))
                value = float(tf.reduce_sum(event.value)) if tensors.is_eager(event.value) else None
            name, numbers = "the added loss", list(dict.fromkeys(weight.number for weight in block))
            self._added[id(event.maker)] = event.maker, Penalty(name, self._sites.here(), numbers, value=value)

    def _read(self, _: PenaltiesRead) -> None:
        self._penalties_read = True

    def _ran(self, event: ModalLayerRan) -> None:
        layer = event.layer
        if not self._weights.under_a_tape or isinstance(event.training, tf.Tensor) or not getattr(layer, "rate", 1):
            return
        if id(layer) not in self._modal:
            with tensors.our_work():
                owners = [layer] if layer.weights else holders.running_layers()
                block = next(filter(None, (holders.trainable(owner) for owner in owners if holders.listed(owner))), [])
            noted = ModalLayer(layer.name, self._sites.innermost(), self._numbers(block))
            self._modal[id(layer)] = layer, noted
            self._inventory.modal_layers.append(noted)
        self._modal[id(layer)][1].trained |= bool(event.training)

    def _model_called(self, event: ModelCalled) -> None:
        if not self._weights.under_a_tape or isinstance(event.training, tf.Tensor):
            return
        call = event, self._sites.innermost()
        for other in (other for other in self._calls if other[0].given is event.given):
            for (teacher, site), (student, _) in ((call, other), (other, call)):
                is_new = all(known.site != site for known in self._inventory.teachers)
                if is_new and teacher.training is False and student.training is not False:
                    with tensors.our_work():
                        own, others = (self._numbers(holders.trainable(one.model)) for one in (teacher, student))
                    if set(own).isdisjoint(others):
                        self._inventory.teachers.append(Teacher(teacher.model.name, site, own, others))
        self._calls.append(call)

    def _numbers(self, variables: list[Any]) -> list[int]:
        return [weight.number for weight in self._weights.all_of(variables)]

    def _measure(self, _: RunEnding) -> None:
        # An added loss need not depend on a weight, so a backward pass that misses it proves nothing.
        if not self._penalties_read:
            self._inventory.penalties += [penalty for _, penalty in self._added.values()]
        for penalty, variable in self._penalised:
            penalty.weights += [weight.number for weight in self._weights.all_of([variable])]
        for regularizer, penalty in self._declared.values():
            variables = [self._weights.variable(self._weights.known[number]) for number in penalty.weights]
            live = [variable for variable in variables if tensors.is_eager(getattr(variable, "_handle", None))]
            if live and not penalty.reached:
                with tensors.our_work(), tensors.eagerly():
                    penalty.value = sum(float(regularizer(variable.read_value())) for variable in live)
                self._inventory.penalties.append(penalty)


def _marked(value: Any, penalty: Penalty) -> Any:
    def backward(upstream: Any) -> Any:
        penalty.reached = True
        return upstream

    with tf.name_scope(graphs.OUR_SCOPE):
        return tf.custom_gradient(lambda given: (tf.identity(given), backward))(value)
