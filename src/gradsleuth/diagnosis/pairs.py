"""Pairs of settings that differ on one axis, and whether they can be compared at all."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.plan.axes import AXES
from gradsleuth.probe.records import Observation
from gradsleuth.results.contrast import Contrast
from gradsleuth.results.rows import Group, Row

ACROSS_PLACES = ("env", "device")
_RANK = ("large", "not_kept", "small", "identical", "not_compared")


@dataclass
class Pair:
    """Two settings that differ on one axis. Across places each side has its own subject."""

    axis: str
    baseline: Row
    other: Row
    subjects: tuple[Subject, Subject]
    contrast: Contrast
    rows: list[Row]

    @property
    def value(self) -> str:
        return self.other.setting[self.axis]

    @property
    def at(self) -> Observation:
        """Where the two differ."""
        assert self.contrast.at is not None
        return self.contrast.at

    @property
    def steps_of_the_call(self) -> list[str]:
        return [seen.id for seen in self.baseline.observations.values() if seen.call == self.at.call]


def within(subject: Subject) -> list[list[Pair]]:
    """For each value of each axis, the pairs that set it against the script as written."""
    pairs: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for axis in (axis for axis in AXES if axis not in (*ACROSS_PLACES, "seed")):
        for group in subject.groups.values():
            baseline = subject.groups.get(subject.key_of(group.first, **{axis: AXES[axis].untouched}))
            if baseline and baseline is not group:
                pair = _paired(axis, (subject, subject), baseline, group)
                pairs[axis, pair.value].append(pair)
    return list(map(_at_equal_draws_if_possible, pairs.values()))


def _at_equal_draws_if_possible(pairs: list[Pair]) -> list[Pair]:
    equal = [pair for pair in pairs if pair.other.planned.equal_draws and pair.contrast.compared]
    return equal or pairs


def across_places(subjects: list[Subject]) -> Iterator[tuple[Subject, list[Pair]]]:
    """Each device against the first of its environment, and each environment against the one before."""
    for index, subject in enumerate(subjects):
        same_env = [s for s in subjects[:index] if s.place.env == subject.place.env]
        same_device = [s for s in subjects[:index] if s.place.device == subject.place.device]
        axis, baseline = ("device", same_env[0]) if same_env else ("env", same_device[-1] if same_device else None)
        if baseline:
            rows = itertools.product(_references(baseline), _references(subject))
            groups = [
                (baseline.group_of(a), subject.group_of(b)) for a, b in rows if a.setting["seed"] == b.setting["seed"]
            ]
            yield subject, [_paired(axis, (baseline, subject), *sides) for sides in groups]


def most_telling(pairs: list[Pair]) -> Pair:
    """The plainest of those that differ most in kind."""
    return min(pairs, key=lambda pair: (_RANK.index(pair.contrast.kind), pair.subjects[0].plainness(pair.baseline)))


def _references(subject: Subject) -> list[Row]:
    """The plainest run without a seed and the plainest with one."""
    sides = ([row for row in subject.own if (row.setting["seed"] == "none") == unseeded] for unseeded in (True, False))
    rows = [subject.plainest(side) for side in sides if side]
    return [row for row in rows if _why_unstable(subject, subject.group_of(row)) is None]


def _why_unstable(subject: Subject, group: Group) -> str | None:
    unseeded = group.first.setting["seed"] == "none"
    # A race can hide in two runs, so one that shows under any seed disqualifies all runs that allow it.
    races = [g for g in subject.varying if g.first.setting["seed"] != "none"]
    racy = any(g.varies_only_when_cold or g.first.effective["determinism"] == "on" for g in races) or (
        races and group.first.effective["determinism"] != "on"
    )
    if group.divergence or racy or (unseeded and not subject.repeats_as_written):
        return "the runs do not repeat"
    return None


def _paired(axis: str, subjects: tuple[Subject, Subject], baseline: Group, other: Group) -> Pair:
    unstable = _why_unstable(subjects[0], baseline) or _why_unstable(subjects[1], other)
    base = baseline.like(other.first)
    contrast = Contrast("not_compared", reason=unstable) if unstable else subjects[0].contrast(base, other.first)
    return Pair(axis, base, other.first, subjects, contrast, other.rows)


def reported_already(pair: Pair) -> bool:
    """A None or NaN in the script's own mode has a finding of its own."""
    own = [pair.baseline] if pair.axis == "mode" else [pair.baseline, pair.other]
    seen = [row.observations.get(pair.contrast.at.id) for row in own if pair.contrast.at]
    broken = any(g.digest is None or g.non_finite for one in seen if one for g in one.gradients)
    return math.isinf(pair.contrast.relative) and broken
