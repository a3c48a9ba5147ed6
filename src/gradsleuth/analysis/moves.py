"""Holds each move of the weights against the gradients that came before it.

Clipping, decay, momentum, averaging, signs and projections all leave a move that a few known vectors predict well.
Any other is only suspect, since added noise looks the same. A run with other gradients decides.
"""

import bisect
import functools
import itertools
import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import StepSample, Trajectory, same
from gradsleuth.records import Site
from gradsleuth.records.arrays import Array
from gradsleuth.records.base import CallId
from gradsleuth.records.trajectory import Weight

Vectors = dict[Weight, Array]
Part = Literal["given", "change"]  # Of a move.
Effect = Literal["none", "follows", "scrambled", "unknown"]  # Of other gradients on a move.


@dataclass(eq=False)
class Move:
    """All that happened to a call's weights between two of its steps."""

    step: StepSample
    next_loss: float
    change: Vectors = field(default_factory=dict)
    given: Vectors = field(default_factory=dict)  # To the optimizer, if there is one.
    gradients: list[Vectors] = field(default_factory=list)  # Of every call since the last move.
    sites: frozenset[Site | None] = frozenset()


@dataclass
class LeastSquares:
    """How well some vectors add up to another."""

    explained: float  # The part of its square, less what as many random vectors would explain.
    residual: float


@dataclass
class Unexplained:
    move: Move
    first: Move  # Of its call. Only there do two runs with other gradients have the same weights.
    what: Part
    count: int
    repeats: bool = False  # It is the same at every step.
    throughout: bool = False  # Most of the call's moves are like it.


def moves_of(trajectory: Trajectory, call: CallId) -> list[Move]:
    step_times = [step.seen.time for step in trajectory.steps]
    update_times = [update.record.time for update in trajectory.updates]
    moves: list[Move] = []
    steps = trajectory.by_call.get(call, [])
    # A move may use the gradients of all calls since the last move: each replica, for one, is a call of its own.
    since = max((time for time in update_times if steps and time < steps[0].seen.time), default=-math.inf)
    for before, after in itertools.zip_longest(steps, steps[1:]):
        start = before.seen.time
        # After the last step, only the first change of each weight is its update.
        end = after.seen.time if after else next((time for time in step_times if time > start), math.inf)
        updates = trajectory.updates[bisect.bisect(update_times, start) : bisect.bisect(update_times, end)]
        if after:
            values = after.values
        else:
            values = {w: v for update in reversed(updates) if not update.record.late for w, v in update.after.items()}
        move = Move(before, after.loss if after else math.nan)
        for weight in (weight for weight in before.gradients if weight in values):
            change = values[weight].astype(float) - before.values[weight]
            last_bit = thresholds.last_bit(weight.dtype)
            if np.linalg.norm(change) > thresholds.UPDATE_ULPS * last_bit * np.linalg.norm(before.values[weight]):
                move.change[weight] = change
        own = [update for update in updates if not move.change.keys().isdisjoint(update.weights)]
        for update in own:
            move.sites |= {update.record.site}
            for weight in move.change.keys() & update.given.keys():
                move.given[weight] = move.given.get(weight, 0.0) + update.given[weight].astype(float)
        if move.change:
            until = own[-1].record.time if own else end
            between = trajectory.steps[bisect.bisect_left(step_times, since) : bisect.bisect_left(step_times, until)]
            move.gradients, since = [step.gradients for step in between], until
            vectors = [
                *move.change.values(),
                *move.given.values(),
                *(g for one in move.gradients for g in one.values()),
            ]
            if all(np.isfinite(vector).all() for vector in vectors):
                moves.append(move)
    return moves


@functools.lru_cache(maxsize=6)  # The fits take up to a second, and each round of triage asks again.
def unexplained(trajectory: Trajectory) -> list[Unexplained]:
    calls = (moves_of(trajectory, call) for call in trajectory.by_call)
    found = (_repeated(moves) or _unpredicted(moves, "given") or _unpredicted(moves, "change") for moves in calls)
    return list(filter(None, found))


def _repeated(moves: list[Move]) -> Unexplained | None:
    """One vector again and again, with other signs than the gradient's. Clipping and signs repeat with the same."""

    def update_of(move: Move) -> Array:
        return _joined(move.given or move.change)

    def repeats(first: Move, second: Move) -> bool:
        one, other = update_of(first), update_of(second)
        return one.shape == other.shape and bool(np.allclose(one, other, rtol=thresholds.SAME_UPDATE, atol=0))

    start = 0
    for index in range(1, len(moves) + 1):
        if index < len(moves) and repeats(moves[start], moves[index]):
            continue
        alike = moves[start:index]
        if len(alike) > thresholds.AGAIN_AND_AGAIN and update_of(alike[0]).any():
            signs = [
                np.sign(update_of(m) * _joined({w: m.step.gradients[w] for w in m.given or m.change})) for m in alike
            ]
            if min(np.mean(np.equal(signs, sign)) for sign in (1, -1)) > thresholds.OTHER_SIGNS:
                return Unexplained(
                    alike[0], moves[0], "given" if alike[0].given else "change", len(alike), repeats=True
                )
        start = index
    return None


def _unpredicted(moves: list[Move], what: Part) -> Unexplained | None:
    fits: dict[int, LeastSquares] = {}
    for index, move in enumerate(moves):
        previous = getattr(moves[index - 1], what) if index else {}
        causes = [move.given] if what == "change" and move.given else move.gradients
        found = fit(getattr(move, what), causes, [previous, move.step.values])
        if found:
            fits[index] = found
    close = [one.residual for one in fits.values() if one.explained > thresholds.WELL_EXPLAINED]
    usual_sites = Counter(move.sites for move in moves).most_common(1)

    def stands_out(index: int) -> bool:
        move = moves[index]
        if fits[index].explained > thresholds.UNEXPLAINED:
            return False
        # A line that writes only now and then restores, resets or copies. A line search needs no gradient to descend.
        descends = not move.given and not move.next_loss >= min(one.step.loss for one in moves[: index + 1])
        if not move.sites <= usual_sites[0][0] or (descends and len(close) > 1):
            return False
        # Steady noise outweighs the gradient as that shrinks.
        return not close or fits[index].residual > thresholds.STANDS_OUT * statistics.median(close)

    odd = list(filter(stands_out, fits))
    throughout = len(odd) > max(thresholds.AGAIN_AND_AGAIN, len(fits) / 2)
    if odd and (throughout or len(close) > 1):
        return Unexplained(moves[odd[0]], moves[0], what, len(odd), throughout=throughout)
    return None


def fit(target: Vectors, causes: list[Vectors], others: list[Vectors]) -> LeastSquares | None:
    """By the causes, their sum and its signs, and by `others`. Each weight has its own factors. None if too small."""
    large = [weight for weight in target if target[weight].size >= thresholds.ENTRIES_FOR_A_FIT]
    groups = [[weight] for weight in large] + [[weight for weight in target if weight not in large]]
    total = explained = residual = 0.0
    for weights in filter(None, groups):

        def column(vectors: Vectors, weights: list[Weight] = weights) -> Array:
            return _joined({weight: vectors.get(weight, np.zeros(target[weight].shape)) for weight in weights})

        wanted = column(target)
        gradients = [one for one in map(column, causes) if one.any()]
        summed = np.sum(gradients, 0) if gradients else np.zeros_like(wanted)
        basis = np.stack([*gradients[-2:], summed, np.sign(summed), *map(column, others)], 1)
        basis, wanted = basis[wanted != 0], wanted[wanted != 0]  # A mask or a bound holds the other entries still.
        if wanted.size < thresholds.ENTRIES_FOR_A_FIT:
            continue
        basis = basis / np.maximum(np.linalg.norm(basis, axis=0), np.finfo(float).tiny)
        factors, _, rank, _ = np.linalg.lstsq(basis, wanted, rcond=None)
        missed = float(np.sum(np.square(wanted - basis @ factors)))
        explained += wanted.size * (1 - missed / np.sum(np.square(wanted)) * wanted.size / (wanted.size - rank))
        total, residual = total + wanted.size, residual + missed
    return LeastSquares(explained / total, residual**0.5) if total else None


def effect_of_scaling(move: Move, what: Part, twins: list[Move], factor: float) -> Effect:
    """Whether any of the move changes with every gradient times `factor`, and if so whether that part follows it."""
    twin = next((other for other in twins if other.step.id == move.step.id), None)
    ours, theirs = getattr(move, what), getattr(twin, what, {})
    by_number = {weight.number: vector for weight, vector in theirs.items()}
    if twin is None or any(weight.number not in by_number for weight in ours):
        return "unknown"
    from_gradient = {weight: (vector - by_number[weight.number]) / (1 - factor) for weight, vector in ours.items()}
    share = np.linalg.norm(_joined(from_gradient)) / np.linalg.norm(_joined(ours))
    if share <= thresholds.SAME_UPDATE_WITHOUT_GRADIENT:
        return "none"
    at_the_same_weights = all(map(same, move.step.values.values(), twin.step.values.values()))
    effect = fit(from_gradient, move.gradients, []) if at_the_same_weights else None
    if effect is None:
        return "unknown"
    return "follows" if effect.explained > thresholds.UNEXPLAINED else "scrambled"


def _joined(vectors: Vectors) -> Array:
    return np.concatenate([np.zeros(0), *vectors.values()])
