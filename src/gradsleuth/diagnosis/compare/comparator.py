"""Goes through the paired steps of two trajectories, and tells what differs: the weights, a gradient or an update."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gradsleuth import thresholds
from gradsleuth.diagnosis.compare.pairing import Match, StepPair
from gradsleuth.diagnosis.compare.steps import Part, View
from gradsleuth.records import Observation, arrays
from gradsleuth.records.arrays import Array
from gradsleuth.results import distance


@dataclass
class Difference:
    what: Literal["weights", "gradient", "update"]
    pair: StepPair
    match: Match
    relative: float
    factor: float | None = None  # Of an update that has the reference's direction and another length.

    @property
    def of_reference(self) -> float:
        """A gradient's distance over the reference's norm. `relative` is over the larger of the two norms."""
        sizes = [_norms(self.pair, match) for match in self.pair.matches]
        old, new = (math.hypot(*(size[side] or 0.0 for size in sizes)) for side in (0, 1))
        return self.relative * max(old, new) / old if old else self.relative


@dataclass
class Comparator:
    """Of one stream. A step is compared only if both sides take it at the same weights."""

    steps: list[StepPair]
    same_point: float = thresholds.SAME_POINT
    differences: list[Difference] = field(default_factory=list)
    distances: dict[StepPair, dict[str, float]] = field(default_factory=dict)  # Of the gradients, by variable.

    def __post_init__(self) -> None:
        self._errors: dict[tuple[int, ...], tuple[Array, Array]] = {}
        self._largest = 0.0
        before: StepPair | None = None
        for pair in self.steps:
            if before and before.matches is pair.matches:
                self.differences += self._between(before, pair)
            before = pair if self._compare(pair) else None
        self.differences += self._between(before, None) if before else ()

    def _compare(self, pair: StepPair) -> bool:
        if weight_distance(pair, "used") > self.same_point:
            return False
        found = gradient_distance(pair)
        self.distances[pair] = found.by_variable
        if found.worst:
            self.differences.append(Difference("gradient", pair, found.worst, found.overall))
        self._note_errors(pair, found.overall)
        return True

    def _note_errors(self, pair: StepPair, overall: float) -> None:
        self._largest = max(self._largest, overall)
        for match in pair.matches:
            old, new = pair.views(match, "gradient")
            error, size = self._errors.get(tuple(match.new), (0.0, 0.0))
            if old.size and old.shape == new.shape and np.shape(error) in ((), old.shape):
                with np.errstate(all="ignore"):
                    self._errors[tuple(match.new)] = np.hypot(error, np.abs(old - new)), np.hypot(size, np.abs(old))

    def _between(self, before: StepPair, after: StepPair | None) -> Iterator[Difference]:
        """What the script itself brings to its next step decides. The first write after the gradient says why."""
        ends = [after.views(match, "own") if after else before.views(match, "last") for match in before.matches]
        gaps = [self._of_step(before, match, end) for match, end in zip(before.matches, ends, strict=True)]
        if not any(gaps):
            return
        match = before.matches[gaps.index(max(gaps))]
        start, updated = before.views(match, "used"), before.views(match, "updated")
        updated = tuple(one if one.size else was for one, was in zip(updated, start, strict=True))
        if gap := self._of_step(before, match, updated):
            moves = [end - was for end, was in zip(updated, start, strict=True)]
            yield Difference("update", before, match, gap, factor(*moves))
        elif after:
            yield Difference("weights", after, match, distance.relative(*([end] for end in after.views(match, "own"))))

    def _of_step(self, pair: StepPair, match: Match, ends: tuple[Array, Array]) -> float:
        """How far apart the two moves are, or zero for rounding.

        Adam makes a full step of a gradient that is all rounding, so only entries whose gradients agreed count.
        """
        starts, parts = pair.views(match, "used"), pair.new.parts(match.new)
        if parts[0].number is None or len({part.shape for part in (*starts, *ends)}) > 1:
            return 0.0
        tolerance = max(thresholds.SAME_UPDATE, thresholds.NOISE_MARGIN * self._largest)
        error, size = self._errors.get(tuple(match.new), (0.0, 0.0))
        agreed = error <= tolerance / 5 * size if np.shape(error) == starts[0].shape else not self._largest
        sure = np.broadcast_to(agreed, starts[0].shape)
        with np.errstate(all="ignore"):
            old, new = ((end - start)[sure] for end, start in zip(ends, starts, strict=True))
            gap = distance.relative([old], [new])
            last_bits = thresholds.UPDATE_ULPS * _last_bit(pair, match) * arrays.norm(starts[0][sure])
            return gap if gap > tolerance and (math.isinf(gap) or arrays.norm(old - new) > last_bits) else 0.0


@dataclass
class StepDistance:
    overall: float
    by_variable: dict[str, float]
    worst: Match | None  # None if all of it is surely rounding.


def gradient_distance(pair: StepPair) -> StepDistance:
    """The one rule for rounding. What goes past it may still be rounding, if the script's measured noise says so."""
    gaps = [_of_gradient(pair, match) for match in pair.matches]
    sizes = [_norms(pair, match) for match in pair.matches]
    total = max(math.hypot(*(size[side] or 0.0 for size in sizes)) for side in (0, 1)) or 1.0
    shares = [
        gap if math.isinf(gap) else gap * max(one or 0.0 for one in size) / total
        for gap, size in zip(gaps, sizes, strict=True)
    ]
    # A gradient that is all rounding, as of a bias before a normalisation, is measured by a part of the whole.
    shown = (min(gap, share / thresholds.FAR) for gap, share in zip(gaps, shares, strict=True))
    overall, floor = math.hypot(*shares), _surely_rounding(pair)
    small_but_far = any(g > thresholds.FAR and s > floor / 10 for g, s in zip(gaps, shares, strict=True))
    worst = pair.matches[shares.index(max(shares))] if overall > floor or small_but_far else None
    return StepDistance(overall, dict(zip(map(pair.name, pair.matches), shown, strict=True)), worst)


def step_distance(first: Observation, second: Observation) -> float:
    """From the records alone: the largest relative change of the loss, the gradient's norm or its direction."""
    sizes = zip(first.sizes, second.sizes, strict=True)
    pairs = [*(([one], [other]) for one, other in sizes), (first.projections, second.projections)]
    return max(distance.relative([np.array(one)], [np.array(other)]) for one, other in pairs)


def _last_bit(pair: StepPair, match: Match) -> float:
    parts = pair.old.parts(match.old) + pair.new.parts(match.new)
    return max(thresholds.last_bit(part.dtype) for part in parts)


def _surely_rounding(pair: StepPair) -> float:
    parts = pair.old.sources + pair.new.sources
    floors = (thresholds.SURELY_ROUNDING.get(part.dtype, thresholds.SURELY_ROUNDING_IN_SINGLE) for part in parts)
    return max(floors, default=0.0)


def _overall(pairs: list[tuple[Array, Array]]) -> float:
    return distance.relative([old for old, _ in pairs], [new for _, new in pairs])


def _norms(pair: StepPair, match: Match) -> list[float | None]:
    sides = pair.old.parts(match.old), pair.new.parts(match.new)
    return [None if any(p.norm is None for p in side) else math.hypot(*(p.norm or 0.0 for p in side)) for side in sides]


def _of_gradient(pair: StepPair, match: Match) -> float:
    """The samples may miss the rows that differ, so the whole norms count too."""
    old, new = _norms(pair, match)
    if old is None or new is None:
        return math.inf if old or new else 0.0
    return max(_overall([pair.views(match, "gradient")]), abs(old - new) / (max(old, new) or 1.0))


def factor(old: Array, new: Array) -> float | None:
    """How many times as long the new one is, if both point the same way."""
    sizes = arrays.norm(old), arrays.norm(new)
    parallel = all(sizes) and distance.relative([old / sizes[0]], [new / sizes[1]]) < thresholds.FAR
    return sizes[1] / sizes[0] if parallel else None


def trained_on_one_side(pair: StepPair) -> Part | None:
    """A gradient that is all rounding does not count, nor what the other side may hold in another form."""
    left = pair.left_over()
    if all(left):
        return None
    total = math.hypot(*(part.norm or 0.0 for part in pair.old.sources))
    trained = [
        part
        for seen, lone in zip((pair.old, pair.new), left, strict=True)
        for index, part in enumerate(seen.sources)
        if part in lone and seen.view([index], "updated").size and (part.norm or 0.0) > _surely_rounding(pair) * total
    ]
    return max(trained, key=lambda part: part.norm or 0.0, default=None)


def start_gap(pair: StepPair) -> float:
    return weight_distance(pair, "own")


def weight_distance(pair: StepPair, view: View) -> float:
    variables = [match for match in pair.matches if pair.new.parts(match.new)[0].number is not None]
    return _overall([pair.views(match, view) for match in variables])
