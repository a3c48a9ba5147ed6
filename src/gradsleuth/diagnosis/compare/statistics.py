"""Compares what two forward passes keep, such as moving statistics, which no gradient shows."""

from dataclasses import dataclass

import numpy as np

from gradsleuth import thresholds
from gradsleuth.diagnosis.compare.pairing import StepPair
from gradsleuth.diagnosis.compare.steps import ComparedStep
from gradsleuth.records import arrays
from gradsleuth.records.trajectory import Statistic

_NEARBY = 2  # Steps on each side.


@dataclass
class Apart:
    pair: StepPair
    old: Statistic
    new: Statistic

    @property
    def gap(self) -> float:
        return arrays.norm(np.subtract(self.old.values, self.new.values))


def first_apart(steps: list[StepPair]) -> Apart | None:
    """A side may be read before or after a step's forward pass, so a gap counts once no such lag explains it.

    It is then dated back to the step at which it opened.
    """
    opened: Apart | None = None
    for index, pair in enumerate(steps):
        nearby = steps[max(0, index - _NEARBY) : index + _NEARBY + 1]
        olds, news = [one.old for one in nearby], [one.new for one in nearby]
        gaps = _unmatched(pair, olds)
        opened = (opened or gaps[0]) if gaps else None
        if any(one.gap > thresholds.MOVES_APART * min(_move(one.old, olds), _move(one.new, news)) for one in gaps):
            return opened
    return None


def _move(statistic: Statistic, nearby: list[ComparedStep]) -> float:
    return max(one.move for seen in nearby for one in seen.seen.statistics if one.name == statistic.name)


def _unmatched(pair: StepPair, nearby: list[ComparedStep]) -> list[Apart]:
    """Each is held against the nearest of its shape, whatever the names and the order."""

    def nearest(new: Statistic, among: list[ComparedStep]) -> Apart | None:
        rivals = (Apart(pair, old, new) for seen in among for old in seen.seen.statistics if old.shape == new.shape)
        return min(rivals, key=lambda one: one.gap, default=None)

    olds, news = pair.old.seen.statistics, pair.new.seen.statistics
    if not olds or len(olds) != len(news):  # One may not have been seen to move yet.
        return []
    floor = thresholds.SAME_UPDATE * max(arrays.norm(np.array(old.values)) for old in olds)
    unmatched = (new for new in news if (best := nearest(new, nearby)) and best.gap > floor)
    return list(filter(None, (nearest(new, [pair.old]) for new in unmatched)))
