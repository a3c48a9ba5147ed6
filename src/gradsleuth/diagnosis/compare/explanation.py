"""Puts a comparison of two programs into words."""

import math

import numpy as np

from gradsleuth import thresholds
from gradsleuth.diagnosis.compare import frontier
from gradsleuth.diagnosis.compare.comparator import Comparator, Difference, gradient_distance, start_gap
from gradsleuth.diagnosis.compare.pairing import StepPair
from gradsleuth.diagnosis.compare.statistics import Apart
from gradsleuth.diagnosis.compare.steps import ComparedStep, Part
from gradsleuth.records import Site
from gradsleuth.records.evidence import Tensor, Trace
from gradsleuth.results import distance, phrases
from gradsleuth.results.findings import Agreement, Parting, Spot

_LOST = {"weights": "the weights", "data": "the data position", "draws": "the random number generator"}
_CAUSES = {
    "weights": "A variable that is not differentiated has another value",
    "data": "The data differ",
    "draws": "The random numbers differ",
    "forward": "The forward pass differs",
    "backward": "The forward values are equal, and the backward pass differs",
}


def _spot(tensor: Tensor | None, otherwise: Site | None) -> Spot:
    op = tensor and (tensor.op or tensor.origin)
    return Spot(op=op if op and op != "drawn" else None, site=(tensor and tensor.site) or otherwise)


def parting_of(difference: Difference, traces: tuple[Trace, Trace] | None, noise: float = 0.0) -> Parting:
    pair, match = difference.pair, difference.match
    old, new = pair.old.parts(match.old)[0], pair.new.parts(match.new)[0]
    name, size = pair.name(match), phrases.size(difference.relative)
    if difference.what == "weights":
        cause, state, spots = "weights", _LOST["weights"], (Spot(site=old.set_at), Spot(site=new.set_at))
        detail = f"Everything agreed until then, but at the start of this step {name} differs {size}."
    elif difference.what == "update":
        cause, spots = "update", (Spot(site=old.updated_at), Spot(site=new.updated_at or pair.new.seen.site))
        state = "the learning rate schedule" if difference.factor else "the optimizer's slots"
        how = (
            f"goes the same way and {difference.factor:.3g} times as far, as with another learning rate"
            if difference.factor
            else f"differs {size}, so the optimizer's rule or its state differs"
        )
        detail = f"The gradients agree, but the update of {name} {how}."
    else:
        cause, spots, detail = _of_a_gradient(difference, traces, noise)
        state, name = _LOST.get(cause, ""), _furthest(pair)
    parting = Parting(step=pair.new.step, cause=cause, variable=name, old=spots[0], new=spots[1], detail=detail)
    parting.relative, parting.state = distance.finite_or_none(difference.relative), state
    if difference.what == "gradient":
        parting.of_reference = distance.finite_or_none(difference.of_reference)
    return parting


def _furthest(pair: StepPair) -> str:
    """By the same measure as the table of distances."""
    return max(gradient_distance(pair).by_variable.items(), key=lambda item: item[1])[0]


def _of_a_gradient(
    difference: Difference, traces: tuple[Trace, Trace] | None, noise: float
) -> tuple[str, tuple[Spot, Spot], str]:
    pair, match = difference.pair, difference.match
    steps = pair.old.seen, pair.new.seen
    tolerance = min(
        max(thresholds.SAME_TENSOR, thresholds.NOISE_MARGIN * noise), difference.relative / 10, thresholds.FAR
    )
    found = frontier.find(*traces, (match.old, match.new), tolerance) if traces else None
    effect = (
        f"At the same weights, the gradient differs {phrases.size(difference.of_reference)}"
        f"{' of the norm of the reference gradient' if 0.01 <= difference.of_reference < math.inf else ''}. "
        f"{_furthest(pair)} differs most."
    )
    if found:
        spots = _spot(found.old, steps[0].site), _spot(found.new, steps[1].site)
        if found.cause == "data":  # A layer's line is where it was built, which says nothing of its input.
            for spot, step in zip(spots, steps, strict=True):
                spot.site = step.site if spot.site and spot.site.layer else spot.site
        ops = f", first at {spots[1].op}" if spots[1].op else ""
        ops += f" where the reference has {spots[0].op}" if ops and spots[0].op not in (None, spots[1].op) else ""
        return found.cause, spots, f"{_CAUSES[found.cause]}{ops}. {effect}"
    same_loss = math.isclose(steps[0].target or 0.0, steps[1].target or 0.0, rel_tol=thresholds.SAME_TENSOR)
    draws = [
        next((one for one in trace.tensors if one.random or one.origin == "drawn"), None) for trace in traces or ()
    ]
    if not same_loss and any(draws) and ("xla" in steps[0].executed) != ("xla" in steps[1].executed):
        spots = _spot(draws[0], steps[0].site), _spot(draws[1], steps[1].site)
        return "draws", spots, f"Only one side runs under XLA, which draws other random numbers. {effect}"
    why = "The loss agrees, and the backward pass differs" if same_loss else "The loss differs, by its ops or inputs"
    spots = Spot(site=steps[0].site), Spot(site=steps[1].site)
    return "backward" if same_loss else "forward", spots, f"{why}; no trace shows at which op. {effect}"


def of_statistics(apart: Apart) -> Parting:
    gap = distance.relative([np.array(apart.old.values)], [np.array(apart.new.values)])
    return Parting(
        step=apart.pair.new.step,
        cause="weights",
        variable=apart.new.name,
        old=Spot(site=apart.old.site),
        new=Spot(site=apart.new.site),
        detail=f"The gradients agree, but {apart.new.name}, which the forward pass keeps, differs {phrases.size(gap)}.",
        state="the moving statistics",
    )


def of_a_lone_variable(pair: StepPair, part: Part) -> Parting:
    in_old = any(part is one for one in pair.old.sources)
    here, there = Spot(site=part.updated_at), Spot(site=(pair.new if in_old else pair.old).seen.site)
    return Parting(
        step=pair.new.step,
        cause="update",
        variable=part.name,
        old=here if in_old else there,
        new=there if in_old else here,
        detail=f"The gradients agree, but only {'the reference' if in_old else 'this one'} trains {part.name}.",
    )


def early_end(old: ComparedStep, new: ComparedStep) -> Parting:
    """From the last step of each side."""
    return Parting(
        step=min(old.step, new.step) + 1,
        cause="data",
        old=Spot(site=old.seen.site),
        new=Spot(site=new.seen.site),
        detail=f"It takes {phrases.count(new.step, 'step')}, and the reference takes {old.step}.",
    )


def blame_the_restore(parting: Parting, steps: list[StepPair], at: StepPair) -> None:
    """State that only one side has read from a checkpoint was lost there."""
    for pair in reversed(steps[: steps.index(at) + 1]):
        restore = pair.new.seen.restored_at
        if restore and not pair.old.seen.restored_at and pair is not steps[0] and parting.state:
            parting.lost = parting.state
            parting.detail += f" The restore on line {restore.line} did not bring back {parting.state}."
            if parting.cause in ("weights", "update"):
                parting.new = Spot(site=restore)
            return


def with_distances(agreement: Agreement, compared: Comparator) -> Agreement:
    """Where a step takes several gradients, the largest distance."""
    by_step: dict[int, dict[str, float]] = {}
    for pair, gaps in compared.distances.items():
        known = by_step.setdefault(pair.new.step, {})
        known.update({name: max(gap, known.get(name, 0.0)) for name, gap in gaps.items()})
    names = list(dict.fromkeys(name for gaps in by_step.values() for name in gaps))
    agreement.steps = list(by_step)
    brought = {pair.new.step: min(start_gap(pair), 2.0) for pair in reversed(compared.distances)}
    agreement.weights = [
        brought[step] if index else 0.0 for index, step in enumerate(by_step)
    ]  # The start is a remark.
    agreement.distances = {name: [min(gaps.get(name, 0.0), 2.0) for gaps in by_step.values()] for name in names}
    return agreement
