"""Where a step's batch came from: the arrays and datasets that the script's statements made, and what each read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Iterable

import numpy as np

from ....records import Site
from ....records.arrays import Array

# The rows that are kept of any array: all of the first, and ever fewer of the later ones, which may be sorted by class.
# They do not depend on its length, so row n of two samples is the same row of both arrays.
_SAMPLED_ROWS = np.concatenate([np.arange(200), np.unique(np.geomspace(200, 2e6, 500).astype(int))])


def sampled_rows(length: int) -> Array:
    return _SAMPLED_ROWS[: np.searchsorted(_SAMPLED_ROWS, length)]


@dataclass(eq=False)
class Statement:
    """One statement of the user's, or the header of a compound one."""

    site: Site
    reads: set[str]  # Names whose values it uses. One that only gives a length or a shape is not among them.
    binds: set[str]
    attributes: set[str]
    stores_into: set[str]  # As `batch` in `batch[i] = ...`.
    indexes_by: set[str]
    slides: bool  # It cuts a window whose two ends share a name, as in `x[i : i + size]`.
    is_loop: bool
    executions: int = 0
    calls: int = 0  # In how many calls of its function it ran.
    caller: Site | None = None
    function: str = ""
    in_generator: bool = False


@dataclass(eq=False)
class Version:
    """An object, as one statement left it. Anything but an array or a dataset only passes its parents on."""

    site: Site
    statement: Statement
    parents: list[Version]
    rows: Array | None = None  # Of an array, at `sampled_rows`.
    length: int = 0
    dataset: Any = None


@dataclass
class Lineage:
    versions: list[Version] = field(default_factory=list)  # In the order in which they were made.
    used: set[Version] = field(default_factory=set)  # Those that training read, or that a generator gave.
    statements: list[Statement] = field(default_factory=list)

    def behind_the_batch(self) -> list[Version]:
        found = ancestors_of(self.used) | self.used
        return [version for version in self.versions if version in found]


def ancestors_of(versions: Iterable[Version]) -> set[Version]:
    found: set[Version] = set()
    pending = [parent for version in versions for parent in version.parents]
    while pending:
        version = pending.pop()
        if version not in found:
            found.add(version)
            pending += version.parents
    return found
