"""The trajectory that the symptoms of training read, and the further runs that confirm or cure what they find."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis import learning
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.diagnosis import wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import key_of
from gradsleuth.records.base import StepId
from gradsleuth.records.experiments import Failed, Lost, Remedy, Rerun
from gradsleuth.results.distance import finite_or_none
from gradsleuth.results.findings import Cure, Learning
from gradsleuth.results.ledger import Ledger

Analysis = Callable[[Trajectory], Iterable[Suspicion]]

# A run that waits for something rare, such as an update after many batches, goes on for so long.
LONGER_STEPS, _LONGER_SECONDS = 1000, 60
NO_EFFECT = "the change did not reach the script's loss"
_SETTINGS = {
    "clip": "with the gradient clipped to a norm of {:.3g}",
    "scale_gradients": "with the learning rate times {:g}",
    "scale_steps": "with the learning rate times {:g}",
    "keep_optimizer": "with the first optimizer kept",
    "train_too": "with these weights trained too",
    "unfreeze": "with the model trainable in its own steps",
    "no_shuffle": "without shuffling",
    "as_logits": "with from_logits=True",
    "undo_squashing": "with the logits in place of the probabilities",
}


@dataclass
class Trial:
    """A run with a remedy, beside the one without. It says nothing if it has a `failure`."""

    remedy: Remedy
    before: list[float]
    after: list[float]
    moved: list[int]
    failure: str = ""

    @property
    def lowers_loss(self) -> bool:
        return self.lowers_loss_by(thresholds.CURES)

    def lowers_loss_by(self, share: float) -> bool:
        plain, cured = final_mean(self.before), final_mean(self.after)
        return math.isfinite(cured) and not cured > plain - share * abs(plain)

    def cures(self, worked: bool | None = None) -> list[Cure]:
        """Empty unless it took effect."""
        if self.failure:
            return []
        result = f"the loss ends at {final_mean(self.after):.3g} instead of {final_mean(self.before):.3g}"
        setting = _SETTINGS[self.remedy.kind].format(self.remedy.amount)
        return [Cure(setting=setting, result=result, worked=self.lowers_loss if worked is None else worked)]


def final_mean(losses: list[float]) -> float:
    """Batches differ, so it is the mean of the last few."""
    last = losses[-max(1, len(losses) // 5) :]
    return sum(last) / len(last) if last else math.nan


class Training:
    """A subject's training, as its plainest run recorded it.

    That run is enough for a healthy script. Another is asked for only to wait longer for something that has not
    happened yet, to try a remedy, or because the first did not reach its end.
    """

    def __init__(self, subject: Subject) -> None:
        self.row = subject.plainest(subject.own)
        self._subject = subject
        self._limits = dataclasses.replace(subject.limits, route=self.row.planned.route)
        self.observed_steps = min(self._limits.max_steps, max(seen.step for seen in self.row.observations.values()))

    @classmethod
    def up_to_late_growth(cls, subject: Subject) -> "Training | None":
        """With all steps observed, up to where the watching run saw the gradient grow by orders of magnitude."""
        row = subject.watching
        if not row or not row.run.watched or not row.run.watched.grew:
            return None
        training = cls(subject)
        training.row, training.observed_steps = row, row.run.watched.grown_at
        timeout = row.planned.within(subject.limits).timeout
        training._limits = dataclasses.replace(subject.limits, max_steps=training.observed_steps, timeout=timeout)
        return training

    @functools.cached_property
    def trajectory(self) -> Trajectory | Failed:
        if self.row.run.inventory is None or not self.row.is_whole:
            return self.rerun()
        recorded = self._subject.trajectory_of(self.row)
        return recorded if recorded.is_whole else Failed("stored samples are missing; `--fresh` makes them again")

    @property
    def baseline(self) -> Trajectory | Failed:
        """What a rerun would give without a remedy. A rerun also seeds the generators that a run leaves alone."""
        return self.rerun() if self._subject.group_of(self.row).divergence else self.trajectory

    def rerun(self, remedy: Remedy | None = None, steps: int = 0) -> Trajectory | Failed:
        limits = dataclasses.replace(self._limits, max_tensor_bytes=0, patient=True)
        if self.row.run.outcome == "timeout":  # The inventory is written at the end, so the run must get there.
            steps = max(1, self.observed_steps // 2)
        limits.max_steps = steps or limits.max_steps
        how = {"limits": limits, "pin_entropy": True, "remedy": remedy}
        answer = self._subject.ask(self.row, Rerun(), {"mode": "as_written"}, 0, **how)
        if isinstance(answer, Lost):
            return answer
        ending = answer.ending
        if answer.own_failure or ending.outcome not in ("ok", self.row.run.outcome):
            return Failed(answer.own_failure or ending.reason)
        trajectory = Trajectory(answer, self._subject.values, cut_short=ending.stopped)
        return trajectory if trajectory.is_whole else Failed(ending.reason or "it gave no whole record")

    def suspicions(self, analysis: Analysis, ledger: Ledger) -> Iterator[Suspicion]:
        """Also tells the ledger which gradient calls the analysis saw."""
        ran = [seen for seen in self.row.observations.values() if not seen.built_only]
        # One gradient alone shows no training, but a step that has nothing to differentiate is worth a look.
        if len(ran) == len({seen.call for seen in ran}) and all(seen.gradients for seen in ran):
            ledger.not_applicable("no gradient is taken twice, so no update can be followed")
            return
        trajectory = self.trajectory
        if isinstance(trajectory, Failed):
            ledger.not_checked(f"the updates could not be followed ({trajectory.reason})")
            return
        followed = set(map(key_of, trajectory.by_call))
        anywhere = {s.key for row in self._subject.own for s in row.observations.values() if not s.built_only}
        for key in self._subject.calls:
            if key in followed:
                ledger.checked(key)
            elif key in anywhere:
                ledger.not_checked("the run whose updates were followed does not make this gradient call", key)
            else:
                ledger.not_applicable("it gave no gradient to follow", key)
        for suspicion in _apply(analysis, trajectory):
            suspicion.waits &= trajectory.cut_short and not suspicion.evidence.meant
            if suspicion.waits:
                yield from self._after_waiting(analysis, suspicion)
            else:
                yield suspicion

    @property
    def longer_steps(self) -> int:
        return self.steps_within(_LONGER_SECONDS)

    def steps_within(self, seconds: float) -> int:
        pace = self.row.seconds_when_idle / self.observed_steps
        return max(self.observed_steps, min(LONGER_STEPS, int(seconds / max(pace, 1e-3))))

    def _after_waiting(self, analysis: Analysis, suspicion: Suspicion) -> Iterator[Suspicion]:
        evidence = suspicion.evidence
        later = self.rerun(steps=self.longer_steps) if self.longer_steps > self.observed_steps else self.trajectory
        if isinstance(later, Failed):
            evidence.unconfirmed = f"a longer run failed ({later.reason})"
            yield suspicion
            return
        for found in _apply(analysis, later):
            if (found.evidence.cause, found.evidence.site) == (evidence.cause, evidence.site):
                found.waits = later.cut_short
                yield found

    def trial(self, remedy: Remedy, at: StepId) -> Trial:
        call = at.rpartition("@")[0]
        plain, cured = self.baseline, self.rerun(remedy)
        if isinstance(plain, Failed) or isinstance(cured, Failed):
            reason = cured.reason if isinstance(cured, Failed) else "the run without it failed"
            return Trial(remedy, [], [], [], f"the script did not run ({reason})")
        calls, cured_calls = list(plain.by_call), list(cured.by_call)
        # A remedy that adds sources changes the key of their call.
        in_its_place = call not in cured_calls and call in calls and len(calls) == len(cured_calls)
        steps = cured.by_call.get(cured_calls[calls.index(call)] if in_its_place else call, [])
        before, after = ([step.loss for step in side] for side in (plain.by_call.get(call, []), steps))
        trial = Trial(remedy, before, after, [weight.number for weight in cured.weights if weight.moved])
        if not after:
            trial.failure = "the step did not run"
        elif len(before) == len(after) and np.array_equal(before, after, equal_nan=True):
            trial.failure = NO_EFFECT
        return trial

    def learning(self) -> Iterator[Learning]:
        if isinstance(self.trajectory, Failed):
            return
        for curve in learning.curves(self.trajectory):
            site, metric = curve.steps[0].seen.site, learning.metric_of(curve, self.trajectory)
            yield Learning(
                file=site.file if site else None,
                line=site.line if site else None,
                first_loss=finite_or_none(curve.losses[0]),
                last_loss=finite_or_none(curve.losses[-1]),
                verdict=learning.verdict(curve, metric),
                steps=len(curve.steps),
                metric=metric.name if metric else None,
                first_metric=finite_or_none(metric.values[0]) if metric else None,
                last_metric=finite_or_none(metric.values[-1]) if metric else None,
            )

    def finding(self, suspicion: Suspicion, cures: list[Cure] | None = None) -> Diagnosed:
        return wording.finding(suspicion.evidence, suspicion.message, self._subject.own, cures=cures or [])


def _apply(analysis: Analysis, trajectory: Trajectory) -> list[Suspicion]:
    with np.errstate(all="ignore"):
        return list(analysis(trajectory))
