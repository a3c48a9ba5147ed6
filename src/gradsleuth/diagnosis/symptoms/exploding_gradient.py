"""Growth by orders of magnitude that does not recover."""

import math
from collections.abc import Iterator

from gradsleuth import thresholds
from gradsleuth.analysis import growth
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Training, Trial
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records.experiments import Remedy
from gradsleuth.results.findings import Cure
from gradsleuth.results.ledger import Ledger

_ALWAYS_TRIED = 2  # A smaller rate, and clipping. Still smaller rates follow until one of them holds.


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    found = list(_find_in(Training(subject), ledger))
    longer = Training.up_to_late_growth(subject)
    if longer and not any(finding.severity == "fault" for finding in found):
        found = list(_find_in(longer, ledger)) or found
    yield from found


def _find_in(training: Training, ledger: Ledger) -> Iterator[Diagnosed]:
    for suspicion in training.suspicions(growth.find, ledger):
        evidence = suspicion.evidence
        cures: list[Cure] = []
        failure = ""
        if evidence.meant:
            evidence.detail += " The updates increase the loss, as they do in gradient ascent."
            suspicion.remedies = []
        for index, remedy in enumerate(suspicion.remedies):
            if index < _ALWAYS_TRIED or not any(cure.worked for cure in cures):
                trial = training.trial(remedy, evidence.at)
                cures += trial.cures(not trial.failure and _stays_down(trial))
                failure = failure or trial.failure
        if failure and not any(cure.worked for cure in cures):
            # An update that normalises its gradient ignores those remedies. A gradient of zero still stops it.
            held = training.trial(Remedy("scale_gradients", 0.0), evidence.at)
            if held.failure or not math.isfinite(held.after[-1]):
                evidence.unconfirmed = f"a smaller learning rate could not be tried: {failure}"
            else:
                evidence.meant = not _stays_down(held)
        elif not any(cure.worked for cure in cures):
            evidence.meant = True  # The data or a schedule makes it grow, not the training.
        if evidence.meant:
            suspicion.message = suspicion.message.replace("explodes", "grows by orders of magnitude")
        yield training.finding(suspicion, cures)


def _stays_down(trial: Trial) -> bool:
    level = max(abs(trial.before[0]), thresholds.SMALL_LOSS) if trial.before else 0.0
    return trial.lowers_loss and trial.after[-1] < thresholds.ONSET * level
