"""Pairs of settings that differ on one axis, and whether they can be compared at all."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.config.axes import AXES, describe
from gradsleuth.diagnosis.compare.runs import Contrast
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Observation
from gradsleuth.results.rows import Group, Row

ACROSS_PLACES = ("env", "device")
_RANK = ("large", "not_kept", "small", "identical", "racing", "not_compared")


@dataclass
class Pair:
    """Two settings that differ on one axis. Across places each side has its own subject."""

    axis: str
    baseline: Row
    other: Row
    subjects: tuple[Subject, Subject]
    contrast: Contrast
    rows: list[Row]
    racing: bool = False  # The repeats of a side differ, though only by rounding.

    @property
    def has_tf32(self) -> bool:
        return "on" in (self.baseline.effective["tf32"], self.other.effective["tf32"])

    @property
    def conditions(self) -> str:
        """What else the two sides were run under."""
        skipped = (self.axis, *ACROSS_PLACES)
        sides = dict.fromkeys(describe(row.setting, skip=skipped) for row in (self.baseline, self.other))
        return " against ".join(sides) + (", with the same random numbers" if self.other.planned.equal_draws else "")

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
            baseline = baseline_of(subject, group, axis)
            if baseline and baseline is not group:
                pair = _paired(axis, (subject, subject), baseline, group)
                pairs[axis, pair.value].append(pair)
    return list(map(_at_equal_draws_if_possible, pairs.values()))


def baseline_of(subject: Subject, group: Group, axis: str) -> Group | None:
    """The same setting with this axis left alone.

    Equal draws are often the script's own, as in Keras's dropout. Runs that agree with those need no other baseline.
    """
    untouched = {axis: AXES[axis].untouched}
    key = subject.key_of(group.first, untouched)
    own = subject.groups.get(subject.key_of(group.first, untouched, equal_draws=False))
    if key in subject.groups or own is None or group.first.planned.between_places:
        return subject.groups.get(key)
    return own if subject.contrast(own.like(group.first), group.first).kind in ("identical", "small") else None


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
            yield subject, _between_places(axis, (baseline, subject))


def _between_places(axis: str, subjects: tuple[Subject, Subject]) -> list[Pair]:
    """The runs that triage made for this comparison if they can be compared, and otherwise those as written."""
    first, second = map(_neutral_group, subjects)
    neutral = [_paired(axis, subjects, first, second)] if first and second else []
    if any(pair.contrast.compared for pair in neutral):
        return neutral
    sides = itertools.product(*map(_plainest_groups, subjects))
    plain = [_paired(axis, subjects, a, b) for a, b in sides if a.first.setting["seed"] == b.first.setting["seed"]]
    return plain + neutral


def _neutral_group(subject: Subject) -> Group | None:
    groups = [group for group in subject.groups.values() if any(row.planned.between_places for row in group.rows)]
    return min(groups, key=lambda group: group.first.setting["determinism"] != "on", default=None)


def most_telling(pairs: list[Pair]) -> Pair:
    """Among the pairs with the most serious kind of difference, the one closest to the script as written."""

    def rank(pair: Pair) -> int:
        return _RANK.index("racing" if pair.racing and pair.contrast.kind == "small" else pair.contrast.kind)

    return min(pairs, key=lambda pair: (rank(pair), pair.subjects[0].plainness(pair.baseline)))


def _plainest_groups(subject: Subject) -> list[Group]:
    """The plainest runs without a seed and the plainest with one."""
    sides = ([row for row in subject.own if (row.setting["seed"] == "none") == unseeded] for unseeded in (True, False))
    return [subject.group_of(subject.plainest(side)) for side in sides if side]


def _varying(subject: Subject, group: Group) -> list[Group]:
    """The groups that show that these runs may not repeat."""
    if group.first.setting["seed"] == "none" and not subject.repeats_as_written:
        return [group, *subject.varying]
    # Two runs can agree by luck, so a race under any seed counts against every setting that does not cure it.
    races = [g for g in subject.varying if g.first.setting["seed"] != "none"]
    cured = group.first.effective["determinism"] == "on"
    lasting = [g for g in races if not cured or g.varies_only_when_cold or g.first.effective["determinism"] == "on"]
    return [*lasting, group] if group.divergence else lasting


def _only_rounds(subject: Subject, group: Group) -> bool:
    """Whether its repeats differ only by rounding, as in most races on a GPU. That cannot hide a mismatch."""
    if group.divergence is None or group.varies_only_when_cold or group.first.setting["seed"] == "none":
        return False
    return subject.contrast(group.divergence.base, group.divergence.other).kind == "small"


def _paired(axis: str, subjects: tuple[Subject, Subject], baseline: Group, other: Group) -> Pair:
    sides = [
        (subject, group, _varying(subject, group)) for subject, group in zip(subjects, (baseline, other), strict=True)
    ]
    unstable = [group for subject, group, varying in sides if not all(_only_rounds(subject, one) for one in varying)]
    base, racing = baseline.like(other.first), any(varying for _, _, varying in sides)
    if unstable:
        side = f" under {axis}={unstable[0].first.setting[axis]}" if len(unstable) == 1 else ""
        contrast = Contrast("not_compared", reason=f"identical runs already differ{side}")
    else:
        contrast = subjects[0].contrast(base, other.first)
    return Pair(axis, base, other.first, subjects, contrast, other.rows, racing)


def reported_already(pair: Pair) -> bool:
    """A None or NaN in the script's own mode has a finding of its own."""
    own = [pair.baseline] if pair.axis == "mode" else [pair.baseline, pair.other]
    seen = [row.observations.get(pair.contrast.at.id) for row in own if pair.contrast.at]
    broken = any(g.digest is None or g.non_finite for one in seen if one for g in one.gradients)
    return math.isinf(pair.contrast.relative) and broken
