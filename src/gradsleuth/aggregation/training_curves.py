"""The loss, and the size of each layer's gradient and update, over the observed steps of one gradient call."""

import itertools
import math
from collections import defaultdict

import numpy as np

from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.analysis.trajectory import Lookup
from gradsleuth.records import Observation, arrays, key_of
from gradsleuth.results.findings import ResultModel

_LAYERS_SHOWN = 12
_STEPS_SHOWN = 200
_FEWEST_STEPS = 3


class LayerCurve(ResultModel):
    """None stands for a value that is not finite, or was not kept."""

    name: str
    faulty: bool
    gradients: list[float | None]
    updates: list[float | None]  # How far it moved between each step and the next.


class TrainingCurves(ResultModel):
    line: int | None
    steps: list[int]
    losses: list[float | None]
    layers: list[LayerCurve]
    hidden: int  # Layers that are not shown.


def of(verdict: Verdict, values: Lookup) -> TrainingCurves | None:
    """Of the call that has the first fault, or else of the one with the most weights."""
    if not verdict.subjects:
        return None
    subject, calls = verdict.subjects[0], defaultdict(list)
    for seen in subject.plainest(subject.own).observations.values():
        calls[seen.call].append(seen)
    fault = verdict.faults[0] if verdict.faults else None
    if fault and fault.symptom == "weights_reset":  # It comes after these steps, which look healthy.
        return None
    blamed = fault and key_of(fault.at)
    steps = max(
        calls.values(), key=lambda run: (run[0].key == blamed, len(run) >= _FEWEST_STEPS, len(run[0].gradients))
    )
    steps = steps[:_STEPS_SHOWN]
    of_settings = not fault or fault.symptom in ("run_to_run", "mismatch")  # Then weights that stay are no news.
    if len(steps) < _FEWEST_STEPS or (of_settings and len({seen.weights for seen in steps}) == 1):
        return None
    named = {_layer_of(name) for name in fault.sources} if fault else set()
    layers = _layers(steps, values, named, fault.layer if fault else None)
    if fault and fault.symptom == "untrained_variable":
        still: list[float | None] = [0.0] * (len(steps) - 1)
        missing = sorted(named - {layer.name for layer in layers})
        layers += [LayerCurve(name=name, faulty=True, gradients=[], updates=still) for name in missing]
    faulty, others = [layer for layer in layers if layer.faulty], [layer for layer in layers if not layer.faulty]
    shown = faulty[: _LAYERS_SHOWN // 2] + others[:: max(1, -(-len(others) // _LAYERS_SHOWN))]
    return TrainingCurves(
        line=steps[0].site.line if steps[0].site else None,
        steps=[seen.step for seen in steps],
        losses=[_finite(seen.target) for seen in steps],
        layers=shown,
        hidden=len(layers) - len(shown),
    )


def _layer_of(source: str) -> str:
    return source.rpartition("/")[0] or source


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _layers(steps: list[Observation], values: Lookup, named: set[str], layer: str | None) -> list[LayerCurve]:
    members: dict[str, list[int]] = defaultdict(list)
    for index, gradient in enumerate(steps[0].gradients):
        members[_layer_of(gradient.name)].append(index)
    samples = [values(seen.weights) for seen in steps]

    def gradient_norm(seen: Observation, indices: list[int]) -> float | None:
        parts = [seen.gradients[index] for index in indices]
        return None if any(part.non_finite for part in parts) else _finite(math.hypot(*(part.norm for part in parts)))

    def moved(before: list[arrays.Array] | None, after: list[arrays.Array] | None, indices: list[int]) -> float | None:
        if not before or not after or any(before[i].shape != after[i].shape or not before[i].size for i in indices):
            return None
        shares = [abs(math.prod(steps[0].gradients[i].shape)) / before[i].size for i in indices]  # Of a sample.
        with np.errstate(all="ignore"):
            squares = [np.sum(np.square(np.abs(after[i] - before[i]), dtype=np.float64)) for i in indices]
        return _finite(math.sqrt(np.dot(shares, squares)))

    return [
        LayerCurve(
            name=name,
            faulty=name in named or name.rpartition("/")[2] == layer,
            gradients=[gradient_norm(seen, indices) for seen in steps],
            updates=[moved(before, after, indices) for before, after in itertools.pairwise(samples)],
        )
        for name, indices in members.items()
    ]
