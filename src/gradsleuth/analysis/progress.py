"""What becomes of a loop's progress: how far its weights travel, which way, and what else writes to them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis.learning import LossCurve
from gradsleuth.analysis.trajectory import StepSample, Trajectory, cosine
from gradsleuth.records import Site
from gradsleuth.records.arrays import Array
from gradsleuth.records.experiments import Remedy
from gradsleuth.records.trajectory import Optimizer, Weight


@dataclass
class Progress:
    weights: list[Weight]
    optimizer: Optimizer | None
    update_site: Site | None
    writes: list[Site]  # The lines that assign to the weights, beside any optimizer.
    pace: float  # How far a typical weight moves in a step, in the later half of the steps.
    travelled: float  # The same, summed over all steps.
    uphill: bool
    shrinks: bool  # The weights have lost half their size.
    rates: list[float]
    from_scratch: bool

    @property
    def rate_rises(self) -> bool:
        return bool(self.rates) and self.rates[-1] > self.rates[len(self.rates) // 2]

    @property
    def rate_falls(self) -> bool:
        return bool(self.rates) and self.rates[-1] < self.rates[0]


def of(trajectory: Trajectory, curve: LossCurve) -> Progress:
    first, last = curve.steps[0], curve.steps[-1]
    weights = list(last.norms)
    own = [update for update in trajectory.updates if not set(weights).isdisjoint(update.weights)]
    during = [update for update in own if first.seen.time < update.record.time < last.seen.time]
    by_optimizer = [update for update in during if update.optimizer]
    writes = list(dict.fromkeys(u.record.site for u in during if not u.optimizer and u.record.site))
    lengths, cosines = [], []
    for before, after in itertools.pairwise(curve.steps):
        shared = [weight for weight in before.gradients if weight in after.values]
        if shared:
            move = _joined(after.values, shared) - _joined(before.values, shared)
            lengths.append(float(np.sqrt(np.mean(np.square(move)))))
            cosines.append(cosine(move, _joined(before.gradients, shared)))
    return Progress(
        weights,
        by_optimizer[-1].optimizer if by_optimizer else None,
        by_optimizer[-1].record.site if by_optimizer else next(iter(writes), None),
        writes,
        pace=float(np.mean(lengths[len(lengths) // 2 :])) if lengths else np.nan,
        travelled=sum(lengths),
        uphill=bool(cosines) and all(one > 0 for one in cosines[:3]),
        shrinks=_size(last) < _size(first) / 2,
        rates=[update.record.rate for update in by_optimizer if update.record.rate is not None],
        from_scratch=not any(w.was_loaded for w in weights) and all(u.record.time > first.seen.time for u in own),
    )


def _joined(samples: dict[Weight, Array], weights: list[Weight]) -> Array:
    return np.concatenate([np.real(samples[weight]).ravel() for weight in weights]).astype(np.float64)


def _size(step: StepSample) -> float:
    return math.hypot(*(gradient.weight_norm for gradient in step.seen.gradients))


@dataclass
class Suspect:
    """Something in the update that may hold the model back, and the change that would show it."""

    kind: str
    site: Site | None
    label: str
    remedy: Remedy


def suspects(moves: Progress, reference_rate: float, distance: float) -> Iterator[Suspect]:
    """At `reference_rate`, the reference optimizer learned by moving a typical weight for this `distance`."""
    numbers = [weight.number for weight in moves.weights]
    for line in moves.writes[:3] if moves.optimizer or len(moves.writes) > 1 else ():
        yield Suspect("write", line, f"without line {line.line}", Remedy("skip_writes", weights=numbers, site=line))
    constrained = [weight for weight in moves.weights if weight.constrained]
    if constrained:
        yield Suspect("constraint", constrained[0].site, "without the constraint", Remedy("no_constraints"))
    if moves.uphill and moves.from_scratch:
        yield Suspect("ascent", moves.update_site, "gradient negated", Remedy("scale_gradients", -1.0))
    site = moves.optimizer.site if moves.optimizer else moves.update_site
    if moves.optimizer and moves.shrinks:
        yield Suspect("decay", site, "without weight decay", Remedy("no_weight_decay"))
    if not moves.pace > 0:
        return
    factor = 10.0 ** round(math.log10(reference_rate / moves.pace))
    is_slow = moves.from_scratch and not moves.rate_rises and distance > thresholds.TOO_SLOW * moves.pace
    if is_slow and moves.rate_falls:
        for rate in dict.fromkeys((moves.rates[0], reference_rate)):
            yield Suspect("slow", site, f"learning rate kept at {rate:.2g}", Remedy("fixed_rate", rate))
    if is_slow or (factor < 1 and moves.travelled > thresholds.WASTED_PATH * distance):
        for amount in (factor, factor / 10):
            remedy = Remedy("scale_steps" if moves.optimizer else "scale_gradients", amount)
            yield Suspect("slow" if is_slow else "large", site, f"learning rate times {amount:g}", remedy)
