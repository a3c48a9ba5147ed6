"""Optimizer steps that leave the weights where they are, or that move them without a gradient."""

import math
from collections.abc import Iterator

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis.suspicion import Suspicion, of_an_update
from gradsleuth.analysis.trajectory import StepSample, Trajectory, UpdateSample, names_of
from gradsleuth.records import arrays
from gradsleuth.records.trajectory import Optimizer, Weight

_HALF = ("float16", "bfloat16")


def find(trajectory: Trajectory) -> Iterator[Suspicion]:
    by_optimizer: dict[Optimizer, list[UpdateSample]] = {}
    for update in trajectory.updates:
        if update.optimizer:
            by_optimizer.setdefault(update.optimizer, []).append(update)
    for optimizer, updates in by_optimizer.items():
        step = trajectory.step_before(updates[-1])
        if step:
            yield from _zero_rate(trajectory, optimizer, updates, step) or _stay_put(optimizer, updates, step)
            yield from _zeros_with_momentum(trajectory, optimizer, updates)
    yield from _stay_put_by_hand(trajectory)


def _matters(step: StepSample, weights: list[Weight]) -> bool:
    """At a minimum, a step that is too small to move anything is as it should be."""
    norm = math.hypot(*(step.norms.get(weight, 0.0) for weight in weights))
    return norm > max(thresholds.IDLE_GRADIENT, thresholds.IDLE_GRADIENT_PER_LOSS * abs(step.loss))


def _zero_rate(
    trajectory: Trajectory, optimizer: Optimizer, updates: list[UpdateSample], step: StepSample
) -> list[Suspicion]:
    idle = next((count for count, update in enumerate(reversed(updates)) if update.record.rate != 0), len(updates))
    if not idle or optimizer.rate_ahead:
        return []
    # A schedule may well reach zero for the last few steps of a training.
    lasting = idle > thresholds.AGAIN_AND_AGAIN and idle >= thresholds.IDLE_SHARE * len(updates)
    if not lasting and not trajectory.cut_short:
        return []
    first = updates[-idle]
    since = first.record.iteration or len(updates) - idle + 1
    detail = f"The learning rate is 0 in the last {idle} of {len(updates)} updates, so they change nothing."
    if optimizer.rate_ahead == 0:
        detail += " Its schedule stays at 0 from there on."
    message = f"the learning rate is 0 from step {since} on"
    found = of_an_update("zero_rate", message, detail, step, optimizer.site, first.weights)
    found.waits = not (lasting and optimizer.rate_ahead == 0)  # A callback may yet raise it.
    # A rate of 0 is one way to freeze a part of a model while another optimizer trains the rest.
    found.evidence.meant = idle == len(updates) and any(weight.moved for weight in step.norms)
    return [found]


def _stay_put(optimizer: Optimizer, updates: list[UpdateSample], step: StepSample) -> Iterator[Suspicion]:
    updates = [update for update in updates if update.record.rate != 0]
    pauses = {weight: _pause(weight, updates) for weight in (updates[-1].weights if updates else ())}
    still = [weight for weight, pause in pauses.items() if pause and not weight.constrained]
    everything = len(still) == len(pauses) and not any(weight.moved for weight in still)
    lost_to_rounding = [weight for weight in still if _is_below_last_bit(weight, updates)]
    # In float32 a few small updates are lost in any training. Only that all are, from the start, is a fault.
    still = [w for w in still if everything or w not in lost_to_rounding or (w.dtype in _HALF and not w.moved)]
    if not still or not _matters(step, still):
        return
    count, rate = min(pauses[weight] for weight in still), updates[-1].record.rate
    detail = f"{optimizer.name} was given a gradient for them in each of its last {count} steps, and none moved them."
    half = next((weight for weight in still if weight.dtype in _HALF), None)
    if half:
        cause, message = "rounded_away", f"updates of {names_of(still)} are lost in {half.dtype}"
        detail += f" They are {half.dtype} variables, too coarse for the step or for the optimizer's own constants."
    elif set(still) <= set(lost_to_rounding):
        cause, message = "rounded_away", f"updates of {names_of(still)} are too small to change them"
        detail += "" if rate is None else f" At a learning rate of {rate:.3g}, each update is rounded away."
    else:
        cause, message = "no_move", f"the optimizer leaves {names_of(still)} unchanged"
    found = of_an_update(cause, message, detail, step, optimizer.site, still)
    found.waits = True  # The optimizer may be summing gradients for a later step.
    yield found


def _pause(weight: Weight, updates: list[UpdateSample]) -> int:
    """For how many of the last steps it has had a gradient and not moved. Zero for a pause that it has had before."""
    pauses = [0]
    for update in updates:
        given = update.given.get(weight)  # The sample of a large table may miss all the rows that were used.
        if weight in update.moved:
            pauses.append(0)
        elif update.given_norms.get(weight, 0) > 0 and (
            weight.size <= arrays.SMALL_SAMPLE if given is None else given.any()
        ):
            pauses[-1] += 1
    return pauses[-1] if pauses[-1] > max(thresholds.AGAIN_AND_AGAIN, 2 * max(pauses[:-1], default=0)) else 0


def _is_below_last_bit(weight: Weight, updates: list[UpdateSample]) -> bool:
    """Going by plain descent. Where the rate is not known, that cannot be ruled out."""
    last = next((update for update in reversed(updates) if weight in update.given), None)
    if last is None or last.record.rate is None:
        return True
    last_bit = thresholds.last_bit(weight.dtype)
    step, values = np.abs(last.record.rate * last.given[weight]), np.abs(last.after[weight])
    return bool(np.all(step <= thresholds.UPDATE_ULPS * last_bit * values))


def _stay_put_by_hand(trajectory: Trajectory) -> Iterator[Suspicion]:
    for steps in trajectory.by_call.values():
        last = steps[-1]
        written = [weight for weight in last.norms if weight.written_at and weight not in trajectory.optimized]
        nothing_moves = not any(weight.moved for weight in last.norms)
        if written and nothing_moves and len(steps) > thresholds.AGAIN_AND_AGAIN and _matters(last, written):
            detail = f"This line assigns to them, and in {len(steps)} steps with a gradient their values never changed."
            message = f"the update leaves {names_of(written)} unchanged"
            found = of_an_update("no_move", message, detail, last, written[0].written_at, written)
            found.waits = True
            yield found


def _zeros_with_momentum(
    trajectory: Trajectory, optimizer: Optimizer, updates: list[UpdateSample]
) -> Iterator[Suspicion]:
    """Zeros do not skip a step: the momentum of the earlier gradients goes on moving the weights."""
    had_gradient: set[Weight] = set()
    coasting: list[tuple[UpdateSample, StepSample, list[Weight]]] = []
    if not optimizer.stateful:
        return
    for update in updates:
        zeroed = [w for w, norm in update.given_norms.items() if norm == 0 and w in update.moved and w in had_gradient]
        had_gradient.update(weight for weight, norm in update.given_norms.items() if norm > 0)
        step = trajectory.step_before(update) if zeroed else None
        if step and math.isfinite(step.norm) and (zeroed := [w for w in zeroed if step.norms.get(w, 0) > 0]):
            coasting.append((update, step, zeroed))
    if len(coasting) >= thresholds.AGAIN_AND_AGAIN:
        update, step, zeroed = coasting[-1]
        detail = (
            f"In {len(coasting)} of {len(updates)} steps, {optimizer.name} was given zeros in place of their gradient. "
            "Its momentum still moved them."
        )
        message = f"zeros are given to an optimizer with momentum, which still moves {names_of(zeroed)}"
        found = of_an_update("zeros_with_momentum", message, detail, step, update.record.site, zeroed)
        # Dropping the gradient of some layers may be a regulariser.
        found.evidence.meant = any(norm > 0 for norm in update.given_norms.values())
        yield found
