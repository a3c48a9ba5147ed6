"""Holds autodiff against differences along one random direction, both in float64.

The cost is a few replays, however many parameters there are.
"""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from .... import thresholds
from ....records import arrays
from ....records.arrays import Array
from ..compat.tensors import to_numpy
from ..step.model import Node, Source
from ..step.span import Span
from .replay import Direction, Replay, inner, rms

EPSILON = float(np.finfo(np.float64).eps)
_LISTED_ENTRIES = 64


@dataclass
class Slope:
    """Differences of the target on both sides of the recorded point."""

    step: float
    left: float
    right: float

    @property
    def central(self) -> float:
        return (self.left + self.right) / 2

    @property
    def bend(self) -> float:
        return abs(self.left - self.right)


class Oracle:
    def __init__(self, span: Span, random: np.random.RandomState) -> None:
        self.span = span = _restarted_at_surrogates(span)
        self.replay = replay = Replay(span)
        self.upstreams = replay.upstreams(random)
        self._ends = [(t, upstream) for t, upstream in zip(span.step.targets, self.upstreams) if t.is_float]
        self.gradients = replay.gradients(replay.backward(self.upstreams, visit=self._end_at_surrogates))
        self.level = sum(float(np.abs(inner(to_numpy(s), to_numpy(replay.known(t)))).sum()) for t, s in self._ends)
        self.turn(random)

    def _end_at_surrogates(self, node: Node, cotangents: list[Any], results: list[Any]) -> None:
        """A surrogate's inputs count as targets, weighted by its gradient. So the ops before it are checked."""
        if node in self.span.surrogates:
            self._ends += [(value, result) for value, result in zip(node.inputs, results) if result is not None]

    def turn(self, random: np.random.RandomState) -> None:
        """Pick a new direction."""
        self.direction = random_direction(self.replay, random)
        self.slope = Slope(0.0, 0.0, 0.0)
        slopes, shares = {}, {}
        for source, along in self.direction.items():
            terms = inner(self.gradients[source], along)
            slopes[source], shares[source] = float(terms.sum()), arrays.norm(np.asarray(terms))
        # Each source gets an equal share of the slope, or a large kernel would drown a wrong bias.
        telling = {source: shares[source] for source in shares.keys() - self._all_rounding()}
        share = max(min(filter(None, telling.values()), default=0.0), thresholds.SMALLEST_SHARE * self.level)
        self.factors = {s: _factor(share, own, self.direction[s]) if s in telling else 1.0 for s, own in shares.items()}
        for source, factor in self.factors.items():
            self.direction[source] = np.asarray(self.direction[source] * factor)
        self.autodiff = sum(slope * self.factors[source] for source, slope in slopes.items())
        self.scale = arrays.norm(np.array([own * self.factors[source] for source, own in shares.items()]))

    def _all_rounding(self) -> set[Source]:
        """As a bias before a float32 normalisation. With an equal share, its move would drown all the others."""
        norms = {source: arrays.norm(gradient) for source, gradient in self.gradients.items() if self.replay.coarse}
        floor = thresholds.COARSE_NOISE * max(norms.values(), default=0.0)
        return {source for source, norm in norms.items() if 0 < norm < floor}

    @property
    def tolerance(self) -> float:
        """Constants and hand-written gradients carry the rounding of the script's own precision."""
        sizes = [
            value.dtype.real_dtype.size
            for node in self.span.nodes
            if node.custom
            for value in node.outputs
            if value.is_float
        ]
        if 2 in sizes:
            return thresholds.HALF_TOLERANCE
        return thresholds.COARSE_TOLERANCE if self.replay.coarse else thresholds.TOLERANCE

    def change(self, direction: Direction, step: float) -> float:
        env = self.replay.forward(direction, step, keep=False)
        changes = [(upstream, to_numpy(env[t]), to_numpy(self.replay.known(t))) for t, upstream in self._ends]
        # Data may decide a shape, and then there is no slope to measure.
        if any(moved.shape != base.shape for _, moved, base in changes):
            return float("nan")
        return sum(float(inner(to_numpy(upstream), moved - base).sum()) for upstream, moved, base in changes)

    def slope_along(self, direction: Direction, step: float) -> Slope:
        return Slope(step, -self.change(direction, -step) / step, self.change(direction, step) / step)

    def verdict(self) -> str:
        """`agrees`, `disagrees` where the target is smooth, `kink` where it is shown not to be, or `unsettled`.

        The one-sided slopes differ at a kink however small the step is. Curvature alone makes that shrink with it.
        """
        previous: Slope | None = None
        kinked = False
        for step in thresholds.STEPS:
            self.slope = slope = self.slope_along(self.direction, step)
            error = abs(slope.central - self.autodiff)
            rounding = thresholds.TARGET_ULPS * EPSILON * self.level / step
            if previous:
                kinked |= slope.bend > max(previous.bend / 2, thresholds.SMOOTH * error, 2 * rounding)
            if error <= self.tolerance * max(self.scale, abs(slope.central)) + rounding:
                # Once the step is so small that rounding alone excuses the error, nothing has been shown.
                if previous is None or error < abs(previous.central - self.autodiff) / 2:
                    return "agrees"
                break
            # In a chaotic system the differences are tiny beside the error, yet far from settled.
            settled = min(thresholds.SETTLED * error, thresholds.SETTLED * abs(slope.central) + rounding)
            if previous and abs(slope.central - previous.central) <= settled:
                is_smooth = min(slope.bend, previous.bend) < thresholds.SMOOTH * error
                if is_smooth or kinked:
                    self.slope = previous
                    return "disagrees" if is_smooth else "kink"
            previous = slope
        else:
            self.slope = self.slope_along(self.direction, thresholds.STEPS[2])
        return "kink" if kinked else "unsettled"

    def reproduces(self, random: np.random.RandomState) -> bool:
        """Whether the replay gives the loss and gradient that the script got, but for the script's own rounding."""
        targets = [t for t in self.span.step.targets if t.is_float and t.tensor is not None]
        wide = {target: to_numpy(self.replay.known(target)) for target in targets}
        off = precision(self.span, self.gradients)
        if any(source.gradient and source.observed is None for source in self.gradients):
            return False
        far = off or 0.0, distance({t: t.array() for t in targets}, wide)
        if not any(one > thresholds.SAME_STEP for one in far):
            return True
        narrow = Replay(self.span, wide=False)
        gradients = narrow.gradients(narrow.backward(narrow.upstreams(random)))
        rounding = distance(gradients, self.gradients), distance({t: to_numpy(narrow.known(t)) for t in targets}, wide)
        allowed = (max(thresholds.SAME_STEP, thresholds.NOISE_MARGIN * one) for one in rounding)
        return not any(one > most for one, most in zip(far, allowed))

    def right_value(self) -> dict[str, Any] | None:
        """The whole gradient by differences, where it is small enough to read and quick to get."""
        if not self.span.step.is_plain or sum(g.size for g in self.gradients.values()) > _LISTED_ENTRIES:
            return None
        deadline, found = time.monotonic() + 10, {}
        values = self.replay.source_values()
        for source, gradient in ((s, g) for s, g in self.gradients.items() if s.gradient):
            right = np.zeros_like(gradient)
            for index in np.ndindex(*gradient.shape):
                for unit in (1, 1j) if np.iscomplexobj(gradient) else (1,):
                    along = np.zeros_like(gradient)
                    along[index] = unit
                    step = max(self.slope.step, 1e-7) * max(abs(values[source][index]), rms(values[source]) or 1.0)
                    right[index] += unit * self.slope_along({source: along}, step).central
                if time.monotonic() > deadline:
                    return None
            found[source.name] = listed(np.where(np.abs(right) < 1e-7 * np.abs(right).max(initial=0), 0, right))
        return found


def _factor(share: float, own: float, along: Array) -> float:
    """A power of two, which float32 does not round. A source of tiny values may move by more than its size."""
    most = min(thresholds.MOST_STRETCH, max(1.0, 1 / (rms(arrays.sample(along, 4096)) or 1.0)))
    wanted = min(most, share / own) if own else most
    return float(2.0 ** np.floor(np.log2(wanted))) if 0 < wanted < np.inf else 1.0


def _restarted_at_surrogates(span: Span) -> Span:
    """A surrogate's outputs count as sources. So the ops after it are checked."""
    outputs = {value: node for node in span.surrogates for value in node.outputs if value.is_float}
    more = {v: Source(f"the output of {node.op}", v, v.dtype, False, False, None, 0) for v, node in outputs.items()}
    return dataclasses.replace(span, entries={**more, **span.entries})


def precision(span: Span, gradients: dict[Source, Array]) -> float | None:
    """How far the script's own gradient is from the float64 one."""
    wide = {source: gradient for source, gradient in gradients.items() if source.gradient}
    if not span.step.is_plain or any(np.shape(s.observed) != gradient.shape for s, gradient in wide.items()):
        return None
    return distance({source: source.observed for source in wide}, wide)


def listed(array: Array) -> Any:
    text = np.vectorize(lambda z: f"{z + 0:.6g}", otypes=[object])(array)
    return (text if np.iscomplexobj(array) else text.astype(float)).tolist()


def random_direction(replay: Replay, random: np.random.RandomState) -> Direction:
    """Each source moves in proportion to its own size. Float32 is enough for a direction."""

    def along(value: Array) -> Array:
        # A short table of draws, repeated with an odd length, is as good and far quicker for large models.
        draws = np.resize(random.standard_normal(min(value.size, 65537)).astype(np.float32), value.shape)
        if np.iscomplexobj(value):
            draws = draws + 1j * random.standard_normal(value.shape).astype(np.float32)
        return np.asarray(draws * (rms(arrays.sample(value, 4096)) or 0.1))

    return {source: along(value) for source, value in replay.source_values().items()}


def distance(first: dict[Any, Array], second: dict[Any, Array]) -> float:
    gap = arrays.norm(np.array([arrays.norm(np.asarray(arrays.computable(first[s]) - second[s])) for s in second]))
    size = arrays.norm(np.array([arrays.norm(np.asarray(gradient)) for gradient in second.values()]))
    return gap / size if size else float(gap > 0)
