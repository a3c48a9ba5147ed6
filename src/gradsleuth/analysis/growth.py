"""A loss and gradient that grow by orders of magnitude under the updates, and stay up."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import StepSample, Trajectory
from gradsleuth.records import Site
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Remedy
from gradsleuth.records.trajectory import Weight


def find(trajectory: Trajectory) -> Iterator[Suspicion]:
    found = []
    for steps in trajectory.by_call.values():
        # Another model at the same line is another training. Loss scaling overflows on purpose.
        for _, group in itertools.groupby(steps, key=lambda step: frozenset(step.norms)):
            own = [step for step in group if not (step.seen.scaled and math.isnan(step.norm))]
            found += list(_explosion(own, trajectory))
    yield from sorted(found, key=lambda one: one.evidence.meant)[:1]  # One blow-up drags the other calls along.


def _explosion(steps: list[StepSample], trajectory: Trajectory) -> Iterator[Suspicion]:
    finite = list(itertools.takewhile(lambda step: math.isfinite(step.loss + step.norm), steps))
    if len(finite) < 2 or not finite[0].norm or not any(weight.moved for weight in finite[0].norms):
        return
    first, ends_in_nan = finite[0], len(finite) < len(steps)
    tail = finite[-1:] if ends_in_nan else finite[-max(2, len(finite) // 10) :]
    level, peak = max(abs(first.loss), thresholds.SMALL_LOSS), max(finite, key=lambda step: step.norm)
    by_loss = (
        max(step.loss for step in finite) > thresholds.EXPLODES * level
        and peak.norm > math.sqrt(thresholds.EXPLODES) * first.norm
        and all(step.loss > thresholds.STAYS_UP * level for step in tail)
    )
    steep = thresholds.EXPLODES * max(first.norm, 1.0)
    if not (by_loss or all(step.norm > steep and step.loss > first.loss for step in tail)):
        return
    onset = next(
        (t for t in finite if t.loss > thresholds.ONSET * level or t.norm > thresholds.ONSET * first.norm), peak
    )
    layer = max(onset.norms, key=lambda weight: onset.norms[weight])
    top = max(step.loss for step in finite)
    end = "and then to NaN or Inf" if ends_in_nan else f"and the loss ends at {finite[-1].loss:.3g}"
    detail = (
        f"The loss goes from {first.loss:.3g} to {top:.3g} and the gradient's norm from {first.norm:.3g} to "
        f"{peak.norm:.3g}, {end}. It starts at step {onset.seen.step}, most of all in {layer.name}."
    )
    if _growth_of_weights(finite) > thresholds.WEIGHTS_BLOW_UP or not layer.by_layer:
        cause, site = "step_size", _update_site(layer, trajectory) or onset.seen.site
    else:
        cause, site = "amplification", layer.site
        detail += " The weights do not grow, so it is this layer that amplifies small changes."
    evidence = Evidence("exploding_gradient", cause, detail, onset.id, site=site, sources=[layer.name])
    evidence.related = list(filter(None, [onset.seen.site, layer.site]))
    evidence.facts = {"step": onset.seen.step, "first_loss": first.loss, "peak_loss": top}
    evidence.meant = _climbs(finite)
    smaller = "scale_steps" if layer in trajectory.optimized else "scale_gradients"
    remedies = [
        Remedy(smaller, 0.1),
        Remedy("clip", min(first.norm, 1.0)),
        Remedy(smaller, 1e-3),
        Remedy(smaller, 1e-6),
    ]
    message = f"the gradient explodes from step {onset.seen.step}" + (", and ends in NaN or Inf" if ends_in_nan else "")
    yield Suspicion(evidence, message, remedies)


def _update_site(weight: Weight, trajectory: Trajectory) -> Site | None:
    """Where the rate is set."""
    return next((o.site for o in trajectory.optimizers if weight.number in o.updated), weight.written_at)


def _growth_of_weights(steps: list[StepSample]) -> float:
    sizes = [np.linalg.norm(np.concatenate(list(t.values.values())).astype(float)) for t in steps if t.values]
    return float(max(sizes) / sizes[0]) if sizes else math.inf


def _climbs(steps: list[StepSample]) -> bool:
    """Most updates go along the gradient, so the script may want the target to grow."""
    along = [
        sum(float(np.dot(b.values[w].astype(float) - a.values[w], g)) for w, g in a.gradients.items() if w in b.values)
        for a, b in itertools.pairwise(steps)
    ]
    return sum(slope > 0 for slope in along) > sum(slope < 0 for slope in along)
