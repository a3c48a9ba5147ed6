"""Updates that do not follow from the gradient, judged by the values that were given and the weights that moved."""

import bisect
import itertools
from collections.abc import Iterator

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis.suspicion import Suspicion, of_an_update
from gradsleuth.analysis.trajectory import StepSample, Trajectory, UpdateSample, cosine, names_of, same
from gradsleuth.records import Site
from gradsleuth.records.arrays import Array
from gradsleuth.records.trajectory import Weight

_RECENT = 8  # So many gradient calls back, an update's gradient is looked for.


def find(trajectory: Trajectory) -> Iterator[Suspicion]:
    times = [step.seen.time for step in trajectory.steps]
    recent = {
        a: trajectory.steps[: bisect.bisect(times, a.record.time)][-_RECENT:][::-1] for a in trajectory.optimizer_steps
    }
    crossed = {update: _crossed(update, recent[update]) for update in trajectory.optimizer_steps}
    yield from _other_variable(trajectory, crossed)
    yield from _never_applied(trajectory, {source for pairs in crossed.values() for _, source, _ in pairs})
    yield from _crossed_by_hand(trajectory)
    yield from _loss_scale(recent)
    yield from _never_cleared(trajectory)


def _follows(given: Array, gradient: Array) -> bool:
    """It is the gradient, scaled or clipped. With few entries, only the very same values show that."""
    if given.shape != gradient.shape or not gradient.any():
        return False
    if np.count_nonzero(gradient) < thresholds.ENTRIES_FOR_A_DIRECTION:
        return same(given, gradient)
    return cosine(given, gradient) > thresholds.SAME_DIRECTION or bool(
        np.count_nonzero(gradient) >= thresholds.ENTRIES_FOR_SIGNS
        and 0 < np.mean(gradient > 0) < 1
        and np.array_equal(np.sign(given), np.sign(gradient))
    )


def _crossed(update: UpdateSample, recent: list[StepSample]) -> list[tuple[Weight, Weight, StepSample]]:
    """Each weight that got another's gradient, and not its own."""
    pairs = []
    for weight, given in update.given.items():
        if any(weight in step.gradients and _resembles(given, step.gradients[weight]) for step in recent):
            continue
        alike = (
            (s, t) for t in recent for s, g in t.gradients.items() if s.shape == weight.shape and _follows(given, g)
        )
        source, step = next(alike, (None, None))
        if source and step and source is not weight:
            pairs.append((weight, source, step))
    return pairs


def _resembles(given: Array, own: Array) -> bool:
    few = np.count_nonzero(own) < thresholds.ENTRIES_FOR_A_DIRECTION
    return same(given, own) if few else _follows(given, own)


def _other_variable(
    trajectory: Trajectory, crossed: dict[UpdateSample, list[tuple[Weight, Weight, StepSample]]]
) -> Iterator[Suspicion]:
    by_line: dict[Site | None, list[UpdateSample]] = {}
    for update in trajectory.optimizer_steps:
        by_line.setdefault(update.record.site, []).append(update)
    for site, updates in by_line.items():
        wrong = [update for update in updates if crossed[update]]
        if not wrong or (len(wrong) < 2 and len(updates) > 1) or any(_is_copy(u, crossed[u]) for u in wrong):
            continue
        pairs = crossed[wrong[-1]]
        weight, source, step = max(pairs, key=lambda pair: pair[0].size)
        stuck = [source for _, source, _ in pairs if not source.moved]
        detail = f"In {len(wrong)} of {len(updates)} updates, {weight.name} was given the gradient of {source.name}."
        if weight.name == source.name and weight.site and source.site:
            detail += f" The first was made on line {weight.site.line}, and the second on line {source.site.line}."
        detail += f" {names_of(stuck)} never moved." if stuck else ""
        message = f"the gradient of {names_of([source for _, source, _ in pairs])} is applied to another variable"
        found = of_an_update("other_variable", message, detail, step, site, [pair[1] for pair in pairs])
        # A worker that is synchronised now and then has not moved yet.
        found.waits = len(stuck) == len(pairs) and not any(weight in step.norms for weight, _, _ in pairs)
        yield found


def _is_copy(update: UpdateSample, pairs: list[tuple[Weight, Weight, StepSample]]) -> bool:
    """The sources are a working copy that is kept near the weights, as in meta-learning or with several workers."""
    if any(weight in step.norms for weight, _, step in pairs) or not any(source.moved for _, source, _ in pairs):
        return False
    weight, source, step = max(pairs, key=lambda pair: pair[0].size)
    if source.written_at or weight not in update.after or source not in step.values:
        return True
    return not cosine(update.after[weight], step.values[source]) < thresholds.A_COPY


def _crossed_by_hand(trajectory: Trajectory) -> Iterator[Suspicion]:
    """Without an optimizer the moves tell. They are joined over the steps, which gives even a scalar a direction."""
    optimized = trajectory.optimized
    for steps in trajectory.by_call.values():
        first = steps[: thresholds.ENTRIES_FOR_SIGNS]
        weights = [weight for weight in first[0].gradients if all(weight in step.gradients for step in first)]
        by_hand = [weight for weight in weights if weight.moved and weight not in optimized]
        if len(first) <= thresholds.AGAIN_AND_AGAIN or not by_hand:
            continue
        slopes = {weight: np.concatenate([step.gradients[weight] for step in first[:-1]]) for weight in weights}
        for weight in by_hand:
            moves = -np.diff([step.values[weight].astype(float) for step in first], axis=0).reshape(-1)
            own = cosine(moves, slopes[weight])
            alike = (other for other in weights if other.shape == weight.shape and other is not weight)
            source = next((other for other in alike if cosine(moves, slopes[other]) > thresholds.SAME_DIRECTION), None)
            if source and abs(own) < thresholds.NOT_ITS_OWN:
                detail = (
                    f"In {len(first) - 1} steps {weight.name} moved exactly against the gradient of {source.name}. "
                    f"The cosine with its own is {own:.2f}."
                )
                message = f"the gradient of {source.name} is applied to another variable"
                yield of_an_update("other_variable", message, detail, first[-1], weight.written_at, [source, weight])
                break


def _never_applied(trajectory: Trajectory, applied_elsewhere: set[Weight]) -> Iterator[Suspicion]:
    cared_for = trajectory.optimized | applied_elsewhere
    idle = [optimizer for optimizer in trajectory.optimizers if not optimizer.updated and optimizer.site]
    for steps in trajectory.by_call.values():
        last = steps[-1]
        left = [w for w, norm in last.norms.items() if norm > 0 and w.trainable and not w.moved and w not in cared_for]
        unused = [o for o in idle if not o.compiled or (last.seen.fit and last.seen.fit.optimizer == o.number)]
        lasting = [
            weight for weight in left if sum(weight in step.norms for step in steps) > thresholds.AGAIN_AND_AGAIN
        ]
        partly = [
            update.record.site for update in trajectory.optimizer_steps if update.given.keys() & last.norms.keys()
        ]
        partly += [weight.written_at for weight in last.norms if weight.written_at]
        if not lasting or not (unused or partly):
            continue
        detail = f"In {len(steps)} steps the gradient reached a norm of {last.norm:.3g}, and these weights never moved."
        if unused and unused[-1].site:
            detail += f" The {unused[-1].name} of line {unused[-1].site.line} made no update."
        message = f"the gradient of {names_of(lasting)} is computed and never applied"
        found = of_an_update("never_applied", message, detail, last, None if unused else partly[-1], lasting)
        found.evidence.related += [optimizer.site for optimizer in unused[-1:] if optimizer.site]
        # Without an optimizer that waits for them, they may be left out on purpose.
        found.evidence.meant, found.waits = not unused, True
        yield found


def _loss_scale(recent: dict[UpdateSample, list[StepSample]]) -> Iterator[Suspicion]:
    """The factors of the loss, of the script and of the optimizer must come to one."""
    for update, candidates in recent.items():
        scale, step = (
            update.record.loss_scale,
            next((t for t in candidates if t.gradients.keys() & update.given.keys()), None),
        )
        if scale < thresholds.TELLING_LOSS_SCALE or step is None or not np.isfinite(step.norm):
            continue
        weights = [weight for weight in update.given if weight in step.gradients]
        given, own = (np.concatenate([part[weight] for weight in weights]) for part in (update.given, step.gradients))
        by_script = np.log(np.linalg.norm(given.astype(float)) / np.linalg.norm(own.astype(float))) / np.log(scale)
        if not (cosine(given, own) > thresholds.SAME_DIRECTION and abs(by_script - round(by_script)) < 0.01):
            continue
        power = step.seen.scaled + round(by_script) - update.record.unscales
        if power == 0:
            return
        how = "scaled up" if power > 0 else "scaled down"
        divided = ("not divided by it", "divided by it once", "divided by it twice")[
            min(2, max(0, update.record.unscales - round(by_script)))
        ]
        detail = (
            f"The loss is {'' if step.seen.scaled else 'not '}multiplied by the loss scale of {scale:g}, "
            f"and the gradient is {divided}. "
            f"So each update is made from {scale**power:g} times the gradient."
        )
        found = of_an_update(
            "loss_scale", f"loss scaling leaves the gradient {how}", detail, step, update.record.site, weights
        )
        # A script that reads the scale, or has a loss this large, may have multiplied it by hand.
        large = not step.seen.scaled and abs(step.loss) > thresholds.SCALED_BY_HAND * scale
        found.evidence.meant = large or bool(update.optimizer and update.optimizer.scale_read and not step.seen.scaled)
        yield found
        return


def _never_cleared(trajectory: Trajectory) -> Iterator[Suspicion]:
    reported: set[Site | None] = set()
    for steps in trajectory.by_call.values():
        weights = [w for w in steps[-1].gradients if w.moved and w.size >= thresholds.ENTRIES_FOR_A_SUM]
        for weight in sorted(weights, key=lambda weight: -weight.size)[:2]:
            updates = _updates_of(weight, steps, trajectory)
            site = updates[-1][2] if updates else None
            if site not in reported and _is_running_sum(weight, updates, steps):
                reported.add(site)
                detail = (
                    f"Each of {len(updates)} updates of {weight.name} is the one before it plus the new gradients, "
                    "so the first gradient is applied again every time."
                )
                message = "gradients are added to a sum that is never cleared"
                yield of_an_update("never_cleared", message, detail, steps[-1], site, [weight])


def _updates_of(
    weight: Weight, steps: list[StepSample], trajectory: Trajectory
) -> list[tuple[int, Array, Site | None]]:
    """What its optimizer was given, or else how the script moved it."""
    given = [
        (update.record.time, update.given[weight], update.record.site)
        for update in trajectory.optimizer_steps
        if weight in update.given
    ]
    if weight in trajectory.optimized:
        return given
    known = [step for step in steps if weight in step.values]
    moves = [(b.seen.time, a.values[weight].astype(float) - b.values[weight]) for a, b in itertools.pairwise(known)]
    return [(time, move, weight.written_at) for time, move in moves if move.any()]


def _is_running_sum(weight: Weight, updates: list[tuple[int, Array, Site | None]], steps: list[StepSample]) -> bool:
    """Fits each update as `kept * the last one + rate * the new gradients`. Momentum keeps less than all."""
    fits = []
    for (start, earlier, _), (end, later, _) in itertools.pairwise(updates):
        new = [t.gradients[weight].astype(float) for t in steps if start <= t.seen.time < end and weight in t.gradients]
        if not new or not np.isfinite([*new, earlier, later]).all():
            break
        terms = np.stack([earlier.astype(float), np.sum(new, 0)], 1)
        if not abs(cosine(terms[:, 0], terms[:, 1])) < thresholds.TOO_PARALLEL:
            continue
        (kept, rate), *_ = np.linalg.lstsq(terms, later, rcond=None)
        miss = np.linalg.norm(terms @ [kept, rate] - later) / np.linalg.norm(terms[:, 1] * rate)
        fits.append(abs(kept - 1) < thresholds.KEEPS_ALL and miss < thresholds.SUM_FITS and rate > 0)
    return len(fits) >= 2 and all(fits[: thresholds.AGAIN_AND_AGAIN])
