"""Growth by orders of magnitude that does not recover."""

from collections.abc import Iterator

from gradsleuth import thresholds
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Follower, Trial
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.findings import Cure
from gradsleuth.results.ledger import Ledger

_ALWAYS_TRIED = 2  # A smaller rate, and clipping. Still smaller rates follow until one of them holds.


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    follower = Follower(subject)
    for suspicion in follower.suspicions("exploding_gradient", ledger):
        evidence = suspicion.evidence
        cures: list[Cure] = []
        failure = ""
        for remedy in () if evidence.deliberate else suspicion.remedies:
            if len(cures) < _ALWAYS_TRIED or not any(cure.worked for cure in cures):
                trial = follower.trial(remedy, evidence.at)
                cures.append(trial.cure(_stays_down(trial)))
                failure = failure or trial.failure
        if evidence.deliberate:
            evidence.detail += " The updates go up the gradient, as they do in an ascent."
        elif not any(cure.worked for cure in cures):
            # Then the data or a schedule makes it grow, not the training.
            evidence.deliberate = True
            if failure:
                ledger.not_checked(f"the gradient grows, and a cure could not be tried: {failure}", evidence.at)
        if evidence.deliberate:
            suspicion.message = suspicion.message.replace("explodes", "grows by orders of magnitude")
        yield follower.finding(suspicion, cures)


def _stays_down(trial: Trial) -> bool:
    level = max(abs(trial.before[0]), thresholds.SMALL_LOSS) if trial.before else 0.0
    return trial.lowers_loss and trial.after[-1] < thresholds.ONSET * level
