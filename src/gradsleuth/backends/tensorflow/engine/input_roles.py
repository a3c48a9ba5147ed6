"""Which inputs of a step are its features, labels, masks and sample weights, and how to run it on other ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Dict, Iterable

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from ....records.evidence import Evidence
from .. import traits
from ..compat import tensors
from ..step.model import Declared, Node, Step, Value, ancestors, around
from ..step.span import REFUSALS, Unreplayable, execute, is_pure, recorded

Changed = Dict[Value, Any]  # The tensors of a replay that may differ from the recorded ones.


@dataclass
class Meeting:
    """An op of the loss at which a prediction first meets other data."""

    node: Node
    prediction: Value
    label: Value


class InputRoles:
    """The forward pass of a step, with a role for each value that follows from how it is used.

    Data is any array that the pass takes from outside, other than a variable or a random draw. A layer is a product or
    a lookup that joins data with a weight. Features are the data that enter the first layers, and all that comes of a
    layer is `learned`. Data that meets a learned value after the last layer is a label, and that value a prediction.
    Masks and sample weights are data that scale or select learned values.

    Unlike a `Replay`, which moves the sources in float64, this changes data, and keeps the script's own precision.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.declared = step.tape.declared if step.tape else Declared()
        ends = [*step.targets, *self.declared.model_outputs]  # A loss of Keras may go back past the last softmax.
        # An inner gradient counts as a constant, so that weights which are adapted to the batch stay weights.
        self.nodes = [node for node in ancestors(ends, since=step.since) if not node.forward]
        self.users: dict[Value, list[Node]] = {}
        self.leaves: list[Value] = []  # The data as it comes in.
        self.data: set[Value] = set()  # The leaves, and all that is computed from them.
        self.learned: set[Value] = set()
        self.layers: list[Node] = []
        self._weights: set[Value] = set()
        self._follow()
        self.before_a_layer = self.behind(value for node in self.layers for value in node.inputs)
        self.features = self._find_features()
        self.meetings = self._find_meetings()
        self.predictions = self._find_predictions()

    def _follow(self) -> None:
        inside = set(self.nodes)
        for node in self.nodes:
            given = operands(node)
            for value in given:
                if value not in self.users and value.node not in inside:
                    self._arrives(value)
                self.users.setdefault(value, []).append(node)
            has_data = any(value in self.data for value in given)
            has_weight = any(value in self._weights and value not in self.data for value in given)
            if has_data and has_weight and (node.op in traits.MIXES or node.op in traits.LOOKUPS):
                self.layers.append(node)
                self.learned.update(node.outputs)
            if any(value in self.learned for value in given):
                self.learned.update(node.outputs)
            if has_data:
                self.data.update(node.outputs)
            elif has_weight or node.op == traits.READ:
                self._weights.update(node.outputs)
            elif node.op in traits.BRING_DATA:
                for value in node.outputs:
                    self._arrives(value)

    def _arrives(self, value: Value) -> None:
        origins = ancestors([value]) if value.node and value.node.op in traits.COPIES else []
        if tensors.is_resource(value.dtype) or (value.node and value.node.forward):
            return
        if origins and all(node.op in traits.COPIES for node in origins) and origins[0].op == traits.READ:
            self._weights.add(value)
        elif value.tensor is not None and tensors.is_numeric(value.dtype) and size_of(value) > 1:
            self.leaves.append(value)
            self.data.add(value)

    def behind(self, values: Iterable[Value]) -> set[Value]:
        """These values, and those that the pass computes them from."""
        found = set(values)
        for node in reversed(self.nodes):
            if not found.isdisjoint(node.outputs):
                found.update(operands(node))
        return found

    def after(self, values: Iterable[Value]) -> list[Node]:
        """The nodes that these values reach, in the order they ran."""
        reached, found = set(values), []
        for node in self.nodes:
            if not reached.isdisjoint(operands(node)):
                reached.update(node.outputs)
                found.append(node)
        return found

    def is_plain_data(self, value: Value) -> bool:
        return value in self.data and value not in self.learned and size_of(value) > 1

    def _find_features(self) -> list[Value]:
        """The largest first."""
        entering = self.behind(value for node in self.layers for value in node.inputs if self.is_plain_data(value))
        return sorted((leaf for leaf in self.leaves if leaf in entering), key=size_of, reverse=True)

    def _find_meetings(self) -> list[Meeting]:
        found: list[Meeting] = []
        met: set[Value] = set()
        for node in self.nodes:
            given = operands(node)
            predictions = [value for value in given if value in self.learned]
            labels = [value for value in given if self.is_plain_data(value)]
            if not met.isdisjoint(given):
                met.update(node.outputs)
            elif predictions and labels and self.before_a_layer.isdisjoint(node.outputs):
                skips = node.op in traits.ADDITIONS and labels[0] in self.before_a_layer
                if not skips and node.op not in traits.SELECTS:
                    found.append(Meeting(node, predictions[0], labels[0]))
                    met.update(node.outputs)
        return found

    def _find_predictions(self) -> list[Value]:
        """With what models and the last layers give, which is all that a loss without labels has."""
        outputs = [*self.declared.model_outputs, *(node.outputs[0] for node in self.layers)]
        last = (value for value in outputs if value not in self.before_a_layer)
        return list(dict.fromkeys([*(meeting.prediction for meeting in self.meetings), *last]))

    def evidence(self, symptom: str, cause: str, detail: str, node: Node) -> Evidence:
        """For an op of a library's layer it names the line that calls the layer, where masks and axes are given."""
        called = next((site for start, end, site in self.declared.calls if start < node.time < end), None)
        evidence = Evidence(symptom, cause, detail, self.step.id, node.op, called or node.site)
        evidence.path = around(node, self.nodes)
        if called and node.site and node.site.line != called.line:
            evidence.related = [node.site]
        return evidence

    def run(self, node: Node, changed: Changed) -> None:
        """Runs the node again if an operand has changed, and adds its results."""
        if not any(value in changed for value in operands(node)) or node.op in traits.DRAWS:
            return
        if node.op == traits.CUSTOM and node.custom and not node.custom.call_forward:
            changed.update((out, changed[value]) for value, out in zip(node.inputs, node.outputs) if value in changed)
            return
        if not is_pure(node) or node.op == traits.CUSTOM:
            raise Unreplayable(node.op, "cannot be run on other data")
        try:
            outputs = execute(node, [changed[value] if value in changed else recorded(value) for value in node.inputs])
        except REFUSALS:
            raise Unreplayable(node.op, "fails on other data") from None
        if tuple(outputs[0].shape) != node.outputs[0].shape:
            raise Unreplayable(node.op, "gives another shape on other data")
        changed.update(zip(node.outputs, outputs))


def operands(node: Node) -> list[Value]:
    """Its inputs, without those that only give a shape or an axis."""
    if node.op in traits.SHAPE_ONLY:
        return []
    return node.inputs[:1] if node.op in traits.HAVE_ONE_OPERAND else node.inputs


def size_of(value: Value) -> int:
    return 0 if value.shape is None else int(np.prod(value.shape))


def array_of(value: Value) -> Array:
    return tensors.to_numpy(recorded(value))


def tensor_like(value: Value, array: Array) -> Any:
    return tf.constant(np.asarray(array, value.dtype.as_numpy_dtype))


def shift_of(value: Value, changed: Changed) -> Array:
    """By how much each entry has changed, with zero for what may be rounding."""
    if value not in changed or value.tensor is None or not tensors.is_numeric(value.dtype):
        return np.zeros(value.shape or ())
    old, new = (arrays.computable(array) for array in (array_of(value), tensors.to_numpy(changed[value])))
    if old.shape != new.shape:
        return np.zeros(old.shape)
    shift = np.nan_to_num(np.abs(new - old))
    if not value.is_float:
        return shift
    typical = np.mean(np.abs(arrays.sample(np.nan_to_num(old), arrays.SMALL_SAMPLE))) if old.size else 0.0
    rounding = thresholds.REPLAY_ULPS * thresholds.last_bit(value.dtype.name) * np.maximum(np.abs(old), typical)
    return np.where(shift > rounding, shift, 0.0)
