"""What the hooks on variables, optimizers and models publish."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .events import Lasting


@dataclass
class VariableMade:
    variable: Any


@dataclass
class VariableWritten:
    """By `assign` and its like, outside any optimizer. A listener may have the write skipped."""

    variable: Any
    is_skipped: bool = False


@dataclass
class VariableRead:
    """Outside any optimizer."""

    variable: Any


class Restoring:
    """A checkpoint or a saved model is about to be read."""


@dataclass
class OptimizerMade:
    optimizer: Any


@dataclass
class Applying(Lasting):
    """The outermost call that gives gradients to an optimizer. A listener may put another optimizer in its place."""

    optimizer: Any
    gradients: list[Any]  # None each, where the optimizer takes them itself.
    variables: list[Any]
    loss_scale: Any = None
    unscales: bool = False
    global_step: Any = None


@dataclass
class WeightAdded:
    """Keras 3 may make the TensorFlow variable behind it only later."""

    variable: Any


@dataclass
class WeightsListed:
    """A model or module was asked for its trainable weights."""

    owner: Any
    weights: list[Any]


@dataclass
class TrainableSet(Lasting):
    layer: Any


@dataclass
class OptimizerCompiled:
    optimizer: Any


@dataclass
class Fitting(Lasting):
    model: Any


@dataclass
class PenaltyDeclared:
    layer: Any
    regularizer: Any
    variable: Any


@dataclass
class PenaltyComputed:
    """By a regulariser, or by a layer for `add_loss`. The script gets `value`, which a listener may replace."""

    maker: Any
    value: Any
    added: bool = False


@dataclass
class PenaltiesRead:
    pass


@dataclass
class ModelCalled:
    model: Any
    given: Any
    training: Any


@dataclass
class ModalLayerRan:
    layer: Any
    training: Any
