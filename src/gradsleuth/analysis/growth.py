"""A loss and gradient that grow by orders of magnitude under the updates, and stay up."""

from __future__ import annotations

import itertools
import math
from typing import Iterator

import numpy as np

from .. import thresholds
from ..records import Site
from ..records.evidence import Evidence
from ..records.history import History, Taken, Weight
from ..records.training import Remedy, Suspicion


def find(history: History) -> Iterator[Suspicion]:
    found = []
    for steps in history.by_call().values():
        # Another model at the same line is another training. Loss scaling overflows on purpose.
        for _, group in itertools.groupby(steps, key=lambda taken: frozenset(taken.norms)):
            own = [taken for taken in group if not (taken.scaled and math.isnan(taken.norm))]
            found += list(_explosion(own, history))
    yield from sorted(found, key=lambda one: one.evidence.deliberate)[:1]  # One blow-up drags the other calls along.


def _explosion(steps: list[Taken], history: History) -> Iterator[Suspicion]:
    finite = list(itertools.takewhile(lambda taken: math.isfinite(taken.loss + taken.norm), steps))
    if len(finite) < 2 or not finite[0].norm or not any(weight.moved for weight in finite[0].norms):
        return
    first, ends_in_nan = finite[0], len(finite) < len(steps)
    tail = finite[-1:] if ends_in_nan else finite[-max(2, len(finite) // 10) :]
    level, peak = max(abs(first.loss), thresholds.SMALL_LOSS), max(finite, key=lambda taken: taken.norm)
    by_loss = (
        max(taken.loss for taken in finite) > thresholds.EXPLODES * level
        and peak.norm > math.sqrt(thresholds.EXPLODES) * first.norm
        and all(taken.loss > thresholds.STAYS_UP * level for taken in tail)
    )
    steep = thresholds.EXPLODES * max(first.norm, 1.0)
    if not (by_loss or all(taken.norm > steep and taken.loss > first.loss for taken in tail)):
        return
    onset = next(
        (t for t in finite if t.loss > thresholds.ONSET * level or t.norm > thresholds.ONSET * first.norm), peak
    )
    layer = max(onset.norms, key=lambda weight: onset.norms[weight])
    top = max(taken.loss for taken in finite)
    end = "and then to NaN or Inf" if ends_in_nan else f"and the loss ends at {finite[-1].loss:.3g}"
    detail = (
        f"The loss goes from {first.loss:.3g} to {top:.3g} and the gradient's norm from {first.norm:.3g} to "
        f"{peak.norm:.3g}, {end}. It starts at step {onset.step}, most of all in {layer.name}."
    )
    if _growth_of_weights(finite) > thresholds.WEIGHTS_BLOW_UP or not layer.by_layer:
        cause, site = "step_size", _update_site(layer, history) or onset.site
    else:
        cause, site = "amplification", layer.site
        detail += " The weights stay of a size, so this layer magnifies small changes."
    evidence = Evidence("exploding_gradient", cause, detail, onset.id, site=site, sources=[layer.name])
    evidence.related = list(filter(None, [onset.site, layer.site]))
    evidence.facts = {"step": onset.step, "first_loss": first.loss, "peak_loss": top}
    evidence.deliberate = _climbs(finite)
    smaller = "scale_steps" if layer in history.optimized() else "scale_gradients"
    remedies = [
        Remedy(smaller, 0.1),
        Remedy("clip", min(first.norm, 1.0)),
        Remedy(smaller, 1e-3),
        Remedy(smaller, 1e-6),
    ]
    message = f"the gradient explodes from step {onset.step}" + (", and ends in NaN or Inf" if ends_in_nan else "")
    yield Suspicion(evidence, message, remedies)


def _update_site(weight: Weight, history: History) -> Site | None:
    """Where the rate is set."""
    return next((o.site for o in history.optimizers if weight in o.updated), weight.written_at)


def _growth_of_weights(steps: list[Taken]) -> float:
    sizes = [np.linalg.norm(np.concatenate(list(t.values.values())).astype(float)) for t in steps if t.values]
    return float(max(sizes) / sizes[0]) if sizes else math.inf


def _climbs(steps: list[Taken]) -> bool:
    """Most updates go along the gradient, so the script may want the target to grow."""
    along = [
        sum(float(np.dot(b.values[w].astype(float) - a.values[w], g)) for w, g in a.gradients.items() if w in b.values)
        for a, b in zip(steps, steps[1:])
    ]
    return sum(slope > 0 for slope in along) > sum(slope < 0 for slope in along)
