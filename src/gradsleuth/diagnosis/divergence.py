"""Aligns two traces by their values, and finds the first tensor that one has and the other lacks."""

import math
from dataclasses import dataclass

from gradsleuth import thresholds
from gradsleuth.backends.tensorflow import traits
from gradsleuth.records.evidence import Link, Tensor, Trace


@dataclass
class DifferingTensor:
    """The first tensor of `trace` whose value the other trace lacks."""

    tensor: Tensor
    trace: Trace

    @property
    def from_python(self) -> bool:
        return self.tensor.op is None

    @property
    def from_pipeline(self) -> bool:
        return self.tensor.op in traits.PIPELINE_OUTPUTS

    @property
    def from_outside(self) -> bool:
        """The two runs were given different numbers, as opposed to computing differently."""
        return self.from_python or bool(self.tensor.random) or not self.has_known_inputs

    @property
    def has_known_inputs(self) -> bool:
        inputs = [self.trace.tensors[index] for index in self.tensor.inputs]
        return bool(inputs) and all(given.digest for given in inputs)

    def path(self) -> list[Link]:
        """The tensor among a few ops before and after it, for the report."""
        tensors, chain = self.trace.tensors, [self.tensor]
        for _ in range(2):
            chain[:0] = [tensors[index] for index in chain[0].inputs if tensors[index].op][-1:]
        index = next(i for i, tensor in enumerate(tensors) if tensor is self.tensor)
        for later_index, later in enumerate(tensors[index:], index):
            if index in later.inputs and len(chain) < 6:
                chain.append(later)
                index = later_index
        return [Link(t.op or "from Python", t.site, t.shape, t is self.tensor) for t in chain]


def first_difference(
    baseline: Trace, other: Trace, *, roughly: bool = False, among: list[Tensor] | None = None
) -> DifferingTensor | None:
    """Matching by value, not by position, copes with traces whose ops differ between versions."""
    digests = {tensor.digest for tensor in baseline.tensors}
    by_shape: dict[str, list[Tensor]] = {}
    for tensor in baseline.tensors:
        by_shape.setdefault(tensor.shape, []).append(tensor)
    for tensor in other.tensors if among is None else among:
        if not tensor.digest or tensor.digest in digests:
            continue
        if not (roughly and any(_close(tensor, twin) for twin in by_shape.get(tensor.shape, ()))):
            return DifferingTensor(tensor, other)
    return None


def _close(first: Tensor, second: Tensor) -> bool:
    room = thresholds.OP_DIFFERS * max(first.norm, second.norm)
    return math.isclose(first.norm, second.norm, abs_tol=room) and math.isclose(
        first.projection, second.projection, abs_tol=room
    )
