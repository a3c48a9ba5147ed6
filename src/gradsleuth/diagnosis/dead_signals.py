"""Gradients that are about zero. They are only candidates: a trace tells a blocked signal from a harmless one."""

from collections import defaultdict

from gradsleuth import thresholds
from gradsleuth.records import Gradient, Observation
from gradsleuth.results.rows import Row


def _is_dead(gradient: Gradient, loss: float) -> bool:
    return (
        bool(gradient.digest)
        and not gradient.non_finite
        and gradient.norm * max(gradient.weight_norm, 1) <= thresholds.DEAD_CANDIDATE * loss
    )


def candidates(row: Row) -> list[tuple[Observation, list[str]]]:
    """The last step of each gradient call that has such gradients, with their names."""
    calls: dict[str, list[Observation]] = defaultdict(list)
    for seen in row.observations.values():
        calls[seen.call].append(seen)
    found = []
    for steps in calls.values():
        first, last = steps[0], steps[-1]
        always_zero = len(steps) > 1 and all(step.target == 0 for step in steps)
        at_a_minimum = not last.target or not last.target > thresholds.CONVERGED * (first.target or 0.0)
        if (at_a_minimum and not always_zero) or last.target == float("inf"):
            continue
        recent = steps[-max(thresholds.DEAD_STEPS, len(steps) // 4) :]
        if len(recent) == len(steps) > 1 and all(_is_dead(g, s.target or 0.0) for s in steps[1:] for g in s.gradients):
            recent = steps[1:]  # The first update may be what killed them all.
        names = [
            g.name
            for i, g in enumerate(last.gradients)
            if all(_is_dead(s.gradients[i], s.target or 0.0) for s in recent)
        ]
        if names:
            found.append((last, names))
    return found
