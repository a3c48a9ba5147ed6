"""What the loss did in each training loop."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import StepSample, Trajectory
from gradsleuth.records import key_of
from gradsleuth.records.trajectory import Metric

Trend = Literal["falls", "flat", "rises", "unclear"]


@dataclass
class LossCurve:
    steps: list[StepSample]
    losses: list[float]  # Without any loss scale.

    @property
    def trend(self) -> Trend:
        return trend_of(self.losses)


def curves(trajectory: Trajectory) -> Iterator[LossCurve]:
    """Of each gradient call that is made again and again for variables, which are given to an optimizer or change.

    Each replica makes a call of its own, and the first stands for all.
    """
    calls: dict[object, list[StepSample]] = {}
    for call, steps in trajectory.by_call.items():
        phase_and_thread = call.removeprefix(key_of(call))
        calls.setdefault((steps[0].seen.site, steps[0].seen.test, phase_and_thread, *steps[0].norms), steps)
    for steps in calls.values():
        trains = any(weight in trajectory.trained or weight.written_at for weight in steps[0].norms)
        if len(steps) > 1 and (trains or steps[0].seen.fit or (steps[0].norms and trajectory.optimizers)):
            yield LossCurve(steps, [step.loss / _loss_scale(trajectory, step) for step in steps])


def has_a_rival(curve: LossCurve, trajectory: Trajectory) -> bool:
    """Whether other weights are trained between its steps, as in a GAN or between an actor and a critic."""
    first, last = curve.steps[0], curve.steps[-1]
    between = (step for step in trajectory.steps if first.seen.time < step.seen.time < last.seen.time)
    return any(weight.moved and weight not in first.norms for step in between for weight in step.norms)


def metric_of(curve: LossCurve, trajectory: Trajectory) -> Metric | None:
    """The first one of its `fit`."""
    fit = curve.steps[0].seen.fit
    return next((metric for metric in trajectory.inventory.metrics if fit and metric.site == fit.site), None)


def improves(metric: Metric | None) -> bool:
    """Only an accuracy or an AUC has a scale that is known."""
    if metric is None or not any(word in metric.name.lower() for word in ("acc", "auc")):
        return False
    return metric.values[-1] - metric.values[0] >= thresholds.METRIC_IMPROVES


def verdict(curve: LossCurve, metric: Metric | None) -> Trend:
    """A metric settles what the noise of the loss leaves open."""
    return "falls" if curve.trend == "unclear" and improves(metric) else curve.trend


def _loss_scale(trajectory: Trajectory, step: StepSample) -> float:
    if not step.seen.scaled:
        return 1.0
    scales = [(update.record.time, update.record.loss_scale) for update in trajectory.optimizer_steps]
    return next((scale for time, scale in scales if time > step.seen.time), scales[-1][1] if scales else 1.0)


def trend_of(losses: Sequence[float]) -> Trend:
    """Holds the last third against the first, and allows for the noise between batches."""
    finite = np.array([loss for loss in losses if math.isfinite(loss)])
    if not math.isfinite(losses[-1]) or len(finite) < 2:
        return "rises" if len(finite) > 1 and finite[-1] > finite[0] + thresholds.ONSET * abs(finite[0]) else "unclear"
    third = max(1, len(finite) // 3)
    start, end = np.median(finite[:third]), np.median(finite[-third:])
    level = max(abs(start), abs(end))
    steady = (
        bool(np.all(np.diff(finite) < 0) or np.all(np.diff(finite) > 0)) and len(finite) > thresholds.AGAIN_AND_AGAIN
    )
    # Second differences leave out the trend, and a median leaves out a spike.
    noise = 0.6 * np.median(np.abs(np.diff(finite, 2))) if len(finite) > 2 else math.inf
    error = 0.0 if steady else thresholds.STANDARD_ERRORS * noise * math.sqrt(2 / third)
    if abs(end - start) > max(error, thresholds.FLAT * level):
        return "falls" if end < start else "rises"
    # Most of a quick fall may lie before the middle of the first third.
    if finite[0] - end > max(thresholds.STANDARD_ERRORS * noise, thresholds.CURES * level):
        return "falls"
    is_precise = error <= thresholds.CURES * level and len(finite) >= thresholds.STEPS_FOR_A_TREND
    return "flat" if is_precise or not np.ptp(finite) else "unclear"
