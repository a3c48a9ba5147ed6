"""An update that does not follow from the gradient."""

from collections.abc import Iterator

from gradsleuth.analysis import misapplied, moves, stalls
from gradsleuth.analysis.moves import Unexplained
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import Trajectory, names_of
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import LONGER_STEPS, Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, FindLostGradient, Remedy
from gradsleuth.results.ledger import Ledger

# These rest only on a weight that has not moved yet, and an update may come after many batches.
_MAY_COME_LATER = ("never_applied", "no_move")
# Factors for every gradient. The second serves where an earlier phase diverges under the first.
_CHANGES = {-1.0: "negated", 0.0: "set to zero"}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    training = Training(subject)
    found = list(training.suspicions(_known_mistakes, ledger))
    for suspicion in found:
        if suspicion.waits and suspicion.evidence.cause in _MAY_COME_LATER and training.longer_steps < LONGER_STEPS:
            suspicion.evidence.unconfirmed = f"there was time to wait for only {training.longer_steps} steps"
        yield training.finding(suspicion)
    trajectory = training.trajectory
    if not isinstance(trajectory, Failed) and all(suspicion.evidence.meant for suspicion in found):
        suspicion_or_none = _without_its_gradient(subject, training) if moves.unexplained(trajectory) else None
        if suspicion_or_none:
            yield training.finding(suspicion_or_none)


def _known_mistakes(trajectory: Trajectory) -> Iterator[Suspicion]:
    stalled = list(stalls.find(trajectory))
    yield from stalled
    named = {name for suspicion in stalled for name in suspicion.evidence.sources}
    yield from (one for one in misapplied.find(trajectory) if not named.intersection(one.evidence.sources))


def _without_its_gradient(subject: Subject, training: Training) -> Suspicion | None:
    """Runs the script with every gradient changed. An update that stays as it was cannot come from the gradient."""
    plain = training.baseline
    recorded = training.trajectory if isinstance(plain, Failed) else plain
    if isinstance(recorded, Failed):
        return None
    for found in moves.unexplained(recorded):
        suspicion = _described(found)
        evidence = suspicion.evidence
        for factor in _CHANGES:
            effect = plain if isinstance(plain, Failed) else _effect_of(factor, found, training)
            if isinstance(effect, str) and effect != "unknown":
                break
        if effect == "follows":  # The rest is noise, or a rule that we do not know.
            continue
        if effect == "scrambled":
            evidence.detail += " It changes with the gradient, but not entry by entry."
        elif effect == "none":
            evidence.detail += f" With every gradient {_CHANGES[factor]}, the update stays the same."
            _name_the_op(evidence, Tracer(subject, training.row))
        else:
            failure = f" ({effect.reason})" if isinstance(effect, Failed) else ""
            evidence.unconfirmed = f"runs with other gradients did not show why{failure}"
        return suspicion
    return None


def _effect_of(factor: float, found: Unexplained, training: Training) -> moves.Effect | Failed:
    changed = training.rerun(Remedy("scale_gradients", factor))
    if isinstance(changed, Failed):
        return changed
    twins = moves.moves_of(changed, found.move.step.seen.call)
    effect = moves.effect_of_scaling(found.move, found.what, twins, factor)
    if effect == "unknown" and found.throughout:
        return moves.effect_of_scaling(found.first, found.what, twins, factor)
    return effect


def _described(found: Unexplained) -> Suspicion:
    move, seen = found.move, found.move.step.seen
    weights = list(move.change)
    thing = "What the optimizer is given" if found.what == "given" else "The change of the weights"
    if found.repeats:
        cause, message = "constant_update", f"every update of {names_of(weights)} is the same, whatever the gradient"
        detail = f"{thing} is the same in {found.count} consecutive steps, and its signs are not the gradient's."
    else:
        cause, message = "unexplained", f"no gradient explains the update of {names_of(weights)} at step {seen.step}"
        detail = f"{thing} has no relation to the gradient in {found.count} of the observed steps."
    sites = sorted(filter(None, move.sites), key=lambda site: site.line)
    site = (sites[0] if found.what == "given" else sites[-1]) if sites else seen.site
    evidence = Evidence("misapplied_gradient", cause, detail, seen.id, site=site)
    evidence.sources, evidence.related = [weight.name for weight in weights], list(filter(None, [seen.site, *sites]))
    return Suspicion(evidence, message)


def _name_the_op(evidence: Evidence, tracer: Tracer) -> None:
    traced = tracer.again(FindLostGradient(), evidence.at)
    if not isinstance(traced, Failed) and traced.evidence:
        lost = traced.evidence[0]
        evidence.op, evidence.site, evidence.path = lost.op, lost.site or evidence.site, lost.path
        evidence.detail += f" {lost.detail}"
