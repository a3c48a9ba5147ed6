"""An optimizer that loses its state again and again, while the same weights train on."""

from collections.abc import Iterator

from gradsleuth.analysis import restarts
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import NO_EFFECT, Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    training = Training(subject)
    for suspicion in training.suspicions(restarts.find, ledger):
        evidence = suspicion.evidence
        # A v1 graph builds an optimizer's state into each update, so there it cannot be kept from outside.
        in_a_session = any(seen.executed == "session" for seen in training.row.observations.values())
        remedies = [] if evidence.meant or in_a_session else suspicion.remedies
        trials = [training.trial(remedy, evidence.at) for remedy in remedies]
        cures = [cure for trial in trials for cure in trial.cures()]
        # An optimizer that lasts for some steps may be a warm restart. It is a fault if it does harm.
        if evidence.cause == "in_a_loop" and trials and not cures and trials[0].failure != NO_EFFECT:
            evidence.unconfirmed = f"with the first optimizer kept {trials[0].failure}"
        elif evidence.cause == "in_a_loop" and not any(cure.worked for cure in cures):
            evidence.meant = True
        yield training.finding(suspicion, cures)
