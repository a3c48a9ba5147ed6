"""Batches that are not what the script meant. Inputs that are parted from their labels are found by `not_learning`."""

from collections.abc import Iterator

from gradsleuth import thresholds
from gradsleuth.analysis import learning
from gradsleuth.analysis.learning import LossCurve
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, FindStuckBatch, Remedy
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.not_applicable("it has no training loop")
    training = Training(subject)
    trajectory = training.trajectory
    if isinstance(trajectory, Failed):
        return  # The checks of the updates report that gap.
    curves = list(learning.curves(trajectory))
    for curve in curves:
        ledger.checked(curve.steps[0].id)
    if curves:
        yield from map(training.finding, _frozen_draws(trajectory, curves[0]))
        yield from _shuffled_under_a_state(training, trajectory, curves[0], ledger)
    stuck = {curve.steps[0].seen.site: curve for curve in reversed(curves) if _has_one_batch(trajectory, curve)}
    for curve in stuck.values():
        yield from map(training.finding, _stuck_batch(Tracer(subject, training.row), curve, ledger))


def _frozen_draws(trajectory: Trajectory, curve: LossCurve) -> Iterator[Suspicion]:
    for site in trajectory.inventory.pipeline.frozen_draws:
        detail = (
            "`Dataset.map` runs its function in Python only once, to build a graph. The random number is drawn then, "
            "so every example of every epoch gets the same value."
        )
        evidence = Evidence("data_pipeline", "frozen_draw", detail, curve.steps[0].id, site=site)
        yield Suspicion(evidence, "a random number in `Dataset.map` is drawn only once")


def _shuffled_under_a_state(
    training: Training, trajectory: Trajectory, curve: LossCurve, ledger: Ledger
) -> Iterator[Diagnosed]:
    pipeline, at = trajectory.inventory.pipeline, curve.steps[0].id
    if not (pipeline.stateful_layers and pipeline.shuffles):
        return
    trial = training.trial(Remedy("no_shuffle"), at)
    if trial.failure and not trial.after:
        ledger.not_checked(f"a stateful layer gets shuffled batches, and without shuffling {trial.failure}", at)
    elif trial.lowers_loss_by(thresholds.CLEARLY_LEARNS):
        detail = (
            f"The stateful layer of line {pipeline.stateful_layers[0].line} carries each row's state on to the same "
            "row of the next batch. After shuffling, that row belongs to another sequence."
        )
        evidence = Evidence("data_pipeline", "shuffled_state", detail, at, site=pipeline.shuffles[0])
        evidence.related = pipeline.stateful_layers[:1]
        yield training.finding(Suspicion(evidence, "a stateful layer gets shuffled batches"), trial.cures())


def _has_one_batch(trajectory: Trajectory, curve: LossCurve) -> bool:
    could_vary = curve.steps[0].seen.call in trajectory.inventory.pipeline.could_vary
    repeats = len({step.seen.batch for step in curve.steps}) == 1
    return could_vary and repeats and len(curve.steps) > thresholds.AGAIN_AND_AGAIN


def _stuck_batch(tracer: Tracer, curve: LossCurve, ledger: Ledger) -> Iterator[Suspicion]:
    seen = curve.steps[thresholds.AGAIN_AND_AGAIN].seen
    found = tracer.one(FindStuckBatch(seen.batch_size), seen.id)
    if isinstance(found, Failed):
        ledger.not_checked(f"every step gets the same batch, whose source was not traced ({found.reason})", seen.id)
        return
    for evidence in found.evidence:
        yield Suspicion(evidence, f"all {len(curve.steps)} observed steps train on the same batch")
