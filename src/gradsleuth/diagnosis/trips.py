"""Finds out what Python does with a value that left TensorFlow, by running the script again with it nudged."""

import itertools

import numpy as np

from gradsleuth import thresholds
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.records import Site, arrays
from gradsleuth.records.evidence import COPY, DELIBERATE, TERM, Cuts, Detour, EarlyDetour, Evidence, Heading, Link
from gradsleuth.records.experiments import Failed, Nudge, ReadConstants, ReadTarget
from gradsleuth.results.ledger import Ledger

_LINES_TRIED = 4
_VARIES = "the values that come back differ from run to run"


class _RerunFailed(Exception):
    pass


def causes_of(cuts: Cuts, tracer: Tracer, ledger: Ledger) -> list[Evidence]:
    """A trip through Python is the cause of a cut only if the target changes when the escaping value does."""
    causes = []
    first_tried: dict[Site | None, list[int]] = {}  # One rerun for a line serves all the sources.
    for cut in cuts.cuts:
        cause = cut.evidence
        for trip in cut.trips:
            at, site = trip.evidence.at, trip.evidence.site
            target = tracer.again(ReadTarget(), at, Nudge(first_tried.setdefault(site, trip.escapes)))
            if isinstance(target, Failed):
                ledger.not_checked(f"a conversion to NumPy could not be ruled out ({target.reason})", at, site=site)
            elif target != cuts.target:
                cause = trip.evidence
                break
        causes.append(cause)
    return causes


def lost_on(detour: Detour, at: str, tracer: Tracer) -> Evidence | Failed | None:
    """The part of the gradient that is lost on the way through Python, if any is. A note, if that looks meant."""
    try:
        for meant in (False, True):
            found = _lost_through(
                detour, [role != COPY and (role in DELIBERATE) == meant for role in detour.roles], at, tracer
            )
            if found:
                return _as_meant(found) if meant else found
    except _RerunFailed as failure:
        return Failed(str(failure))
    return None


def _lost_through(detour: Detour, counted: list[bool], at: str, tracer: Tracer) -> Evidence | None:
    if not any(counted):
        return None
    lost = [_lost_slope(detour, counted, heading, at, tracer) for heading in detour.headings]
    worst = max(range(len(lost)), key=lambda index: abs(lost[index]))
    if abs(lost[worst]) <= thresholds.LOST_SLOPE * detour.scale:
        return None
    *earlier, site = dict.fromkeys(detour.sites)
    for line in earlier[:_LINES_TRIED]:
        part = _lost_slope(detour, counted, detour.headings[worst], at, tracer, [one == line for one in detour.sites])
        if abs(part) > thresholds.NOTABLE_SHARE * abs(lost[worst]):
            site = line
            break
    return _evidence(detour, at, site, lost, worst)


def _as_meant(found: Evidence) -> Evidence:
    found.cause, found.meant = "held_constant", True
    found.detail = "A value that depends on the source leaves TensorFlow here, and serves as a target, weight or state."
    return found


def lost_before_the_tape(detour: EarlyDetour, at: str, tracer: Tracer) -> Evidence | Failed | None:
    """A term that changes with what left, unless a target or weight does too: then both belong to one formula."""
    bases = arrays.decode(detour.constants)

    def changed_roles(escapes: list[int]) -> set[str]:
        constants = tracer.again(ReadConstants(detour.since), at, Nudge(escapes))
        if isinstance(constants, Failed):
            raise _RerunFailed(constants.reason)
        moved = arrays.decode(constants.values)
        alike = zip(detour.roles, bases, moved, strict=True) if len(moved) == len(bases) else ()
        return {role for role, base, now in alike if not np.array_equal(base, now)}

    try:
        for trip in detour.trips[:_LINES_TRIED]:
            if changed_roles(trip.escapes) == {TERM}:
                return Failed(_VARIES) if changed_roles([]) else trip.evidence
    except _RerunFailed as failure:
        return Failed(str(failure))
    return None


def _lost_slope(
    detour: Detour, counted: list[bool], heading: Heading, at: str, tracer: Tracer, chosen: list[bool] | None = None
) -> float:
    """Through the `counted` constants, from the `chosen` escapes. Zero at a jump, as of a sampled action."""
    positions = [i for i in range(len(detour.escapes)) if chosen is None or chosen[i]]
    all_tangents = arrays.decode(heading.tangents)
    escapes, tangents = [detour.escapes[i] for i in positions], arrays.encode([all_tangents[i] for i in positions])
    bases, cotangents = arrays.decode(detour.constants), arrays.decode(detour.cotangents)

    def change(step: float) -> float:
        constants = tracer.again(ReadConstants(detour.escapes[0]), at, Nudge(escapes, tangents, step))
        if isinstance(constants, Failed):
            raise _RerunFailed(constants.reason)
        moved = arrays.decode(constants.values)
        if [m.shape for m in moved] != [b.shape for b in bases]:
            return float("nan")
        parts = itertools.compress(zip(cotangents, moved, bases, strict=True), counted)
        return sum(float((np.conj(c) * (m - b)).real.sum()) for c, m, b in parts)

    right = change(detour.step) / detour.step
    left = right and change(-detour.step) / -detour.step
    if abs(right - left) < thresholds.NUDGE_SMOOTH * abs(right + left):
        return (right + left) / 2
    if left and change(0.0):  # The control: a jump means nothing if the constants change by themselves.
        raise _RerunFailed(_VARIES)
    return 0.0


def _evidence(detour: Detour, at: str, site: Site | None, lost: list[float], worst: int) -> Evidence:
    detail = (
        "A value that depends on the source leaves TensorFlow here, and comes back as a constant. "
        "Its share of the gradient is lost."
    )
    found = Evidence("wrong_gradient", "numpy", detail, at, site=site, sources=detour.sources)
    autodiff = detour.headings[worst].autodiff
    found.facts = {"blame": "script", "autodiff": autodiff, "differences": autodiff + lost[worst]}
    found.path = [Link("to NumPy", site, blamed=True)]
    if detour.given_value:
        entries = iter((one.autodiff + part) / one.length for one, part in zip(detour.headings, lost, strict=True))
        right = {
            name: np.reshape([float(f"{next(entries):.4g}") for _ in range(np.size(given))], np.shape(given)).tolist()
            for name, given in detour.given_value.items()
        }
        found.facts.update(right_value=right, given_value=detour.given_value)
    return found
