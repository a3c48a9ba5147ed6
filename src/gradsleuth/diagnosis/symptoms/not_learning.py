"""A model that does no better than a constant prediction, and the stage that keeps it there."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis import learning, progress
from gradsleuth.analysis.learning import LossCurve
from gradsleuth.analysis.progress import Suspect
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.diagnosis import inspection
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import LONGER_STEPS, Training, final_mean
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Site
from gradsleuth.records.evidence import Curve, Evidence, FailingStage, Standing
from gradsleuth.records.experiments import Failed, FindFailingStage, Lost
from gradsleuth.results.findings import Cure
from gradsleuth.results.ledger import Ledger

_SEARCHED_LOOPS = 4
_SECONDS_FOR_A_NOTE = 10  # To see whether a script without any suspect learns later.
_TRIAL_STEPS = 300
_POINTS = 25
_MESSAGES = {
    "reordered": "the inputs no longer line up with their labels",
    "wiped": "the model does not learn, because all examples are made alike",
    "changed": "the model does not learn, because the inputs stop predicting the labels here",
    "no_signal": "the model does not learn, and its inputs seem to say nothing about its labels",
    "sorted": "the model does not learn, and its examples come sorted by their labels",
    "scale": "the model does not learn, because its inputs are badly scaled",
    "op": "the model does not learn, because its inputs do not reach its output",
    "initialiser": "the model does not learn from these starting weights",
    "sign": "the loss rewards wrong predictions",
    "swamped": "the model does not learn, because one term dominates the loss",
    "constant": "the model does not learn, because the loss does not reward telling examples apart",
    "write": "the model does not learn, because this write undoes each update",
    "constraint": "the model does not learn within the constraint on its weights",
    "decay": "the model does not learn, because weight decay undoes each update",
    "ascent": "the updates follow the gradient upwards, and increase the loss",
    "slow": "the model does not learn, because its updates are far too small",
    "large": "the model does not learn, because its updates are far too large",
    "on_its_way": "the model has not learned by its last observed step",
    "other": "the model does not learn",
}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.not_applicable("it has no training loop")
    training = Training(subject)
    trajectory = training.trajectory
    if isinstance(trajectory, Failed):
        return  # The checks of the updates report that gap.
    inspected = inspection.inspect(subject)
    standings = {seen.id: step.standing for seen, step in inspected.all_steps() if step.standing}
    searched: list[Site | None] = []
    for curve in learning.curves(trajectory):
        last = curve.steps[-1].seen
        latest = [standings[step.id] for step in curve.steps[-thresholds.JUDGED_STEPS :] if step.id in standings]
        exempt = _why_exempt(curve, trajectory, latest)
        # A step that runs only as a graph, as with `tf.gradients`, is as costly to search as a large one.
        is_large = not exempt and (_is_large(latest) or inspected.tracer.op_by_op.get(last.id) is None)
        is_enough = curve.trend == "falls" and (exempt or (is_large and _falls_far(curve)))
        if is_enough or _beats_a_constant(latest, curve):
            ledger.checked(last.id)
        elif exempt:
            ledger.exempt(exempt, last.site)
        elif last.site not in searched and len(searched) >= _SEARCHED_LOOPS:
            ledger.not_checked(f"its loss does not fall, and only {_SEARCHED_LOOPS} loops are searched", last.id)
        elif last.site not in searched:
            searched.append(last.site)
            for finding in _Loop(training, trajectory, curve).search(inspected.tracer, is_large, ledger):
                _correct_the_verdict(subject, last.site, finding)
                yield finding


def _correct_the_verdict(subject: Subject, site: Site | None, finding: Diagnosed) -> None:
    """A loss that falls only as far as a constant prediction's counts as flat."""
    for loop in subject.measures.learning:
        is_its_own = site and (loop.file, loop.line) == (site.file, site.line)
        if is_its_own and loop.verdict != "rises" and finding.facts["kind"] != "sign":
            loop.verdict, loop.constant_loss = "flat", finding.facts.get("constant_loss")


def _why_exempt(curve: LossCurve, trajectory: Trajectory, latest: list[Standing]) -> str:
    if len(curve.steps) < thresholds.STEPS_TO_JUDGE_LEARNING:
        return f"{len(curve.steps)} steps are too few to tell whether it learns"
    if not latest or not all(map(math.isfinite, curve.losses)):
        return "its loss does not compare predictions with labels, so there is no baseline to beat"
    if learning.has_a_rival(curve, trajectory):
        return "another loss is trained in turn with it, so neither need fall"
    return ""


def _beats_a_constant(standings: list[Standing], curve: LossCurve) -> bool:
    loss, rival = sum(one.loss for one in standings), sum(one.with_mean_prediction for one in standings)
    nears_the_labels = sum(1.0 if one.agreement is None else one.agreement for one in standings) > 0
    # Where a constant prediction has a loss near zero, it means nothing to beat it.
    level = max(abs(rival), thresholds.CURES * abs(curve.steps[0].loss) * len(standings))
    return nears_the_labels and rival - loss > thresholds.CLEARLY_LEARNS * level


def _falls_far(curve: LossCurve) -> bool:
    """That will do for a large model, which often needs more than the observed steps to beat a constant."""
    first, last = curve.losses[0], float(np.mean(curve.losses[-thresholds.JUDGED_STEPS :]))
    return last < first - thresholds.CURES * abs(first)


def _is_large(standings: list[Standing]) -> bool:
    return standings[-1].work > thresholds.LARGE_STEP


class _Loop:
    """One training loop that has not clearly beaten a constant prediction in the observed steps."""

    def __init__(self, training: Training, trajectory: Trajectory, curve: LossCurve) -> None:
        self._training, self._trajectory, self._curve = training, trajectory, curve
        self._last = curve.steps[-1].seen
        self._stage = FailingStage()
        # The search sees the loss with any loss scale, and the curves have it without.
        self._unscaling = curve.losses[-1] / curve.steps[-1].loss if curve.steps[-1].loss else 1.0

    def search(self, tracer: Tracer, is_large: bool, ledger: Ledger) -> Iterator[Diagnosed]:
        last, trend, steps = self._last, self._curve.trend, self._curve.steps
        may_be_early = trend in ("falls", "unclear") or progress.of(self._trajectory, self._curve).rate_rises
        if is_large:
            steps = steps[: max(thresholds.JUDGED_STEPS, thresholds.EXAMPLES_OF_A_LARGE_STEP // (last.batch_size or 1))]
        falls = trend == "falls" or (is_large and not may_be_early and self._falls_later())
        asked = FindFailingStage(steps[-1].id, trend == "falls", data_alone=is_large and (may_be_early or falls))
        stage = tracer.over_steps(asked, [step.id for step in steps])
        if isinstance(stage, Failed):
            ledger.not_checked(f"it may not learn, and the search for the cause failed ({stage.reason})", last.id)
            return
        is_undecided = asked.data_alone and not stage.evidence and not falls
        if stage.exempt or is_undecided:
            ledger.exempt(stage.exempt or "the observed steps are too few to tell whether it learns", last.site)
            return
        ledger.checked(last.id)
        self._stage = dataclasses.replace(stage, curves=list(stage.curves))
        evidence = self._confirmed(stage.evidence) if stage.evidence else self._in_the_update() if stage.rate else None
        if evidence:
            yield self._finding(evidence)

    def _falls_later(self) -> bool:
        """To wait for the end of a plateau costs a large model less than to train it again op by op."""
        steps = self._training.longer_steps
        goes_on = self._trajectory.cut_short and steps > len(self._curve.steps)
        later = self._own_curve(self._training.rerun(steps=steps)) if goes_on else None
        return later is not None and later.trend == "falls" and _falls_far(later)

    # The script's own loss, against the levels that the search measured.

    def _shares(self, losses: list[float]) -> list[float]:
        """1 is the best constant prediction, and 0 a perfect one."""
        constant, perfect = self._stage.constant * self._unscaling, self._stage.perfect * self._unscaling
        return [(loss - perfect) / (constant - perfect) for loss in losses] if constant > perfect else []

    def _own_curve(self, trajectory: Trajectory | Failed) -> LossCurve | None:
        curves = [] if isinstance(trajectory, Failed) else learning.curves(trajectory)
        return next((curve for curve in curves if curve.steps[0].seen.call == self._last.call), None)

    def _skill(self, curve: LossCurve) -> float:
        shares = self._shares(curve.losses)
        return 1 - final_mean(shares) if shares else 0.0

    def _plotted(self, label: str, curve: LossCurve, cures: bool = False) -> Curve:
        shares = np.nan_to_num(self._shares(curve.losses), nan=thresholds.EXPLODES, posinf=thresholds.EXPLODES)
        parts = np.array_split(np.arange(len(shares)), max(1, min(_POINTS, len(shares) // 4)))
        means = [(int(part[-1]) + 1, float(shares[part].mean())) for part in parts if len(part)]
        return Curve(label, [step for step, _ in means], [share for _, share in means], cures)

    def _confirmed(self, evidence: Evidence) -> Evidence | None:
        """A plateau may end. So a script that goes on after the observed steps must still not have learned."""
        evidence, kind = dataclasses.replace(evidence), evidence.facts["kind"]
        if kind == "sign" and not progress.of(self._trajectory, self._curve).from_scratch:
            return None
        if kind in ("reordered", "wiped", "sorted", "sign"):
            return evidence  # A loss can fall by rote, and that is no learning.
        if self._last.after_leaving:
            return None  # It began from weights that the whole script would have trained further.
        trajectory, curve = self._trajectory, self._curve
        goes_on = trajectory.cut_short and len(curve.steps) >= self._training.observed_steps
        steps = self._training.steps_within(_SECONDS_FOR_A_NOTE) if evidence.meant else self._training.longer_steps
        longer = self._training.rerun(steps=steps) if goes_on and steps > len(curve.steps) else Failed("")
        if not isinstance(longer, Failed) and (later := self._own_curve(longer)):
            trajectory, curve, goes_on = longer, later, longer.cut_short and len(later.steps) >= steps
        if self._skill(curve) >= thresholds.LEARNS or learning.improves(learning.metric_of(curve, trajectory)):
            return None
        if goes_on and len(curve.steps) < LONGER_STEPS:
            if evidence.meant and curve.trend == "falls":
                return None
            if not evidence.meant:
                evidence.unconfirmed = f"there was time to wait for only {len(curve.steps)} steps"
        self._curve = curve
        return evidence

    # The update

    def _in_the_update(self) -> Evidence | None:
        """The model learns under the reference optimizer. Most such scripts are merely on their way."""
        moves = progress.of(self._trajectory, self._curve)
        suspects = list(progress.suspects(moves, self._stage.rate, self._stage.distance))
        if not suspects and (self._curve.trend == "falls" or self._stage.skill >= thresholds.SOME_SKILL):
            return None
        detail = "The data, the model and the loss are not the cause: the model learns with plain Adam."
        evidence = Evidence("not_learning", "update", detail, self._last.id, facts={"kind": "on_its_way"})
        evidence.meant = not suspects
        confirmed = self._confirmed(evidence)
        if not confirmed:
            return None
        lost = ""
        for suspect in suspects:
            cured = self._training.rerun(suspect.remedy, steps=min(len(self._curve.steps), _TRIAL_STEPS))
            if self._is_a_cure(suspect, self._own_curve(cured)):
                confirmed.facts, confirmed.site = {"kind": suspect.kind}, suspect.site
                return confirmed
            if isinstance(cured, Lost):
                lost = f"a run with one change did not finish ({cured.reason})"
        confirmed.meant, confirmed.unconfirmed = True, lost
        return confirmed

    def _is_a_cure(self, suspect: Suspect, cured: LossCurve | None) -> bool:
        if cured is None:
            return False
        own = self._skill(self._curve)
        enough = max(thresholds.LEARNS, thresholds.CURE_FACTOR * own)
        if suspect.kind == "ascent":  # The script may be too short to come far, once its loss falls.
            enough = own + thresholds.LEARNS
        worked = self._skill(cured) >= enough
        self._stage.curves.append(self._plotted(suspect.label, cured, worked))
        return worked

    # The finding

    def _finding(self, evidence: Evidence) -> Diagnosed:
        kind, curve = evidence.facts["kind"], self._curve
        if evidence.site is None:
            named = (weight.site for weight in self._trajectory.weights if weight.name in evidence.sources)
            evidence.site = next(filter(None, named), self._last.site)
        if kind == "reordered":
            evidence.symptom, evidence.cause = "data_pipeline", "unpaired"
        evidence.related = [site for site in (*evidence.related, self._last.site) if site and site != evidence.site]
        own = self._plotted("the script, unchanged", curve)
        if own.shares and kind != "sign":
            ending = final_mean(curve.losses)
            constant = self._stage.constant * self._unscaling
            evidence.facts = {**evidence.facts, "constant_loss": constant}
            evidence.detail += (
                f" Near the end of {len(curve.steps)} steps the loss averages {ending:.3g}, "
                f"and always predicting the same value would give {constant:.3g}."
            )
        finding = self._training.finding(Suspicion(evidence, _MESSAGES[kind]), list(map(_cure, self._stage.curves)))
        finding.curves = [one for one in (own, *self._stage.curves) if one.shares]
        return finding


def _cure(curve: Curve) -> Cure:
    best = min(curve.shares, default=math.inf)
    result = f"the model learns, and its loss falls to {max(best, 0):.0%} of that of a constant prediction"
    if not curve.cures:
        result = result.removeprefix("the model learns, and ")
    if best > 1 - thresholds.SOME_SKILL:
        result = "the model does no better than a constant prediction"
    return Cure(setting=curve.label, result=result, worked=curve.cures)
