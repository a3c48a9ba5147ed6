"""How far rounding alone moves a step's gradient."""

from __future__ import annotations

import numpy as np

from .... import thresholds
from ....records import arrays
from ....records.evidence import Noise
from ..step.span import Span
from .oracle import distance, precision
from .replay import Replay


def measure(span: Span, random: np.random.RandomState, tf32: bool) -> Noise:
    """With `tf32`, the weights move as far as TF32 rounds them, which also flips the units that it may flip."""
    dtypes = {value.dtype.real_dtype.name for node in span.nodes for value in node.outputs if value.is_float}
    last_bit = max((thresholds.LAST_BIT.get(name, 0.0) for name in dtypes), default=thresholds.LAST_BIT["float32"])
    longest = max((int(np.prod(value.shape or ())) for node in span.nodes for value in node.outputs), default=1)
    moved = _effect_of_moving(span, random, 4 * last_bit, pairs=2)
    if tf32 and "float32" in dtypes:
        moved = max(moved, _effect_of_moving(span, random, thresholds.TF32_MOVE, pairs=4))
    wide = Replay(span)
    from_float64 = precision(span, wide.gradients(wide.backward(wide.upstreams(random))))
    return Noise(max(moved, of_a_sum(longest, last_bit)), from_float64)


def of_a_sum(terms: int, last_bit: float) -> float:
    """Its error grows with its length, by an amount that depends on the order of its terms."""
    return min(min(last_bit, thresholds.LAST_BIT["float32"]) * terms / thresholds.TERMS_PER_ULP, thresholds.LONGEST_SUM)


def _effect_of_moving(span: Span, random: np.random.RandomState, size: float, pairs: int) -> float:
    """In the script's own precision. Each move is made both ways, so that one of the two nears any kink."""
    replay, worst = Replay(span, wide=False), 0.0
    upstreams = replay.upstreams(random)
    base = {source: arrays.computable(g) for source, g in replay.gradients(replay.backward(upstreams)).items()}
    for _ in range(pairs):
        direction = {
            s: arrays.computable(v) * random.uniform(-1, 1, v.shape) for s, v in replay.source_values().items()
        }
        for step in (size, -size):
            moved = replay.gradients(replay.backward(upstreams, env=replay.forward(direction, step)))
            worst = max(worst, distance(moved, base))
    return worst
