"""The one run that follows the gradients into the updates, which the symptoms of training share."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth import thresholds
from gradsleuth.diagnosis import wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import key_of
from gradsleuth.records.experiments import Answer, Failed, Follow, Lost
from gradsleuth.records.training import TRAINING, Remedy, Suspicion, Training
from gradsleuth.results.findings import Cure
from gradsleuth.results.ledger import Ledger

# A run that waits for something rare, such as an update after many batches, goes on for so long.
_LONGER_STEPS, _LONGER_SECONDS = 1000, 60
_SETTINGS = {
    "clip": "with the gradient clipped to a norm of {:.3g}",
    "scale_gradients": "with the rate times {:g}",
    "scale_steps": "with the rate times {:g}",
    "keep_optimizer": "with the first optimizer kept",
    "train_too": "with these weights trained too",
    "thaw": "with the model trainable in its own steps",
    "as_logits": "with from_logits=True",
    "undo_squashing": "with the logits in place of the probabilities",
}


@dataclass
class Trial:
    """A run with a remedy, beside the one without."""

    remedy: Remedy
    before: list[float]
    after: list[float]
    moved: list[int]
    failure: str = ""

    @property
    def lowers_loss(self) -> bool:
        plain, cured = _ending(self.before), _ending(self.after)
        return math.isfinite(cured) and not cured > plain - thresholds.CURES * abs(plain)

    def cure(self, worked: bool | None = None) -> Cure:
        result = self.failure or f"the loss ends at {_ending(self.after):.3g} against {_ending(self.before):.3g}"
        worked = not self.failure and (self.lowers_loss if worked is None else worked)
        return Cure(setting=_SETTINGS[self.remedy.kind].format(self.remedy.amount), result=result, worked=worked)


def _ending(losses: list[float]) -> float:
    """Batches differ, so it is the mean of the last few."""
    last = losses[-max(1, len(losses) // 5) :]
    return sum(last) / len(last) if last else math.nan


class Follower:
    def __init__(self, subject: Subject) -> None:
        grown = [row for row in subject.own if row.run.watched and row.run.watched.grew]
        self.row = subject.plainest(grown or subject.own)
        self._subject = subject
        self._limits = subject.limits_of(self.row) if grown else subject.limits
        self._steps = min(self._limits.max_steps, max(seen.step for seen in self.row.observations.values()))

    @property
    def trains(self) -> bool:
        """One gradient alone shows no update, but a step that has nothing to differentiate is worth a look."""
        ran = [seen for seen in self.row.observations.values() if not seen.built_only]
        return len(ran) > len({seen.call for seen in ran}) or any(not seen.gradients for seen in ran)

    def run(self, remedy: Remedy | None = None, steps: int = 0) -> Answer | Lost:
        limits = dataclasses.replace(self._limits, max_tensor_bytes=0, patient=True)
        if self.row.run.outcome == "timeout":  # The history is judged at the end, so the run must get there.
            steps = max(1, self._steps // 2)
        limits.max_steps = steps or limits.max_steps
        return self._subject.ask(self.row, Follow(remedy), {"mode": "as_written"}, limits=limits, pin_entropy=True)

    def follow(self, remedy: Remedy | None = None, steps: int = 0) -> tuple[Training | Failed, bool]:
        """With whether the script was stopped before its end."""
        answer = self.run(remedy, steps)
        if isinstance(answer, Lost):
            return answer, False
        ending = answer.ending
        if ending.outcome != "ok" and ending.outcome != self.row.run.outcome:
            return Failed(ending.reason), False
        return answer.results.get(TRAINING, Failed(ending.reason or "it gave no result")), ending.stopped

    def suspicions(self, symptom: str, ledger: Ledger) -> Iterator[Suspicion]:
        if not self.trains:
            ledger.not_applicable("no gradient is taken twice, so no update can be followed")
            return
        training, stopped = self.follow()
        if isinstance(training, Failed):
            ledger.not_checked(f"the updates could not be followed ({training.reason})")
            return
        followed = {key_of(curve.call) for curve in training.curves}
        ran = {s.key for row in self._subject.own for s in row.observations.values() if not s.built_only}
        for key in self._subject.calls:
            if key in followed:
                ledger.checked(key)
            elif key in ran:
                ledger.not_checked("the run that follows the updates does not make this gradient call", key)
            else:
                ledger.not_applicable("it gave no gradient to follow", key)
        for site in training.unseen if symptom == "misapplied_gradient" else ():
            ledger.not_checked("what this optimizer is given could not be read under XLA", site=site)
        for suspicion in training.suspicions:
            if suspicion.evidence.symptom == symptom:
                suspicion.waits &= stopped and not suspicion.evidence.deliberate
                yield from self._after_waiting(suspicion, ledger) if suspicion.waits else [suspicion]

    def _after_waiting(self, suspicion: Suspicion, ledger: Ledger) -> Iterator[Suspicion]:
        evidence, pace = suspicion.evidence, self.row.run.seconds / self._steps
        steps = min(_LONGER_STEPS, int(_LONGER_SECONDS / max(pace, 1e-3)))
        later, stopped = self.follow(steps=steps) if steps > self._steps else self.follow()
        if isinstance(later, Failed):
            ledger.not_checked(f"{suspicion.message} so far, and a longer run failed ({later.reason})", evidence.at)
            return
        for found in later.suspicions:
            if (found.evidence.cause, found.evidence.site) == (evidence.cause, evidence.site):
                found.waits = stopped
                yield found

    def trial(self, remedy: Remedy, at: str) -> Trial:
        call = at.rpartition("@")[0]
        (plain, _), (cured, _) = self.follow(), self.follow(remedy)
        if isinstance(plain, Failed) or isinstance(cured, Failed):
            reason = cured.reason if isinstance(cured, Failed) else "the run without it failed"
            return Trial(remedy, [], [], [], f"the script did not run ({reason})")
        after = cured.losses_at(call) or _losses_at_the_same_place(plain, cured, call)
        return Trial(remedy, plain.losses_at(call), after, cured.moved, "" if after else "the step did not run")

    def finding(self, suspicion: Suspicion, cures: list[Cure] | None = None) -> Diagnosed:
        return wording.finding(suspicion.evidence, suspicion.message, self._subject.own, cures=cures or [])


def _losses_at_the_same_place(plain: Training, cured: Training, call: str) -> list[float]:
    """A remedy that adds sources changes the key of their call."""
    calls = [curve.call for curve in plain.curves]
    return cured.curves[calls.index(call)].losses if call in calls and len(cured.curves) == len(calls) else []
