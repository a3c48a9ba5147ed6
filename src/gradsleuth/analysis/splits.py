"""Groups a trajectory's gradients by the update that they go into, as those of replicas and micro-batches do."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import StepSample, Trajectory, UpdateSample, same
from gradsleuth.records.arrays import Array
from gradsleuth.records.trajectory import Weight


@dataclass(eq=False)
class Split:
    """One update, and the gradients that were taken for its weights since the one before.

    Its `parts` come from one line, once for each replica and micro-batch. A gradient from another line, such as that of
    an inner tape, is no part. An optimizer that accumulates by itself is called in several `rounds`, and in each round
    once by each replica.
    """

    steps: list[StepSample] = field(default_factory=list)
    rounds: list[list[UpdateSample]] = field(default_factory=list)

    @functools.cached_property
    def parts(self) -> list[StepSample]:
        return [step for step in self.steps if step.seen.site == self.steps[-1].seen.site]

    @property
    def replicas(self) -> int:
        """Each has a key of its own."""
        return len({step.seen.key for step in self.parts})

    @property
    def micro_batches(self) -> int:
        return len(self.parts) // self.replicas

    @property
    def update(self) -> UpdateSample:
        return self.rounds[-1][0]

    def given(self, weight: Weight) -> Array | None:
        """What the optimizer works with: the sum over the replicas, and the mean over its own rounds."""
        sums = []
        for calls in self.rounds:
            given = [call.given[weight].astype(np.float64) for call in calls if weight in call.given]
            if not given:
                return None
            # Keras 3, the one that unscales, always adds them up. Others can be told that this is done already.
            summed_before = not calls[0].record.unscales and all(same(one, given[0]) for one in given)
            sums.append((given[0] if summed_before else np.sum(given, 0)) / self._scale(calls[0]))
        return np.mean(sums, 0)

    @staticmethod
    def _scale(update: UpdateSample) -> float:
        return update.record.loss_scale if update.record.unscales else 1.0

    def move(self, weight: Weight) -> Array | None:
        """Downhill, as a gradient points."""
        after = [call.after[weight] for calls in self.rounds for call in calls if weight in call.after]
        before = self.parts[0].values.get(weight)
        return None if before is None or not after else before.astype(np.float64) - after[0]

    @functools.cached_property
    def shares(self) -> list[float] | None:
        """The factor with which each part enters the update. Without an optimizer that includes the rate.

        None if no factors fit. Weights may be clipped one by one, so the largest decides if it has enough entries.
        """
        applied = self.given if self.update.optimizer else self.move
        shared = [w for w in self.parts[0].gradients if all(w in part.gradients for part in self.parts)]
        known = {w: vector for w in sorted(shared, key=lambda w: -w.size) if (vector := applied(w)) is not None}
        if not known:
            return None
        large = [w for w in known if np.count_nonzero(known[w]) >= thresholds.ENTRIES_FOR_A_FIT + len(self.parts)]
        weights = large[:1] or list(known)
        wanted = np.concatenate([known[weight].ravel() for weight in weights])
        columns = np.stack([np.concatenate([part.gradients[w].ravel() for w in weights]) for part in self.parts], 1)
        columns = columns.astype(np.float64)
        if not (np.isfinite(columns).all() and np.isfinite(wanted).all() and wanted.any()):
            return None
        for basis in (columns.sum(1, keepdims=True), columns):
            factors, _, rank, _ = np.linalg.lstsq(basis, wanted, rcond=thresholds.SAME_TENSOR)
            fits = np.linalg.norm(basis @ factors - wanted) <= thresholds.SAME_UPDATE * np.linalg.norm(wanted)
            if fits and rank == basis.shape[1] and (rank == 1 or rank < wanted.size):
                return np.broadcast_to(factors, len(self.parts)).tolist()  # type: ignore[no-any-return]
        return None


def of(trajectory: Trajectory) -> list[list[Split]]:
    """The updates of each set of weights. Those that the observed steps do not cover whole are left out."""
    found: dict[frozenset[Weight], list[Split]] = {}
    events: list[StepSample | UpdateSample] = [*trajectory.steps, *trajectory.updates]
    for event in sorted(events, key=lambda event: (event.seen if isinstance(event, StepSample) else event.record).time):
        if isinstance(event, StepSample):
            splits = found.setdefault(frozenset(event.norms), [Split()])
            if _is_over(splits[-1]):
                splits.append(Split())
            splits[-1].steps.append(event)
        elif (event.optimizer or event.moved) and not event.record.late:
            for weights in (weights for weights in found if not weights.isdisjoint(event.weights)):
                _add(found[weights][-1], event)
    whole = ([split for split in splits if _is_over(split)] for splits in found.values())
    return [splits for splits in whole if splits]


def _add(split: Split, update: UpdateSample) -> None:
    if not split.rounds or split.rounds[-1][-1].record.time < split.steps[-1].seen.time:
        split.rounds.append([])
    split.rounds[-1].append(update)


def _is_over(split: Split) -> bool:
    """An optimizer that leaves the weights as they are is accumulating, unless it has a reason to skip the step."""
    last = split.rounds[-1] if split.rounds else []
    return any(one.moved or one.record.rate == 0 or any(map(math.isnan, one.given_norms.values())) for one in last)


def usual_share(splits: list[Split]) -> float | None:
    """The mean of an update's shares. Clipping lowers it, so it is the largest, if that comes more than once."""
    means = [float(np.mean(split.shares)) for split in splits if split.shares]
    if not means or not splits[0].update.optimizer:  # Then it follows the rate, and only the first is comparable.
        return means[0] if splits[0].shares else None
    top = max(means, key=abs)
    repeats = sum(math.isclose(mean, top, rel_tol=thresholds.SAME_UPDATE) for mean in means)
    return top if repeats >= min(2, len(splits)) else None
