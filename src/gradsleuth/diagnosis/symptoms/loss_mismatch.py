"""A loss that cannot mean what it says."""

from collections.abc import Iterator

from gradsleuth.diagnosis import inspection
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Follower
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, JudgeLoss
from gradsleuth.records.training import Remedy, Suspicion
from gradsleuth.results.ledger import Ledger

_MESSAGES = {
    "probabilities_as_logits": "probabilities are given to a loss that takes logits",
    "logits_as_probabilities": "the loss takes probabilities, and is given values outside (0, 1)",
    "unreachable_targets": "the targets lie outside the range of the last activation",
}
_REMEDIES = {"probabilities_as_logits": "undo_squashing", "logits_as_probabilities": "as_logits"}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    follower = Follower(subject)
    yield from map(follower.finding, follower.suspicions("loss_mismatch", ledger))
    inspected = inspection.inspect(subject)
    for at, result in inspected.results.items():
        if isinstance(result, Failed):
            ledger.exempt(
                f"the values that enter the loss were not traced ({result.reason})",
                inspected.tracer.row.observations[at].site,
            )
    first: dict[object, tuple[Observation, Evidence]] = {}
    for seen, step in inspected.steps():
        ledger.checked(seen.id)
        for evidence in step.losses:
            first.setdefault((evidence.cause, evidence.site), (seen, evidence))
    for seen, evidence in first.values():
        if evidence.cause in _REMEDIES and seen.executed in ("graph", "xla"):
            # In a graph Keras finds the logits behind an activation, which it cannot do op by op.
            compiled = inspected.tracer.compiled(JudgeLoss(), seen.id)
            if isinstance(compiled, Failed):
                evidence.deliberate = True
                ledger.not_checked(
                    f"the loss looks mismatched, but its graph was not traced ({compiled.reason})", seen.id
                )
            elif not any(found.cause == evidence.cause for found in compiled.evidence):
                continue
        trains = _moves(follower, seen)
        # A script that only asks for a gradient may well feed a layer any numbers.
        evidence.deliberate |= evidence.cause == "unreachable_targets" and not trains
        tried = trains and not evidence.deliberate and evidence.cause in _REMEDIES
        trials = [follower.trial(Remedy(_REMEDIES[evidence.cause]), seen.id)] if tried else []
        # The same losses show that the remedy did not reach a formula that the script wrote out itself.
        cures = [trial.cure() for trial in trials if trial.failure or trial.after != trial.before]
        yield follower.finding(Suspicion(evidence, _MESSAGES[evidence.cause]), cures)


def _moves(follower: Follower, seen: Observation) -> bool:
    return len({other.weights for other in follower.row.observations.values() if other.call == seen.call}) > 1
