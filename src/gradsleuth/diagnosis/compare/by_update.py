"""Compares two programs update by update, where they split a batch differently over replicas or micro-batches."""

import dataclasses
import math

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis import splits, term_weights
from gradsleuth.analysis.splits import Split
from gradsleuth.analysis.term_weights import WeighedTerm, is_near, times, which_is
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.diagnosis.compare import comparator
from gradsleuth.diagnosis.compare.comparator import Difference
from gradsleuth.diagnosis.compare.pairing import StepPair, Stream
from gradsleuth.diagnosis.compare.steps import ComparedStep, Part, View
from gradsleuth.records import arrays
from gradsleuth.records.arrays import Array
from gradsleuth.records.evidence import LossTerms
from gradsleuth.records.trajectory import Weight
from gradsleuth.results import distance, phrases
from gradsleuth.results.findings import Parting, Spot


def merged(old: tuple[Stream, Trajectory], new: tuple[Stream, Trajectory]) -> tuple[Stream, Stream]:
    """With one step for each update, unless the two take their gradients alike."""
    updates = _updates_of(*old), _updates_of(*new)
    if not all(updates):
        return old[0], new[0]
    counts = {_gradients_before(stream, side[0]) for (stream, _), side in zip((old, new), updates, strict=True)}
    if len(counts) == 1 and all(side[0].replicas == 1 for side in updates):
        return old[0], new[0]
    given = all(side[0].update.optimizer for side in updates)
    return _merged(*old, updates[0], given), _merged(*new, updates[1], given)


def _updates_of(stream: Stream, trajectory: Trajectory) -> list[Split]:
    own = {id(step.seen) for step in stream}
    found = (split for updates in splits.of(trajectory) for split in updates if id(split.parts[0].seen) in own)
    return sorted(found, key=lambda split: split.parts[0].seen.time)


def _gradients_before(stream: Stream, split: Split) -> int:
    return sum(step.seen.time < split.update.record.time for step in stream)


def _merged(stream: Stream, trajectory: Trajectory, updates: list[Split], given: bool) -> Stream:
    by_observation = {id(step.seen): step for step in stream}
    steps = []
    for number, split in enumerate(updates, 1):
        first, last = (by_observation[id(split.steps[end].seen)] for end in (0, -1))
        sources = []
        for start, end in zip(first.sources, last.sources, strict=True):
            gradient = None if start.number is None else _gradient(split, trajectory.weights[start.number], given)
            sources.append(_with_gradient(start, end, gradient))
        steps.append(ComparedStep(split.parts[0].seen, sources, number, split))
    return steps


def _gradient(split: Split, weight: Weight, given: bool) -> Array | None:
    if given:
        return split.given(weight)
    shares = np.array(_shares(split))
    parts = zip(shares / np.mean(shares), split.parts, strict=True)
    found = [share * part.gradients[weight] for share, part in parts if weight in part.gradients]
    return np.sum(found, 0) if found else None


def _with_gradient(start: Part, end: Part, gradient: Array | None) -> Part:
    """Only samples can be summed, so the norm is theirs."""
    samples = dict(end.samples)
    samples["own"], samples["used"] = start.samples["own"], start.samples["used"]
    samples["gradient"] = np.zeros(0) if gradient is None else gradient
    norm = None if gradient is None else arrays.norm(gradient)
    return dataclasses.replace(start, samples=samples, norm=norm, updated_at=end.updated_at)


def allow_for_the_rate(steps: list[StepPair]) -> None:
    """One side may divide its rate where the other divides its gradient. This brings both to one scale."""
    old, new = (steps[0].old.split, steps[0].new.split) if steps else (None, None)
    ratio = _ratio(steps[0], "gradient") if old and new else None
    if not (old and new and ratio):
        return
    if old.update.optimizer and new.update.optimizer:
        rates = old.update.record.rate or 1.0, new.update.record.rate or 1.0
        wanted = 1.0 if is_near(ratio * rates[1] / rates[0], 1) else ratio
    else:
        moves = _ratio(steps[0], "updated") or 1.0
        wanted = 1.0 if is_near(moves, 1) else moves
    if is_near(wanted, ratio):
        return
    for part in (part for pair in steps for part in pair.new.sources if part.norm is not None):
        part.samples["gradient"] = part.samples["gradient"] * (wanted / ratio)
        part.norm = arrays.norm(part.samples["gradient"])


def _ratio(pair: StepPair, view: View) -> float | None:
    """Of the new side's gradient or move to the old one's, if they point the same way."""
    sides: tuple[list[Array], list[Array]] = [np.zeros(0)], [np.zeros(0)]
    for match in pair.matches:
        views, starts = pair.views(match, view), pair.views(match, "used")
        if views[0].size and views[0].shape == views[1].shape:
            for side, end, start in zip(sides, views, starts, strict=True):
                side.append(end if view == "gradient" else end - start)
    return comparator.factor(*map(np.concatenate, sides))


def is_split(pair: StepPair) -> bool:
    return any(step.split and len(step.split.parts) > 1 for step in (pair.old, pair.new))


def described(split: Split) -> str:
    counts = {"replicas": split.replicas, "micro-batches": split.micro_batches}
    return " with ".join(f"{count} {name}" for name, count in counts.items() if count > 1) or "one batch"


def parting_of(difference: Difference, parts: tuple[list[LossTerms], list[LossTerms]]) -> Parting | str:
    """`parts` has the terms of each side's parts, if they were traced. A text says why the two cannot be compared."""
    pair = difference.pair
    old, new = pair.old.split, pair.new.split
    assert old and new
    ours, theirs = (
        term_weights.weigh(terms, _shares(split)) if terms else {}
        for terms, split in zip(parts, (old, new), strict=True)
    )
    factors = {key: term_weights.factor(theirs[key], ours[key]) for key in theirs if key in ours}
    ratio = _ratio(pair, "gradient")
    if ratio is None and factors and is_near(min(factors.values()), max(factors.values())):
        ratio = next(iter(factors.values()))  # Draws or batch statistics blur it.
    counts = max(old.replicas, new.replicas), max(old.micro_batches, new.micro_batches)
    wrong = {key: factor for key, factor in factors.items() if not math.isclose(factor, 1, rel_tol=thresholds.FAR)}
    uneven = max(theirs, key=lambda key: theirs[key].unevenness, default=None)
    key = max(wrong, key=lambda key: not theirs[key].is_penalty, default=None)
    effect = f"At the same weights, that changes the gradient {phrases.size(difference.of_reference)}."
    cause = "scaling"
    if ratio and not math.isclose(ratio, 1, rel_tol=thresholds.FAR):
        detail = f"Each update is {times(ratio)} times the reference's{which_is(ratio, *counts)}."
    elif key:
        what = "A penalty" if theirs[key].is_penalty else "A term of the loss"
        detail = f"{what} weighs {times(wrong[key])} times the reference's{which_is(wrong[key], *counts)}. {effect}"
    elif uneven and theirs[uneven].unevenness > 1 + thresholds.FAR:
        key, size = uneven, times(theirs[uneven].unevenness)
        detail = f"Its parts differ in size, and entries weigh up to {size} times as much in some of them. {effect}"
    elif draws := next((part.draws_at for side in parts for part in side if part.draws_at), None):
        return f"{described(new)} draw other random numbers than {described(old)} (line {draws.line})"
    else:
        cause = "forward"
        detail = (
            f"Summed over {described(new)}, the gradient differs from that of {described(old)} "
            f"{phrases.size(difference.of_reference)}, and no factor explains that. Batch statistics differ between "
            "the parts of a batch; otherwise the ops or the data differ."
        )
    spots = [
        Spot(site=split.update.record.site if cause == "scaling" else split.parts[0].seen.site) for split in (old, new)
    ]
    if key and not _scaled_outside_the_loss(old, new, wrong.get(key)):
        right = [theirs[other] for other in factors if other not in wrong]
        spots = [_spot(ours.get(key), [], True), _spot(theirs[key], right, wrong.get(key, 2) > 1)]
    parting = Parting(step=pair.new.step, cause=cause, old=spots[0], new=spots[1], detail=detail)
    parting.variable, parting.relative = pair.name(difference.match), distance.finite_or_none(difference.relative)
    parting.of_reference = distance.finite_or_none(difference.of_reference)
    return parting


def _shares(split: Split) -> list[float]:
    return split.shares or [1.0] * len(split.parts)


def _scaled_outside_the_loss(old: Split, new: Split, factor: float | None) -> bool:
    ratio = float(np.mean(_shares(new)) / np.mean(_shares(old)))
    return factor is not None and is_near(factor, ratio)


def _spot(term: WeighedTerm | None, right: list[WeighedTerm], too_large: bool) -> Spot:
    op, site = term_weights.blame(term, right, too_large) if term else (None, None)
    return Spot(op=op, site=site)
