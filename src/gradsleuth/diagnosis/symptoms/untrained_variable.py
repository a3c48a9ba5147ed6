"""A trainable weight that the loss depends on, and that never moves."""

from collections.abc import Iterator

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Follower
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    follower = Follower(subject)
    for suspicion in follower.suspicions("untrained_variable", ledger):
        evidence, cures = suspicion.evidence, []
        # A scalar may be a coefficient that a schedule sets, later than we looked.
        evidence.deliberate |= bool(evidence.facts.pop("scalars", False) and suspicion.waits)
        for remedy in () if evidence.deliberate else suspicion.remedies:
            trial = follower.trial(remedy, evidence.at)
            if not trial.failure and not set(remedy.weights).intersection(trial.moved):
                break  # They get no gradient, so the loss does not depend on them.
            if trial.failure and remedy.kind == "train_too":
                evidence.deliberate = True
                ledger.not_checked(f"{suspicion.message}, but with them trained {trial.failure}", evidence.at)
            cures.append(trial.cure())
        else:
            yield follower.finding(suspicion, cures)
