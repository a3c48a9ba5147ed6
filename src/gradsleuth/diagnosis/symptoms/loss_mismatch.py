"""A loss that cannot mean what it says."""

from collections.abc import Iterator

from gradsleuth.analysis import idle_parts
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.diagnosis import inspection
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, JudgeLoss, Remedy
from gradsleuth.results.ledger import Ledger

_MESSAGES = {
    "probabilities_as_logits": "probabilities are given to a loss that takes logits",
    "logits_as_probabilities": "the loss takes probabilities, and is given values outside (0, 1)",
    "unreachable_targets": "the targets lie outside the range of the last activation",
}
_REMEDIES = {"probabilities_as_logits": "undo_squashing", "logits_as_probabilities": "as_logits"}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    training = Training(subject)
    yield from map(training.finding, training.suspicions(idle_parts.unused_penalties, ledger))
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
                evidence.unconfirmed = f"its graph was not traced ({compiled.reason})"
            elif not any(found.cause == evidence.cause for found in compiled.evidence):
                continue
        trains = _moves(training, seen)
        # A script that only asks for a gradient may well feed a layer any numbers.
        evidence.meant |= evidence.cause == "unreachable_targets" and not trains
        tried = trains and not (evidence.meant or evidence.unconfirmed) and evidence.cause in _REMEDIES
        cures = training.trial(Remedy(_REMEDIES[evidence.cause]), seen.id).cures() if tried else []
        yield training.finding(Suspicion(evidence, _MESSAGES[evidence.cause]), cures)


def _moves(training: Training, seen: Observation) -> bool:
    return len({other.weights for other in training.row.observations.values() if other.call == seen.call}) > 1
