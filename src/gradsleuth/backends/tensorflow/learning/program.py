"""A captured step, read as a program from examples and weights to a loss."""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable, Collection, Dict, Iterable

import numpy as np
import tensorflow as tf

from .... import thresholds
from ....records import digest_of
from .. import traits
from ..compat import tensors
from ..step.model import Node, Source, Value
from ..step.span import Span, execute, is_pure, recorded, with_custom_gradient

Env = Dict[Value, Any]
Edit = Callable[[Env], Any]  # Gives a value's replacement, from all that has been computed so far.

_SMALLEST_BATCH = 6  # A shorter vector may be a shape or a permutation of axes.


def size_of(value: Value) -> int:
    return int(np.prod(value.shape or ()))


class Program:
    """The forward pass of one step, with the role of each part. No role rests on the name of an op or a layer.

    A *layer* is an op at which trained weights meet the data. The *predictions* are the outputs of the last layers,
    so they are logits where the model ends in a softmax. All that follows is the *tail*: the last activation and the
    loss. The *labels* are data that join in the tail, and the *inputs* are data that reach a layer.

    Only what the tape saw is part of it. Anything older is a leaf, with the value that it had.
    """

    def __init__(self, span: Span, constants: Collection[Value] = ()) -> None:
        """`constants` are leaves that only look like data."""
        self.step = span.step
        self.sources = [source for source in span.sources if source.dtype.is_floating]
        self.weights: dict[Value, Source] = {}
        self.nodes: list[Node] = []
        self.leaves: list[Value] = []
        self._collect(span)
        self.learned = self.downstream(self.weights)
        self.draws = [leaf for leaf in self.leaves if leaf.node and leaf.node.op in traits.DRAWS]
        self.batch_size = 0
        self.data: list[Value] = []
        self.layers: list[Node] = []
        self.inputs: list[Value] = []
        self.predictions: list[Value] = []
        self.comparisons: list[tuple[Node, Value]] = []  # Each op at which labels join, with those labels.
        arrays = [leaf for leaf in self.leaves if leaf not in constants and _may_be_data(leaf)]
        lengths = Counter(leaf.shape[0] for leaf in arrays if leaf.shape)
        for length, _ in lengths.most_common():
            if self._assign_roles(length, [leaf for leaf in arrays if leaf.shape and leaf.shape[0] == length]):
                self.batch_size = length
                break

    def _collect(self, span: Span) -> None:
        sources = {source.value: source for source in self.sources}
        differentiated, found = set(span.nodes), set()
        pending, seen = list(self.step.targets), set()
        while pending:
            value = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            node = value.node
            variable = node.inputs[0] if node and node.op == traits.READ else value
            if variable in sources:
                self.weights[value] = sources[variable]
            elif node and (node in differentiated or self._can_run(node)):
                found.add(node)
                pending += node.inputs
            else:
                self.leaves.append(value)
        self.nodes = sorted(found, key=lambda node: node.time)

    def _can_run(self, node: Node) -> bool:
        border = (traits.SHAPE_ONLY, traits.VARIABLE_ACCESS, traits.BRING_DATA, traits.RUN_FUNCTIONS, traits.V1_JOINS)
        is_border = node.time < self.step.since or any(node.op in ops for ops in border)
        return not is_border and is_pure(node)

    def _assign_roles(self, batch_size: int, data: list[Value]) -> bool:
        """Whether, with these leaves as the batch, the step holds predictions against labels."""
        of_data = self.downstream(data)
        layers = [
            node
            for node in self.nodes
            if size_of(node.outputs[0]) >= batch_size
            and any(value in of_data for value in node.inputs)
            and any(value in self.learned and value not in of_data for value in node.inputs)
        ]
        model = self.upstream(value for node in layers for value in node.outputs)
        comparisons = [
            (node, value)
            for node in self.nodes
            if node.outputs[0] in self.learned and model.isdisjoint(node.outputs)
            for value in node.inputs
            if value in of_data and value not in self.learned and size_of(value) % batch_size == 0
        ]
        outputs = {node.outputs[0] for node in layers}
        reached = self.upstream((value for node, _ in comparisons for value in node.inputs), until=outputs)
        self.data, self.layers, self.comparisons = data, layers, comparisons
        self.predictions = [node.outputs[0] for node in layers if node.outputs[0] in reached]
        self.inputs = [leaf for leaf in data if leaf in model]
        return bool(self.predictions) and all(size_of(value) % batch_size == 0 for value in self.predictions)

    @property
    def has_labels(self) -> bool:
        return bool(self.batch_size) and self.step.is_plain and not any(self.step.upstreams)

    @property
    def label_leaves(self) -> list[Value]:
        """Sample weights and rewards count too. An autoencoder has none."""
        behind = self.upstream(value for _, value in self.comparisons)
        return [leaf for leaf in self.data if leaf in behind and leaf not in self.inputs]

    @property
    def comparison(self) -> tuple[Node, Value]:
        """The first op that holds the predictions against the labels, and those labels."""
        own = self.downstream(self.label_leaves)
        return next((pair for pair in self.comparisons if pair[1] in own), self.comparisons[0])

    @property
    def trains_its_last_layer(self) -> bool:
        """An attack, a style transfer and a GAN's generator go on through a model that stays as it is."""
        tail = self.downstream(self.predictions)
        frozen = self.downstream(leaf for leaf in self.leaves if leaf.node and leaf.node.op == traits.READ)
        products = (node for node in self.nodes if node.op in traits.MIXES and node.outputs[0] in tail)
        return not any(value in frozen and value not in self.learned for node in products for value in node.inputs)

    @property
    def work(self) -> float:
        """In ops, as `Selection` counts it."""
        entries = sum(size_of(value) for node in self.nodes for value in node.inputs + node.outputs)
        return len(self.nodes) + entries / thresholds.ENTRIES_PER_OP

    @property
    def structure(self) -> str:
        """Equal for two steps whose leaves stand for each other."""
        return digest_of([node.op for node in self.nodes], [(leaf.shape, leaf.dtype.name) for leaf in self.leaves])

    def has_rows(self, value: Value) -> bool:
        return bool(value.shape and value.shape[0] == self.batch_size and tensors.is_numeric(value.dtype))

    def downstream(self, values: Iterable[Value]) -> set[Value]:
        reached = set(values)
        for node in self.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
        return reached

    def upstream(self, values: Iterable[Value], until: Collection[Value] = ()) -> set[Value]:
        reached = set(values)
        for node in reversed(self.nodes):
            if any(value in reached and value not in until for value in node.outputs):
                reached.update(node.inputs)
        return reached

    def run(self, given: Env, edits: dict[Value, Edit] | None = None, held: Collection[Value] = ()) -> Env:
        """Computes what follows from the given values. All else, and what is `held`, stays as it was recorded."""
        edits, env = edits or {}, dict(given)

        def known(value: Value) -> Any:
            return env[value] if value in env else recorded(value)

        env.update({value: edits[value](env) for value in given if value in edits})
        for node in self.nodes:
            if node.outputs[0] in given or node.outputs[0] in held or not any(v in env for v in node.inputs):
                continue
            inputs = [known(value) for value in node.inputs]
            if node.op in traits.STOPS:
                outputs = [tf.stop_gradient(inputs[0])]
            else:
                outputs = with_custom_gradient(node, inputs, known) if node.custom else execute(node, inputs)
            env.update(zip(node.outputs, outputs))
            env.update({value: edits[value](env) for value in node.outputs if value in edits})
        return env

    def run_tail(self, given: Env, edits: dict[Value, Edit] | None = None) -> Env:
        """From given predictions. Terms that do not pass through them, such as penalties, stay as they were."""
        return self.run(given, edits, held=self.learned - self.downstream(self.predictions))

    def loss(self, env: Env) -> Any:
        targets = [env[target] if target in env else recorded(target) for target in self.step.targets]
        return tf.add_n([tf.reduce_sum(tf.cast(target, tf.float64)) for target in targets])


def _may_be_data(leaf: Value) -> bool:
    made_here = (traits.DRAWS, traits.SHAPE_ONLY, traits.VARIABLE_ACCESS)
    if leaf.tensor is None or not tensors.is_numeric(leaf.dtype) or leaf.dtype.is_complex:
        return False
    is_made_here = leaf.node and any(leaf.node.op in ops for ops in made_here)
    return bool(leaf.shape and leaf.shape[0] >= _SMALLEST_BATCH and not is_made_here)
