"""Halves a history, with its merges, until one point is left."""

from collections.abc import Callable, Sequence
from typing import Literal

Side = Literal["old", "new", "skipped"]


def narrow(parents: Sequence[Sequence[int]], side_of: Callable[[int], Side]) -> list[int]:
    """The points that may be the first on the new side. There are several only if all but the last were skipped.

    Each point comes after its parents. The first is known to be on the old side, and the last on the new.
    """
    ancestors: list[int] = []  # For each point, a bit for itself and for each point before it.
    for point, its_parents in enumerate(parents):
        ancestors.append(1 << point)
        for parent in its_parents:
            ancestors[point] |= ancestors[parent]
    known_new, skipped = len(parents) - 1, set[int]()
    suspects = ancestors[known_new] & ~1
    while True:
        depth = {n: (ancestors[n] & suspects).bit_count() for n in range(known_new + 1) if suspects >> n & 1}
        untried = [point for point in depth if point != known_new and point not in skipped]
        if not untried:
            return list(depth)
        # Broken commits come in stretches, so the next is as far from those as from the ends.
        marks = [0, depth[known_new], *(depth[point] for point in skipped if point in depth)]
        point = max(untried, key=lambda point: min(abs(depth[point] - mark) for mark in marks))
        side = side_of(point)
        if side == "new":
            known_new, suspects = point, suspects & ancestors[point]
        elif side == "old":
            suspects &= ~ancestors[point]
        else:
            skipped.add(point)


def in_a_row(count: int) -> list[list[int]]:
    """The parents in a history without merges."""
    return [[point - 1] if point else [] for point in range(count)]
