"""What a run that follows the gradients into the updates is asked, and what it gives."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import Record, Site
from .evidence import Evidence

TRAINING = "training"  # Where an answer holds its `Training`.


@dataclass
class Remedy(Record):
    """A cure, applied to the script from outside."""

    kind: str  # One of `hooks.remedies.REMEDIES`.
    amount: float = 0.0
    weights: list[int] = field(default_factory=list)  # By `Weight.number`.


@dataclass
class Suspicion(Record):
    evidence: Evidence
    message: str
    remedies: list[Remedy] = field(default_factory=list)
    waits: bool = False  # It rests on something that has not happened, which a longer run might see.


@dataclass
class Curve(Record):
    call: str
    losses: list[float]  # With their sign.


@dataclass
class Training(Record):
    suspicions: list[Suspicion]
    curves: list[Curve]
    moved: list[int]  # By `Weight.number`.
    unseen: list[Site | None]  # Updates whose values could not be read.

    def losses_at(self, call: str) -> list[float]:
        return next((curve.losses for curve in self.curves if curve.call == call), [])
