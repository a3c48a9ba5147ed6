"""Goes through the steps of two programs, and tells what moves: the weights, a gradient or an update."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gradsleuth import thresholds
from gradsleuth.diagnosis.compare.pairing import Match, Twins
from gradsleuth.records import arrays
from gradsleuth.records.arrays import Array
from gradsleuth.records.course import GRADIENT, LAST, OWN, UPDATED, USED, Part
from gradsleuth.results import distance


@dataclass
class Moved:
    what: Literal["weights", "gradient", "update"]
    twins: Twins
    match: Match
    relative: float
    factor: float | None = None  # Of an update that has the reference's direction and another length.


@dataclass
class Walk:
    """Of one stream. A step is compared only if both sides take it at the same weights."""

    steps: list[Twins]
    same_point: float = thresholds.SAME_POINT
    moves: list[Moved] = field(default_factory=list)
    distances: dict[Twins, dict[str, float]] = field(default_factory=dict)  # Of the gradients, by variable.

    def __post_init__(self) -> None:
        self._errors: dict[tuple[int, ...], tuple[Array, Array]] = {}
        self._largest = 0.0
        before: Twins | None = None
        for twins in self.steps:
            if before and before.matches is twins.matches:
                self.moves += self._between(before, twins)
            before = twins if self._compare(twins) else None
        self.moves += self._between(before, None) if before else ()

    def _compare(self, twins: Twins) -> bool:
        if _of_weights(twins, USED) > self.same_point:
            return False
        gaps = [_of_gradient(twins, match) for match in twins.matches]
        sizes = [_norms(twins, match) for match in twins.matches]
        total = max(math.hypot(*(size[side] or 0.0 for size in sizes)) for side in (0, 1)) or 1.0
        shares = [
            gap if math.isinf(gap) else gap * max(one or 0.0 for one in size) / total
            for gap, size in zip(gaps, sizes, strict=True)
        ]
        # A gradient that is all rounding, as of a bias before a normalisation, is measured by a part of the whole.
        shown = (min(gap, share / thresholds.FAR) for gap, share in zip(gaps, shares, strict=True))
        self.distances[twins] = dict(zip(map(twins.name, twins.matches), shown, strict=True))
        overall, floor = math.hypot(*shares), _surely_rounding(twins)
        small_but_far = any(g > thresholds.FAR and s > floor / 10 for g, s in zip(gaps, shares, strict=True))
        if overall > floor or small_but_far:
            self.moves.append(Moved("gradient", twins, twins.matches[shares.index(max(shares))], overall))
        self._note_errors(twins, overall)
        return True

    def _note_errors(self, twins: Twins, overall: float) -> None:
        self._largest = max(self._largest, overall)
        for match in twins.matches:
            old, new = twins.views(match, GRADIENT)
            error, size = self._errors.get(tuple(match.new), (0.0, 0.0))
            if old.size and old.shape == new.shape and np.shape(error) in ((), old.shape):
                with np.errstate(all="ignore"):
                    self._errors[tuple(match.new)] = np.hypot(error, np.abs(old - new)), np.hypot(size, np.abs(old))

    def _between(self, before: Twins, after: Twins | None) -> Iterator[Moved]:
        """What the script itself brings to its next step decides. The first write after the gradient says why."""
        ends = [after.views(match, OWN) if after else before.views(match, LAST) for match in before.matches]
        gaps = [self._of_step(before, match, end) for match, end in zip(before.matches, ends, strict=True)]
        if not any(gaps):
            return
        match = before.matches[gaps.index(max(gaps))]
        start, updated = before.views(match, USED), before.views(match, UPDATED)
        updated = tuple(one if one.size else was for one, was in zip(updated, start, strict=True))
        if gap := self._of_step(before, match, updated):
            moves = [end - was for end, was in zip(updated, start, strict=True)]
            yield Moved("update", before, match, gap, _factor(*moves))
        elif after:
            yield Moved("weights", after, match, distance.relative(*([end] for end in after.views(match, OWN))))

    def _of_step(self, twins: Twins, match: Match, ends: tuple[Array, Array]) -> float:
        """How far apart the two moves are, or zero for rounding.

        Adam makes a full step of a gradient that is all rounding, so only entries whose gradients agreed count.
        """
        starts, parts = twins.views(match, USED), twins.new.parts(match.new)
        if parts[0].number is None or len({part.shape for part in (*starts, *ends)}) > 1:
            return 0.0
        tolerance = max(thresholds.SAME_UPDATE, thresholds.NOISE_MARGIN * self._largest)
        error, size = self._errors.get(tuple(match.new), (0.0, 0.0))
        agreed = error <= tolerance / 5 * size if np.shape(error) == starts[0].shape else not self._largest
        sure = np.broadcast_to(agreed, starts[0].shape)
        with np.errstate(all="ignore"):
            old, new = ((end - start)[sure] for end, start in zip(ends, starts, strict=True))
            gap = distance.relative([old], [new])
            last_bits = thresholds.UPDATE_ULPS * _last_bit(twins, match) * arrays.norm(starts[0][sure])
            return gap if gap > tolerance and (math.isinf(gap) or arrays.norm(old - new) > last_bits) else 0.0


def _last_bit(twins: Twins, match: Match) -> float:
    parts = twins.old.parts(match.old) + twins.new.parts(match.new)
    return max(thresholds.LAST_BIT.get(part.dtype, thresholds.LAST_BIT["float32"]) for part in parts)


def _surely_rounding(twins: Twins) -> float:
    parts = twins.old.take.parts + twins.new.take.parts
    return max(thresholds.SURELY_ROUNDING.get(part.dtype, thresholds.SURELY_ROUNDING_IN_SINGLE) for part in parts)


def _overall(pairs: list[tuple[Array, Array]]) -> float:
    return distance.relative([old for old, _ in pairs], [new for _, new in pairs])


def _norms(twins: Twins, match: Match) -> list[float | None]:
    sides = twins.old.parts(match.old), twins.new.parts(match.new)
    return [None if any(p.norm is None for p in side) else math.hypot(*(p.norm or 0.0 for p in side)) for side in sides]


def _of_gradient(twins: Twins, match: Match) -> float:
    """The samples may miss the rows that differ, so the whole norms count too."""
    old, new = _norms(twins, match)
    if old is None or new is None:
        return math.inf if old or new else 0.0
    return max(_overall([twins.views(match, GRADIENT)]), abs(old - new) / (max(old, new) or 1.0))


def _factor(old: Array, new: Array) -> float | None:
    sizes = arrays.norm(old), arrays.norm(new)
    parallel = all(sizes) and distance.relative([old / sizes[0]], [new / sizes[1]]) < thresholds.FAR
    return sizes[1] / sizes[0] if parallel else None


def trained_on_one_side(twins: Twins) -> Part | None:
    """A gradient that is all rounding does not count, nor what the other side may hold in another form."""
    left = twins.left_over()
    if all(left):
        return None
    total = math.hypot(*(part.norm or 0.0 for part in twins.old.take.parts))
    trained = [
        part
        for seen, lone in zip((twins.old, twins.new), left, strict=True)
        for index, part in enumerate(seen.take.parts)
        if part in lone and seen.view([index], UPDATED).size and (part.norm or 0.0) > _surely_rounding(twins) * total
    ]
    return max(trained, key=lambda part: part.norm or 0.0, default=None)


def start_gap(twins: Twins) -> float:
    return _of_weights(twins, OWN)


def _of_weights(twins: Twins, view: int) -> float:
    variables = [match for match in twins.matches if twins.new.parts(match.new)[0].number is not None]
    return _overall([twins.views(match, view) for match in variables])
