"""The course of a training, by which two programs are compared, and the weights that one may be given."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import Record, Site
from .trajectory import Statistic as Statistic

COURSE = "course"  # Where an answer holds its `Course`.
# The samples of each source in a take's blob, in this order. One that was not seen is empty.
OWN, USED, GRADIENT, UPDATED, LAST = VIEWS = range(5)


@dataclass
class Part(Record):
    """One source of a gradient."""

    name: str
    shape: list[int]
    dtype: str
    norm: float | None = None  # Of its whole gradient. None where it got none. For `others`, of the value.
    number: int | None = None  # Counts the variables as they are made. None for a plain tensor.
    whole: str = ""  # The blob of its whole value, where that was kept.
    set_at: Site | None = None  # What made or last overwrote it before this step.
    updated_at: Site | None = None


@dataclass
class Take(Record):
    """One execution of a gradient call."""

    at: str
    opening: int  # Counts the outermost tapes, compiled calls and session runs.
    site: Site | None
    parts: list[Part]
    samples: str = ""
    loss: float | None = None
    restored_at: Site | None = None  # A checkpoint was read since the take before.
    after_leaving: bool = False
    under_xla: bool = False
    statistics: list[Statistic] = field(default_factory=list)


@dataclass
class Course(Record):
    takes: list[Take] = field(default_factory=list)
    others: list[Part] = field(default_factory=list)  # Drawn or loaded variables that the first take has no source in.
    cut_short: bool = False  # The script would have gone on.


@dataclass
class WeightOverride(Record):
    """As this opening begins, the variable gets these blobs, joined and then cut along their last axis."""

    opening: int
    number: int
    blobs: list[str]
    start: int = 0
