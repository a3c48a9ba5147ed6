"""A trainable weight that the loss depends on, and that never moves."""

from collections.abc import Iterator

from gradsleuth.analysis import untrained
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.diagnosis import inspection
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import NO_EFFECT, Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    training = Training(subject)
    for suspicion in training.suspicions(untrained.find, ledger):
        evidence, cures = suspicion.evidence, []
        # A scalar may be a coefficient that a schedule sets, later than we looked.
        evidence.meant |= bool(evidence.facts.pop("scalars", False) and suspicion.waits)
        for remedy in () if evidence.meant else suspicion.remedies:
            trial = training.trial(remedy, evidence.at)
            ran = trial.failure in ("", NO_EFFECT)
            if ran and not set(remedy.weights).intersection(trial.moved):
                break  # They get no gradient, so the loss does not depend on them.
            if not ran and remedy.kind == "train_too":
                evidence.unconfirmed = f"with them trained {trial.failure}"
            cures += trial.cures()
        else:
            yield training.finding(suspicion, cures)
    copies = {found.site: found for _, step in inspection.inspect(subject).steps() for found in step.stale_copies}
    for evidence in copies.values():
        yield training.finding(Suspicion(evidence, f"a copy of {evidence.sources[0]} keeps its starting values"))
