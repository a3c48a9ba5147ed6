"""Finds where two traces of one step part, by their values.

A refactor has tensors that the other side lacks, and then joins it again. So only those count from which the
gradient is reached with no tensor on the way that both sides have.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from gradsleuth.backends.tensorflow import traits
from gradsleuth.records.evidence import Tensor, Trace


@dataclass
class Frontier:
    cause: str
    old: Tensor | None
    new: Tensor | None


class _Side:
    def __init__(self, trace: Trace, other: Trace, sources: list[int], tolerance: float) -> None:
        self.tensors, self._tolerance = trace.tensors, tolerance
        self._others: dict[int, list[int]] = defaultdict(list)
        self._other = other
        for index, tensor in enumerate(other.tensors):
            self._others[tensor.size].append(index)
        self.learned = {index for reads in trace.reads for index in reads}  # What depends on a source.
        for index, tensor in enumerate(self.tensors):
            if tensor.op not in traits.SHAPE_ONLY and self.learned.intersection(tensor.inputs):
                self.learned.add(index)
        self.ahead = set(trace.targets)  # The forward pass. A graph does not mark all the ops of the backward one.
        for index, tensor in reversed(list(enumerate(self.tensors))):
            self.ahead.update(tensor.inputs if index in self.ahead else ())
        self.target_differs = any(self.tensors[index].size and not self.twins(index) for index in trace.targets)
        ends = [*trace.targets, *(end for end in (trace.gradients[source] for source in sources) if end is not None)]
        self.region = self._unmatched_behind(ends)

    def twins(self, index: int) -> list[int]:
        ours = self.tensors[index]

        def is_close(theirs: Tensor) -> bool:
            room = self._tolerance * max(ours.norm, theirs.norm)
            pairs = (ours.norm, theirs.norm), (ours.projection, theirs.projection)
            return all(math.isclose(*pair, rel_tol=0, abs_tol=room) for pair in pairs)

        return [other for other in self._others[ours.size] if ours.size and is_close(self._other.tensors[other])]

    def _unmatched_behind(self, ends: list[int]) -> list[int]:
        found: set[int] = set()
        seen = set(ends)
        while ends:
            index = ends.pop()
            if not self.twins(index):
                found.add(index)
                more = set(self.tensors[index].inputs) - seen
                seen |= more
                ends += more
        return sorted(index for index in found if self.tensors[index].size)

    def forward(self) -> list[int]:
        return [i for i in self.region if i in self.learned and i in self.ahead and self.tensors[i].op]

    def fed(self, consumer: int) -> list[int]:
        """The unmatched inputs of an op that do not depend on any source."""
        return [i for i in self.tensors[consumer].inputs if i in self.region and i not in self.learned]

    def root(self, index: int) -> tuple[str, Tensor]:
        """Why such an input differs."""
        behind = [self.tensors[i] for i in self._unmatched_behind([index])]
        for tensor in behind:
            if tensor.random or tensor.origin == "drawn":
                return "draws", tensor
        large = next((tensor for tensor in behind if tensor.size > 4), self.tensors[index])
        return "weights" if traits.READ in (large.op, large.origin) else "data", large

    def first_backward(self) -> int | None:
        """The forward op whose gradient is the first to differ."""
        for tensor in (self.tensors[index] for index in self.region):
            used = self.ahead.intersection(tensor.inputs)
            found = tensor.forward if tensor.backward else max(self.consumers(used), default=None)
            if found is not None:
                return found
        return None

    def consumers(self, given: set[int]) -> list[int]:
        return sorted(index for index in self.ahead if given.intersection(self.tensors[index].inputs))


def find(old: Trace, new: Trace, sources: tuple[list[int], list[int]], tolerance: float) -> Frontier | None:
    """`sources` are those whose gradients differ most. None if these traces do not show the difference."""
    ours, theirs = _Side(old, new, sources[0], tolerance), _Side(new, old, sources[1], tolerance)
    sizes = {ours.tensors[index].size for index in ours.forward()}
    alike = [index for index in theirs.forward() if theirs.tensors[index].size in sizes]
    if ours.target_differs or theirs.target_differs or alike:
        first = next(iter(theirs.forward() if theirs.target_differs else alike), None)
        return _in_the_forward_pass(ours, theirs, first)
    return _in_the_backward_pass(ours, theirs)


def _in_the_forward_pass(old: _Side, new: _Side, first: int | None) -> Frontier | None:
    counterpart = next(iter(old.forward()), None)
    theirs = [index for consumer in old.forward() for index in old.fed(consumer)]
    if first is not None:
        for index in new.fed(first):
            cause, root = new.root(index)
            size, enters_a_layer = new.tensors[index].size, new.tensors[first or 0].op in traits.MIXES
            twin = next((other for other in theirs if old.tensors[other].size == size), None)
            if (cause == "draws" and (twin is not None or size == 1)) or (
                size > 1 and (twin is not None or enters_a_layer)
            ):
                twin = next(iter(theirs), None) if twin is None else twin
                return Frontier(cause, None if twin is None else old.root(twin)[1], root)
    # A side that only leaves something out has no tensor of its own. It parts after the last that both have.
    ends = [_last_shared(old, counterpart, new) if first is None else new.tensors[first]]
    ends.insert(0, _last_shared(new, first, old) if counterpart is None else old.tensors[counterpart])
    return Frontier("forward", *ends) if any(ends) else None


def _last_shared(side: _Side, index: int | None, other: _Side) -> Tensor | None:
    inputs = [given for given in side.tensors[index].inputs if given in side.learned] if index is not None else []
    twins = [twin for given in inputs for twin in side.twins(given)]
    return next((other.tensors[found] for found in other.consumers(set(twins)) or twins), None)


def _in_the_backward_pass(old: _Side, new: _Side) -> Frontier | None:
    """Of the two sides' first differences, the one nearer to the target. A path may be missing on either side."""

    def in_other(side: _Side, other: _Side, index: int | None) -> int | None:
        twins = [twin for twin in side.twins(index) if twin in other.ahead] if index is not None else []
        same_op = [twin for twin in twins if other.tensors[twin].op == side.tensors[index or 0].op]
        return next(iter(same_op or twins), None)

    ours, theirs = old.first_backward(), new.first_backward()
    moved = in_other(old, new, ours)
    if moved is not None and (theirs is None or moved >= theirs):
        theirs = moved
    elif theirs is not None:
        ours = in_other(new, old, theirs)
    if ours is None and theirs is None:
        return None
    return Frontier("backward", _blamed(old, ours), _blamed(new, theirs))


def _blamed(side: _Side, index: int | None) -> Tensor | None:
    if index is None:
        return None
    inputs = (side.tensors[given] for given in side.tensors[index].inputs if given in side.learned)
    return next((tensor for tensor in inputs if tensor.op in traits.STOPS), side.tensors[index])
