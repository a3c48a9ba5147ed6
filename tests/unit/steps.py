"""Builds a captured step by hand: no script, hook or process is involved."""

import numpy as np
import tensorflow as tf

from gradsleuth.backends.tensorflow import traits
from gradsleuth.backends.tensorflow.step.model import Backward, Custom, Node, Source, Step, Tape, Value, tick
from gradsleuth.backends.tensorflow.step.span import execute
from gradsleuth.records import Site


class Builder:
    """The first op is on line 1, the second on line 2, and so on."""

    def __init__(self):
        self.tape = Tape(None, True, tick())
        self.line = 0

    def value(self, array, node=None, dtype=None):
        tensor = tf.convert_to_tensor(array, dtype)
        value = Value(object(), tensor.dtype, tuple(tensor.shape), tick(), node)
        value.tensor = tensor
        if value.is_float and not np.isfinite(tensor).all():
            value.bad = "nan" if np.isnan(tensor).any() else "inf"
        return value

    def op(self, op, *inputs, on_tape=True, forward=None, **attrs):
        self.line += 1
        inputs = [item if isinstance(item, Value) else self.value(item) for item in inputs]
        tapes = (self.tape,) if on_tape else ()
        node = Node(op, attrs, inputs, tick(), Site("made.py", self.line), tapes, forward and forward.node)
        node.outputs = [self.value(tensor, node) for tensor in execute(node, [value.tensor for value in inputs])]
        return node.outputs[0]

    def custom(self, result, given, backward):
        """`result`, with `backward(upstream)` as its gradient for `given`."""
        node = Node(traits.CUSTOM, {}, [result, given], tick(), result.site, (self.tape,))
        node.custom, result.node.in_custom = Custom(result.node.time, result.site, "made"), True
        node.outputs = [self.value(result.tensor, node)]
        upstream, start = self.value(tf.ones_like(result.tensor)), tick()
        node.backward = Backward([upstream], [None, backward(upstream)], start)
        return node.outputs[0]

    def step(self, target, source, gradient=True, observed=None):
        """`gradient` is the value that the script got: None, a `Value`, or True where it does not matter.

        The oracle also needs it as an array, `observed`.
        """
        gradient = self.value(tf.zeros_like(source.tensor)) if gradient is True else gradient
        sources = [Source("w", source, source.dtype, False, False, gradient, 0, observed)]
        return Step("call@1", "gradient", Site("made.py", 99), self.tape, tick(), sources, [target], [None])
