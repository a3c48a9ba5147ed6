"""The gradients and updates of a run, as plain data. Arrays are samples, taken alike from all of one size."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from . import Site
from .arrays import Array


@dataclass(eq=False)
class Weight:
    number: int  # The same in each run of the script.
    name: str
    shape: tuple[int, ...]
    site: Site | None = None  # Where it, or its layer, was made.
    born: int = 0  # Zero if we did not see that.
    by_layer: bool = False
    in_tape: bool = False  # It was made while a tape recorded.
    trainable: bool = True
    initial: Array = None
    first: Array = None  # At its first use.
    moved: bool = False  # Since its first use.
    written_at: Site | None = None  # By the script itself, not by an optimizer.
    unread: bool = False  # Nothing has read it since its last update.
    listed: bool = False  # Some model or module has given it as one of its trainable weights.
    hidden_in: str = ""  # What holds it without listing it.
    missed_at: Site | None = None  # Where its holder's weights were listed before it was one of them.
    frozen_at: Site | None = None
    thawed_at: Site | None = None

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def was_loaded(self) -> bool:
        """Something set or trained it before its first use."""
        return self.initial is not None and self.first is not None and not same(self.initial, self.first)

    def has(self, value: Array) -> None:
        if self.first is None:
            self.first = value
        self.moved = self.moved or not same(self.first, value)


@dataclass(eq=False)
class Optimizer:
    name: str
    site: Site | None
    compiled: bool = False  # A Keras model got it.
    stateful: bool = False
    updated: set[Weight] = field(default_factory=set)
    updates: int = 0
    # The largest of its weights, before its first update and after its last.
    started_from: Array = None
    left_at: Array = None


@dataclass(eq=False)
class Fit:
    """A Keras model that is being trained, as the script sees it."""

    site: Site | None
    optimizer: Optimizer | None
    trainable: list[Weight]
    frozen: list[Weight]  # The others that a line of the script froze or thawed.
    thawed: list[Weight] = field(default_factory=list)  # Those that had been made trainable when it began.


@dataclass(eq=False)
class Taken:
    """One execution of a gradient call."""

    call: str
    step: int
    time: int
    site: Site | None
    loss: float
    norms: dict[Weight, float]  # Of the gradient, for each source that is a variable. NaN where it is not finite.
    gradients: dict[Weight, Array]
    values: dict[Weight, Array]
    others: list[Weight] = field(default_factory=list)  # Trainable, and read on the way, but no source.
    scaled: bool = False
    fit: Fit | None = None

    @property
    def id(self) -> str:
        return f"{self.call}@{self.step}"

    @property
    def norm(self) -> float:
        return float(np.sqrt(np.sum(np.square(list(self.norms.values())))))


@dataclass(eq=False)
class Applied:
    """One update by an optimizer."""

    time: int
    site: Site | None
    given: dict[Weight, Array]
    after: dict[Weight, Array]
    loss_scale: float = 1.0
    unscales: bool = False  # The optimizer itself divides by the loss scale.


@dataclass(eq=False)
class Penalty:
    """A regulariser, or a term that a layer gave to `add_loss`."""

    name: str
    site: Site | None
    weights: list[Weight]
    reached: bool = False  # A backward pass went through it.
    value: float | None = None


@dataclass(eq=False)
class ModalLayer:
    """A layer that acts otherwise in training."""

    name: str
    site: Site | None  # Where it ran in inference mode under a tape.
    block: list[Weight]
    trained: bool = False  # It also ran in training mode.


@dataclass
class Race:
    """In one run of a session, nothing orders this read of a weight and the write to it."""

    call: str
    weight: Weight
    reader: str
    writer: str


@dataclass
class History:
    weights: list[Weight] = field(default_factory=list)
    taken: list[Taken] = field(default_factory=list)
    applied: list[Applied] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    penalties: list[Penalty] = field(default_factory=list)
    modal_layers: list[ModalLayer] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    unseen: list[Site | None] = field(default_factory=list)

    def by_call(self) -> dict[str, list[Taken]]:
        calls: dict[str, list[Taken]] = {}
        for taken in self.taken:
            calls.setdefault(taken.call, []).append(taken)
        return calls

    def optimized(self) -> set[Weight]:
        return {weight for optimizer in self.optimizers for weight in optimizer.updated}

    def trained(self) -> set[Weight]:
        """The weights that have a gradient, and move or are given to an optimizer."""
        optimized = self.optimized()
        return {weight for taken in self.taken for weight in taken.norms if weight.moved or weight in optimized}


def same(first: Array, second: Array) -> bool:
    return bool(first.tobytes() == second.tobytes())


def cosine(first: Array, second: Array) -> float:
    """NaN where either has no direction."""
    if first.shape != second.shape:
        return float("nan")
    first, second = first.astype(np.float64), second.astype(np.float64)
    return float(np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second)))


def names_of(weights: list[Weight], shown: int = 3) -> str:
    more = len(weights) - shown
    return ", ".join(weight.name for weight in weights[:shown]) + (f" and {more} more" if more > 0 else "")
