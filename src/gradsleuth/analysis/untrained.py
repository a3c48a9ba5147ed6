"""Weights that the loss uses and that never move, although the script means to train them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gradsleuth import thresholds
from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import StepSample, Trajectory, names_of
from gradsleuth.records import Site
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Remedy
from gradsleuth.records.trajectory import Weight


def find(trajectory: Trajectory) -> Iterator[Suspicion]:
    differentiated = {weight for step in trajectory.steps for weight in step.norms}
    cared_for = differentiated | trajectory.optimized

    def still(weights: Iterable[Weight]) -> list[Weight]:
        return [weight for weight in dict.fromkeys(weights) if not weight.moved and weight not in cared_for]

    trained = trajectory.trained
    for steps in trajectory.by_call.values():
        anew = _made_anew(steps, trained, trajectory)
        yield from anew
        # Only a call that trains something, or has nothing to train, shows what the script means to train.
        if not anew and (not steps[-1].norms or trained.intersection(steps[-1].norms)):
            others = still(weight for step in steps for weight in step.others)
            yield from _unlisted(steps, others)
            yield from _left_out(steps, others)
            yield from _flags(trajectory, steps, still, others)


def _by(key: Callable[[Weight], Any], weights: list[Weight]) -> list[list[Weight]]:
    groups: dict[Any, list[Weight]] = {}
    for weight in weights:
        if key(weight):
            groups.setdefault(key(weight), []).append(weight)
    return list(groups.values())


def _suspicion(cause: str, why: str, steps: list[StepSample], weights: list[Weight], site: Site | None) -> Suspicion:
    entries = sum(weight.size for weight in weights)
    detail = f"{why} In {len(steps)} steps none of the {entries:,} entries changed."
    evidence = Evidence("untrained_variable", cause, detail, steps[-1].id, site=site or steps[-1].seen.site)
    evidence.sources = [weight.name for weight in weights]
    evidence.related = list(filter(None, [steps[-1].seen.site, *(weight.site for weight in weights)]))
    return Suspicion(evidence, f"the loss uses {names_of(weights)}, which nothing trains", waits=True)


def _unlisted(steps: list[StepSample], others: list[Weight]) -> Iterator[Suspicion]:
    for weights in _by(lambda weight: weight.hidden_in or weight.missed_at, others):
        # A weight that was loaded or trained beforehand may be hidden on purpose, as a teacher is.
        fresh = [weight for weight in weights if not weight.was_loaded]
        first = (fresh or weights)[0]
        if first.hidden_in:
            why = f"{first.hidden_in} holds these trainable weights but does not list them, so no gradient is taken."
            found = _suspicion("unlisted", why, steps, fresh or weights, first.site)
            found.evidence.meant = not fresh
        else:
            why = "The list of weights is taken here, before these were built or made trainable."
            found = _suspicion("stale_list", why, steps, weights, first.missed_at)
            found.evidence.meant = not all(weight.born and not weight.was_loaded for weight in weights)
            found.evidence.meant &= not any(weight.unfrozen_at for weight in weights)
        found.evidence.facts = {"scalars": all(weight.size == 1 for weight in weights) and bool(steps[-1].norms)}
        found.remedies = [Remedy("train_too", weights=[weight.number for weight in fresh or weights])]
        yield found


def _left_out(steps: list[StepSample], others: list[Weight]) -> Iterator[Suspicion]:
    """A bare variable that belongs to no model. It may as well be a constant, such as the weights of classes."""
    bare = [w for w in others if w.site and not (w.by_layer or w.listed or w.hidden_in or w.missed_at or w.was_loaded)]
    if bare and len(steps) > thresholds.AGAIN_AND_AGAIN and set(bare) <= set(steps[0].others):
        found = _suspicion("left_out", "It is trainable, but no gradient is taken for it.", steps, bare, bare[0].site)
        found.evidence.meant = True
        yield found


def _flags(
    trajectory: Trajectory,
    steps: list[StepSample],
    still: Callable[[Iterable[Weight]], list[Weight]],
    others: list[Weight],
) -> Iterator[Suspicion]:
    fits = [step for step in steps if step.seen.fit]
    idle = [step for step in fits if not step.norms]
    frozen = [
        w
        for step in idle
        if step.seen.fit
        for w in trajectory.named(step.seen.fit.frozen)
        if w.frozen_at and not w.moved
    ]
    if frozen and not any(weight.hidden_in for weight in others):
        weights = list(dict.fromkeys(frozen))
        why = "This freezes the whole model, also for its own training steps, which then have nothing to update."
        found = _suspicion("frozen", why, idle, weights, weights[0].frozen_at)
        found.remedies = [Remedy("unfreeze", weights=[weight.number for weight in weights])]
        yield found
    flagged = [
        (step.seen.fit, weight) for step in fits if step.seen.fit for weight in trajectory.named(step.seen.fit.unfrozen)
    ]
    unfrozen = still(weight for fit, weight in flagged if weight.number in fit.trainable)
    for weights in _by(lambda weight: weight.unfrozen_at, unfrozen):
        since = [step for step in fits if step.seen.fit and weights[0].number in step.seen.fit.trainable]
        why = "This makes the weights trainable, but the model goes on with the training step that it built before."
        yield _suspicion("not_recompiled", why, since, weights, weights[0].unfrozen_at)
    overruled = still(weight for fit, weight in flagged if weight.number in fit.frozen)
    for weights in _by(lambda weight: weight.unfrozen_at, overruled):
        why = "This makes the layer trainable, but the model around it is frozen, and so lists none of its weights."
        yield _suspicion("frozen_parent", why, fits, weights, weights[0].unfrozen_at)


def _made_anew(steps: list[StepSample], trained: set[Weight], trajectory: Trajectory) -> list[Suspicion]:
    """Each step has weights of its own, at their start, while the rest of the training carries on."""
    uses: dict[Weight, list[StepSample]] = {}
    if len(steps) > thresholds.AGAIN_AND_AGAIN:
        for step in trajectory.steps:
            for weight in (*step.norms, *step.others):
                uses.setdefault(weight, []).append(step)
    own = set(steps)

    def is_fresh(weight: Weight) -> bool:
        # A variable may also just wrap a batch, or be the input that an attack moves.
        plain = weight.in_tape and len(weight.shape) > 1 and weight not in uses[weight][0].norms
        once = len({step.seen.step for step in uses[weight]}) == 1 and own.intersection(uses[weight])
        untouched = weight.initial and not weight.was_loaded
        return bool(once and untouched and (weight.by_layer or plain))

    lasting = any(len(uses[weight]) > 1 for weight in trained.intersection(uses) if weight in steps[-1].norms)
    shared = any(
        len({id(uses[w][0]) for w in trajectory.named(o.updated) if w in uses}) > 1 for o in trajectory.optimizers
    )
    fresh = [weight for weight in uses if weight.born and is_fresh(weight)]
    groups = _by(lambda weight: weight.site and (weight.site.file, weight.site.line), fresh)
    groups = [group for group in groups if _starts_afresh(group, uses, steps, lasting)]
    if not groups or not (lasting or trained.intersection(fresh)):
        return []
    latest = [weight for group in groups for weight in group if uses[weight][0] is uses[group[-1]][0]]
    count = len({uses[weight][0].seen.step for weight in groups[0]})
    detail = f"In {len(steps)} steps this line made them {count} times, each time at their starting values."
    evidence = Evidence("untrained_variable", "made_anew", detail, steps[-1].id, site=groups[0][0].site)
    evidence.sources = [weight.name for weight in latest]
    evidence.related = list(filter(None, [steps[-1].seen.site, *(group[0].site for group in groups)]))
    # With nothing that lasts, each step may be a trial of its own. But a trial looks at what its update did.
    wasted = sum(weight.unread for weight in groups[0]) > len(groups[0]) / 2
    evidence.meant = not (lasting or shared or wasted)
    return [Suspicion(evidence, f"each step creates {names_of(latest)} again, so no update lasts")]


def _starts_afresh(
    group: list[Weight], uses: dict[Weight, list[StepSample]], steps: list[StepSample], lasting: bool
) -> bool:
    """From new draws, or in a layer such as a normalisation from constants. Other equal values may be a copy."""
    in_steps = {uses[weight][0].seen.step for weight in group}
    varied = [weight for weight in group if not weight.starts_uniform]
    draws = {weight.initial for weight in varied}
    constant = lasting and not varied and all(weight.by_layer and weight.in_tape for weight in group)
    return len(in_steps) >= len(steps) - 1 and (constant or len(draws) >= len(in_steps))
