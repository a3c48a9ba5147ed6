"""Compares two runs of one script step by step, for as long as their weights are equal."""

import math
from dataclasses import dataclass, field
from typing import Literal

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import Lookup
from gradsleuth.diagnosis.compare import comparator, steps
from gradsleuth.diagnosis.compare.pairing import Match, StepPair
from gradsleuth.records import Observation
from gradsleuth.results import distance
from gradsleuth.results.findings import Distance
from gradsleuth.results.rows import Row


@dataclass
class Contrast:
    """`small` is within rounding. `large` needs a diagnosis before it can be called a mismatch.

    `not_compared` is in the nature of the runs. `not_kept` is a limit of ours.
    """

    kind: Literal["identical", "small", "large", "not_compared", "not_kept"]
    at: Observation | None = None
    relative: float = 0.0
    variables: list[Distance] = field(default_factory=list)
    reason: str = ""
    later: "Contrast | None" = None  # After a large difference: the largest, in case that first one is rounding.

    @property
    def compared(self) -> bool:
        return self.kind not in ("not_compared", "not_kept")


def contrast(first: Row, second: Row, first_values: Lookup, second_values: Lookup) -> Contrast:
    found: list[Contrast] = []
    if first.digest != second.digest:
        for ours, theirs in first.differences(second):
            if _both_only_missing(ours, theirs):
                continue
            if ours.error or theirs.error:
                one = Contrast("not_compared", ours, reason="the backward pass raised an error")
            elif ours.thread and len(first.threads | second.threads) > 1:
                one = Contrast("not_compared", ours, reason="threads share out the work differently in each run")
            else:
                one = _of_one_step(ours, theirs, first_values, second_values)
            if not one.compared:
                found = found or [one]
                break
            found.append(one)
    large = [one for one in found if one.kind == "large"]
    if large:
        worst = max(large, key=lambda one: one.relative)
        large[0].later = None if worst is large[0] else worst
    return next(iter(large or found), Contrast("identical"))


def _of_one_step(ours: Observation, theirs: Observation, first_values: Lookup, second_values: Lookup) -> Contrast:
    not_kept = Contrast("not_kept", ours, reason="the values were not kept (`max_tensor_bytes`)")
    sides = steps.of_observation(ours, first_values), steps.of_observation(theirs, second_values)
    pair = StepPair(*sides, [Match([index], [index]) for index in range(len(ours.gradients))])
    if ours.weights != theirs.weights and not (ours.built_only or theirs.built_only):
        if first_values(ours.weights) is None or second_values(theirs.weights) is None:
            return not_kept
        alike = len(ours.gradients) == len(theirs.gradients)
        if not alike or comparator.weight_distance(pair, "used") > thresholds.EQUAL_WEIGHTS:
            return Contrast("not_compared", ours, reason="the weights differ")
    gap = distance.between(ours, theirs, first_values, second_values)
    if gap is None:
        return not_kept
    large = math.isinf(gap.relative) or comparator.gradient_distance(pair).worst
    return Contrast("large" if large else "small", ours, gap.relative, gap.variables)


def _both_only_missing(ours: Observation, theirs: Observation) -> bool:
    same = [g.digest is None for g in ours.gradients] == [g.digest is None for g in theirs.gradients]
    return same and (ours.built_only or theirs.built_only)
