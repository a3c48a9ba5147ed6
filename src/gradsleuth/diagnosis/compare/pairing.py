"""Pairs the steps and the variables of two programs, which may name, order and cut them differently."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradsleuth import thresholds
from gradsleuth.backends.tensorflow import traits
from gradsleuth.diagnosis.compare.steps import ComparedStep, Part, View
from gradsleuth.records.arrays import Array
from gradsleuth.records.evidence import Trace
from gradsleuth.results import distance

_OPS_OF_A_PATH = 8


@dataclass
class Match:
    """One variable of each side, or several of one side that are joined along their last axis."""

    old: list[int]
    new: list[int]


@dataclass(eq=False)
class StepPair:
    """One step of both programs."""

    old: ComparedStep
    new: ComparedStep
    matches: list[Match] = field(default_factory=list)

    def views(self, match: Match, view: View) -> tuple[Array, Array]:
        return self.old.view(match.old, view), self.new.view(match.new, view)

    def name(self, match: Match) -> str:
        return " + ".join(part.name for part in self.new.parts(match.new))

    def left_over(self) -> tuple[list[Part], list[Part]]:
        old, new = ({i for match in self.matches for i in getattr(match, side)} for side in ("old", "new"))
        return (
            [part for index, part in enumerate(self.old.sources) if index not in old],
            [part for index, part in enumerate(self.new.sources) if index not in new],
        )


Stream = list[ComparedStep]


def _shape(part: Part) -> tuple[int, ...]:
    return tuple(itertools.dropwhile(lambda size: size == 1, part.shape))


def _shapes(seen: ComparedStep) -> list[tuple[int, ...]]:
    return list(map(_shape, seen.sources))


def streams_of(steps: list[ComparedStep]) -> list[Stream]:
    """The steps for sources of the same shapes, whichever line or loop made them. Nested tapes share a step."""
    streams: dict[object, Stream] = defaultdict(list)
    for step in steps:
        stream, seen = streams[tuple(sorted(_shapes(step)))], step.seen
        last = [other.seen for other in stream if other.step == stream[-1].step]
        shares = last and last[0].forward_pass == seen.forward_pass and all(one.call != seen.call for one in last)
        step.step = stream[-1].step + (not shares) if stream else seen.step
        stream.append(step)
    return list(streams.values())


def pair_streams(old: list[Stream], new: list[Stream]) -> list[tuple[Stream, Stream]]:
    def likeness(pair: tuple[Stream, Stream]) -> float:
        first, second = (Counter(_shapes(stream[0])) for stream in pair)
        return (first & second).total() / max((first | second).total(), 1)

    pairs: list[tuple[Stream, Stream]] = []
    for pair in sorted(itertools.product(old, new), key=likeness, reverse=True):
        free = not any(pair[0] is taken[0] or pair[1] is taken[1] for taken in pairs)
        if free and (likeness(pair) or len(old) == len(new) == len(pairs) + 1):
            pairs.append(pair)
    return pairs


@dataclass(frozen=True)
class Use:
    """What a step does with a source."""

    depth: int = 0  # The matrix products between it and the target.
    path: tuple[tuple[str, int], ...] = ()  # The first ops on the way, and at which input it enters each.
    time: float = 0.0


def uses_in(trace: Trace) -> list[Use]:
    depths, consumers = dict.fromkeys(trace.targets, 0), {}
    for index, tensor in reversed(list(enumerate(trace.tensors))):
        for slot, given in enumerate(tensor.inputs if index in depths and tensor.op not in traits.SHAPE_ONLY else ()):
            depth = depths[index] + (tensor.op in traits.MIXES)
            if depth >= depths.get(given, 0):
                depths[given], consumers[given] = depth, (index, slot)

    def path(index: int) -> Iterator[tuple[str, int]]:
        while index in consumers:
            index, slot = consumers[index]
            if trace.tensors[index].op not in traits.KEEP_VALUES:
                yield trace.tensors[index].op or "", slot

    firsts = [max(reads, key=lambda index: depths.get(index, -1), default=-1) for reads in trace.reads]
    return [Use(depths.get(i, 0), tuple(itertools.islice(path(i), _OPS_OF_A_PATH)), i) for i in firsts]


def match(
    old: ComparedStep, new: ComparedStep, uses: tuple[list[Use], list[Use]] | None = None, by_value: bool = True
) -> list[Match]:
    """Among equal shapes: by value, then by use, and only then by name and order."""
    sides = old, new
    known = uses or tuple([Use(time=index) for index in range(len(side.sources))] for side in sides)
    order = [sorted(range(len(side)), key=lambda index: side[index].time) for side in known]

    def differs(first: int, second: int, view: View) -> bool:
        ours, theirs = old.view([first], view), new.view([second], view)
        return (
            not (by_value and ours.size) or distance.relative([ours], [theirs]) > thresholds.SURELY_ROUNDING_IN_SINGLE
        )

    def cost(pair: tuple[int, int]) -> tuple[float, ...]:
        (first, second), (ours, theirs) = pair, (side[index] for side, index in zip(known, pair, strict=True))
        return (
            differs(first, second, "used"),
            differs(first, second, "gradient") or not old.sources[first].norm,
            abs(ours.depth - theirs.depth),
            ours.path != theirs.path,
            old.sources[first].name != new.sources[second].name or uses is None,
            order[0].index(first) + order[1].index(second),
        )

    shapes = _shapes(old), _shapes(new)
    fitting = [(first, second) for first, second in itertools.product(*order) if shapes[0][first] == shapes[1][second]]
    free, matches = [list(side) for side in order], []
    for first, second in sorted(fitting, key=cost):
        if first in free[0] and second in free[1]:
            matches.append(Match([first], [second]))
            free[0].remove(first)
            free[1].remove(second)
    matches += [Match([whole], pieces) for whole, pieces in _cuts(shapes[0], free[0], shapes[1], free[1])]
    matches += [Match(pieces, [whole]) for whole, pieces in _cuts(shapes[1], free[1], shapes[0], free[0])]
    return sorted(matches, key=lambda one: one.new)


def _cuts(
    shapes: list[tuple[int, ...]], wholes: list[int], other_shapes: list[tuple[int, ...]], free: list[int]
) -> Iterator[tuple[int, list[int]]]:
    """A layer that the other side splits into narrower ones, as a fused projection into its parts."""
    for whole in [index for index in wholes if shapes[index]]:
        alike = [index for index in free if other_shapes[index] and other_shapes[index][:-1] == shapes[whole][:-1]]
        widths = list(itertools.accumulate(other_shapes[index][-1] for index in alike))
        if shapes[whole][-1] in widths:
            pieces = alike[: widths.index(shapes[whole][-1]) + 1]
            free[:] = [index for index in free if index not in pieces]
            wholes.remove(whole)
            yield whole, pieces


def step_pairs(old: Stream, new: Stream, first: list[Match]) -> list[StepPair]:
    """For as long as both have steps, and neither has left a loop that the other has not."""
    found: list[StepPair] = []
    for ours, theirs in zip(old, new, strict=False):
        if bool(ours.seen.after_leaving) != bool(theirs.seen.after_leaving):
            break
        as_at_first = (_shapes(ours), _shapes(theirs)) == (_shapes(old[0]), _shapes(new[0]))
        found.append(StepPair(ours, theirs, first if as_at_first else match(ours, theirs)))
    return found
