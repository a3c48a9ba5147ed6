"""Puts a comparison of two programs into words."""

import math

import numpy as np

from gradsleuth import thresholds
from gradsleuth.diagnosis.compare import frontier
from gradsleuth.diagnosis.compare.pairing import Seen, Twins
from gradsleuth.diagnosis.compare.statistics import Apart
from gradsleuth.diagnosis.compare.walk import Moved, Walk, start_gap
from gradsleuth.records import Site
from gradsleuth.records.course import Part
from gradsleuth.records.evidence import Tensor, Trace
from gradsleuth.results import distance, phrases
from gradsleuth.results.findings import Agreement, Parting, Spot

_LOST = {"weights": "the weights", "data": "the data position", "draws": "a generator"}
_CAUSES = {
    "weights": "A variable that is not differentiated has another value",
    "data": "The data differ",
    "draws": "The random draws differ",
    "forward": "The forward pass differs",
    "backward": "The forward values agree, and the backward pass differs",
}


def _spot(tensor: Tensor | None, otherwise: Site | None) -> Spot:
    op = tensor and (tensor.op or tensor.origin)
    return Spot(op=op if op and op != "drawn" else None, site=(tensor and tensor.site) or otherwise)


def parting_of(moved: Moved, traces: tuple[Trace, Trace] | None, noise: float = 0.0) -> Parting:
    twins, match = moved.twins, moved.match
    old, new = twins.old.parts(match.old)[0], twins.new.parts(match.new)[0]
    name, size = twins.name(match), phrases.size(moved.relative)
    if moved.what == "weights":
        cause, state, spots = "weights", _LOST["weights"], (Spot(site=old.set_at), Spot(site=new.set_at))
        detail = f"All agreed until then, but {name} begins this step with other values, apart {size}."
    elif moved.what == "update":
        cause, spots = "update", (Spot(site=old.updated_at), Spot(site=new.updated_at or twins.new.take.site))
        state = "the rate schedule" if moved.factor else "the optimizer's slots"
        how = (
            f"goes the same way and {moved.factor:.3g} times as far, as it would under another rate"
            if moved.factor
            else f"differs {size}, so the optimizer's rule or its slots differ"
        )
        detail = f"The gradients agree, but the update of {name} {how}."
    else:
        cause, spots, detail = _of_a_gradient(moved, traces, noise)
        state = _LOST.get(cause, "")
    parting = Parting(step=twins.new.step, cause=cause, variable=name, old=spots[0], new=spots[1], detail=detail)
    parting.relative, parting.state = distance.finite_or_none(moved.relative), state
    return parting


def _of_a_gradient(
    moved: Moved, traces: tuple[Trace, Trace] | None, noise: float
) -> tuple[str, tuple[Spot, Spot], str]:
    twins, match = moved.twins, moved.match
    takes = twins.old.take, twins.new.take
    tolerance = min(max(thresholds.SAME_TENSOR, thresholds.NOISE_MARGIN * noise), moved.relative / 10, thresholds.FAR)
    found = frontier.find(*traces, (match.old, match.new), tolerance) if traces else None
    effect = f"At equal weights that moves the gradient {phrases.size(moved.relative)}, most for {twins.name(match)}."
    if found:
        spots = _spot(found.old, takes[0].site), _spot(found.new, takes[1].site)
        ops = f", first at {spots[1].op}" if spots[1].op else ""
        ops += f" where the reference has {spots[0].op}" if ops and spots[0].op not in (None, spots[1].op) else ""
        return found.cause, spots, f"{_CAUSES[found.cause]}{ops}. {effect}"
    same_loss = math.isclose(takes[0].loss or 0.0, takes[1].loss or 0.0, rel_tol=thresholds.SAME_TENSOR)
    draws = [
        next((one for one in trace.tensors if one.random or one.origin == "drawn"), None) for trace in traces or ()
    ]
    if not same_loss and any(draws) and takes[0].under_xla != takes[1].under_xla:
        spots = _spot(draws[0], takes[0].site), _spot(draws[1], takes[1].site)
        return "draws", spots, f"Only one side runs under XLA, which draws other random numbers. {effect}"
    why = "The loss agrees, and the backward pass differs" if same_loss else "The loss differs, by its ops or inputs"
    spots = Spot(site=takes[0].site), Spot(site=takes[1].site)
    return "backward" if same_loss else "forward", spots, f"{why}; no trace shows at which op. {effect}"


def of_statistics(apart: Apart) -> Parting:
    gap = distance.relative([np.array(apart.old.values)], [np.array(apart.new.values)])
    return Parting(
        step=apart.twins.new.step,
        cause="weights",
        variable=apart.new.name,
        old=Spot(site=apart.old.site),
        new=Spot(site=apart.new.site),
        detail=f"The gradients agree, but {apart.new.name}, which the forward pass keeps, differs {phrases.size(gap)}.",
        state="the moving statistics",
    )


def of_a_lone_variable(twins: Twins, part: Part) -> Parting:
    in_old = any(part is one for one in twins.old.take.parts)
    here, there = Spot(site=part.updated_at), Spot(site=(twins.new if in_old else twins.old).take.site)
    return Parting(
        step=twins.new.step,
        cause="update",
        variable=part.name,
        old=here if in_old else there,
        new=there if in_old else here,
        detail=f"The gradients agree, but only {'the reference' if in_old else 'this one'} trains {part.name}.",
    )


def early_end(old: Seen, new: Seen) -> Parting:
    """From the last take of each side."""
    return Parting(
        step=min(old.step, new.step) + 1,
        cause="data",
        old=Spot(site=old.take.site),
        new=Spot(site=new.take.site),
        detail=f"All agreed until then, but it takes {phrases.count(new.step, 'step')} and the reference {old.step}.",
    )


def blame_the_restore(parting: Parting, steps: list[Twins], at: Twins) -> None:
    """State that only one side has read from a checkpoint was lost there."""
    for twins in reversed(steps[: steps.index(at) + 1]):
        restore = twins.new.take.restored_at
        if restore and not twins.old.take.restored_at and twins is not steps[0] and parting.state:
            parting.lost = parting.state
            parting.detail += f" The restore on line {restore.line} did not bring back {parting.state}."
            if parting.cause in ("weights", "update"):
                parting.new = Spot(site=restore)
            return


def with_distances(agreement: Agreement, walk: Walk) -> Agreement:
    """Where a step takes several gradients, the largest distance."""
    by_step: dict[int, dict[str, float]] = {}
    for twins, gaps in walk.distances.items():
        known = by_step.setdefault(twins.new.step, {})
        known.update({name: max(gap, known.get(name, 0.0)) for name, gap in gaps.items()})
    names = list(dict.fromkeys(name for gaps in by_step.values() for name in gaps))
    agreement.steps = list(by_step)
    brought = {twins.new.step: min(start_gap(twins), 2.0) for twins in reversed(walk.distances)}
    agreement.weights = [
        brought[step] if index else 0.0 for index, step in enumerate(by_step)
    ]  # The start is a remark.
    agreement.distances = {name: [min(gaps.get(name, 0.0), 2.0) for gaps in by_step.values()] for name in names}
    return agreement
