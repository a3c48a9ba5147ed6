"""A trajectory's steps as they are compared: each source with its samples from before, during and after the step."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gradsleuth.analysis.splits import Split
from gradsleuth.analysis.trajectory import Lookup, StepSample, Trajectory, UpdateSample
from gradsleuth.records import Gradient, Observation, Site, arrays
from gradsleuth.records.arrays import Array
from gradsleuth.records.base import BlobKey
from gradsleuth.records.trajectory import WeightNumber

# `own` is the value that the script brought to the step, and `used` the one that it was given in its place.
# The first change after the gradient is `updated`, and the one that the next step finds is `last`.
View = Literal["own", "used", "gradient", "updated", "last"]
_UNSEEN = np.zeros(0)


@dataclass(eq=False)
class Part:
    """One source of a gradient."""

    name: str
    shape: list[int]
    dtype: str
    norm: float | None  # Of its whole gradient. None where it got none.
    number: WeightNumber | None  # None for a plain tensor.
    samples: dict[View, Array]
    whole: BlobKey = ""
    set_at: Site | None = None  # What made or last overwrote it before this step.
    updated_at: Site | None = None


@dataclass(eq=False)
class ComparedStep:
    seen: Observation
    sources: list[Part]
    step: int = 0  # Counted across the loops and lines that take gradients for the same sources.
    split: Split | None = None  # Set where it stands for a whole update, of which `seen` is the first part.

    def view(self, indices: list[int], view: View) -> Array:
        samples = [self.sources[index].samples[view] for index in indices]
        return arrays.joined(samples).reshape(-1) if all(sample.size for sample in samples) else _UNSEEN

    def parts(self, indices: list[int]) -> list[Part]:
        return [self.sources[index] for index in indices]

    @property
    def digests(self) -> list[str]:
        return [arrays.digest(sample) for part in self.sources for sample in part.samples.values()]


def _part(source: Gradient, number: WeightNumber | None, value: Array, gradient: Array) -> Part:
    samples: dict[View, Array] = {"own": value, "used": value, "gradient": gradient, "updated": _UNSEEN, "last": value}
    norm = source.norm if source.digest else None
    return Part(source.name, source.shape, source.dtype, norm, number, samples, source.whole_value)


def of_trajectory(trajectory: Trajectory) -> list[ComparedStep]:
    steps: list[ComparedStep] = []
    latest: dict[WeightNumber, Part] = {}
    own: dict[WeightNumber, Array] = {}
    events: list[StepSample | UpdateSample] = [*trajectory.steps, *trajectory.updates]
    for event in sorted(events, key=lambda event: (event.seen if isinstance(event, StepSample) else event.record).time):
        if isinstance(event, UpdateSample):
            for weight, after in event.after.items():
                if weight in event.moved and weight.number in latest:
                    _note_change(latest[weight.number], after, event)
                if event.record.overridden:
                    own[weight.number] = after
                    latest.pop(weight.number, None)
            continue
        samples = zip(event.seen.gradients, trajectory.pairs_in(event.seen.samples), strict=False)
        steps.append(ComparedStep(event.seen, [_part(source, source.weight, *pair) for source, pair in samples]))
        for part, source in zip(steps[-1].sources, event.seen.gradients, strict=False):
            if part.number is not None:
                weight = trajectory.weights[part.number]
                part.shape, part.set_at = weight.shape, source.set_at or weight.site
                part.samples["own"], latest[part.number] = own.pop(part.number, part.samples["used"]), part
    return steps


def _note_change(part: Part, after: Array, update: UpdateSample) -> None:
    if not part.samples["updated"].size:
        part.samples["updated"] = after
        part.updated_at = (update.optimizer and update.optimizer.site) or update.record.site
    part.samples["last"] = after


def of_observation(seen: Observation, values: Lookup) -> ComparedStep:
    """From the large samples that every release has stored. One that was not kept is empty."""
    gradients, weights = iter(values(seen.digest) or ()), iter(values(seen.weights) or ())
    parts = []
    for index, source in enumerate(seen.gradients):
        gradient = next(gradients, _UNSEEN) if source.digest else _UNSEEN
        parts.append(_part(source, index, next(weights, _UNSEEN), gradient))
        parts[-1].set_at = parts[-1].updated_at = seen.site
    return ComparedStep(seen, parts)
