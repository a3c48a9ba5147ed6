"""Searches the model: its starting weights, and what lies between its trained layers."""

from __future__ import annotations

from ....records.evidence import Evidence
from . import substitutions
from .retraining import Substitution
from .trials import Trials


def search(trials: Trials) -> Evidence:
    """It comes last, so where no change cures it says what was ruled out."""
    program = trials.program
    tail = program.downstream(program.predictions)
    inner = [segment for segment in trials.segments if segment.exit not in tail]
    losing = list(filter(trials.loses_the_signal, inner))
    others = [segment for segment in inner if segment.keeps_the_shape and segment not in losing]
    # Noise and dropout may wear the signal down little by little.
    drawn = program.downstream(program.draws) - program.learned
    others.sort(key=lambda segment: all(drawn.isdisjoint(node.inputs) for node in segment.nodes))
    found = _bad_start(trials) or trials.bypass(losing + others, "model")
    if found:
        return found
    detail = (
        "A simple baseline model can predict the labels from the inputs, so the data are not the cause. The model "
        "does not learn with plain Adam either, so the optimizer is not the cause. No single change made it learn."
    )
    if losing:
        detail += " The labels can be predicted from what enters this line, and not from what leaves it."
    return trials.evidence("model", "other", detail, losing[0].working_op if losing else program.step.site, meant=True)


def _bad_start(trials: Trials) -> Evidence | None:
    odd = substitutions.oddly_initialised(trials.start)
    if not odd or not trials.cures(Substitution("with Glorot initialisation", weights=odd)):
        return None
    first = trials.start[next(iter(odd))]
    detail = f"These weights start with a mean of {first.mean():.3g} and a standard deviation of {first.std():.3g}."
    evidence = trials.evidence("model", "initialiser", detail, None)
    evidence.sources = [trials.program.sources[number].name for number in odd]
    return evidence
