"""Holds a variant against its scenario's reference, with experiments on both."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth import thresholds
from gradsleuth.diagnosis.compare import account, pairing, statistics, walk
from gradsleuth.diagnosis.compare.pairing import Match, Seen, Stream, Twins, Use
from gradsleuth.diagnosis.compare.walk import Moved, Walk
from gradsleuth.diagnosis.lab import TRACING_SLOWDOWN, Ask
from gradsleuth.records import PlannedRun, Script, arrays, digest_of, to_tagged
from gradsleuth.records.course import COURSE, OWN, UPDATED, Course, Part, WeightOverride
from gradsleuth.records.evidence import Noise, Trace
from gradsleuth.records.experiments import (
    Answer,
    Chart,
    Examine,
    Export,
    Failed,
    Launch,
    Lost,
    MeasureNoise,
    Order,
    R,
    Search,
)
from gradsleuth.results import phrases
from gradsleuth.results.findings import Agreement, Parting
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling import code

_WHOLE_BYTES = 1_000_000_000  # Of the reference's weights, over all its steps.
_NOISE_RUNS = 6


class Incomparable(Exception):
    pass


@dataclass
class Program:
    """One side, in its own environment."""

    stored: StoredScenario
    script: Script
    planned: PlannedRun
    ask: Ask
    deterministic: bool = False

    def _ask(self, experiment: Chart | Examine, overrides: list[WeightOverride], attempt: int = 0) -> Answer:
        limits = dataclasses.replace(self.stored.plan.limits, max_tensor_bytes=0)
        limits.timeout *= TRACING_SLOWDOWN
        setting = self.planned.setting | ({"determinism": "on"} if self.deterministic else {})
        launch = Launch(self.script, setting, limits, experiment=experiment, pin_entropy=True, overrides=overrides)
        asked = to_tagged([setting, limits, experiment, overrides])
        answer = self.ask(Order(digest_of(self.planned.key, code.experiments(), asked, attempt), launch))
        if isinstance(answer, Lost):
            raise Incomparable(answer.reason)
        return answer

    def chart(self, overrides: list[WeightOverride], whole_bytes: int = 0, attempt: int = 0) -> "Charted":
        answer = self._ask(Chart(whole_bytes), overrides, attempt)
        course, ending = answer.results.get(COURSE), answer.ending
        trouble = (
            "" if ending.outcome == "ok" else f"{self.script.variant} ended with {ending.outcome}: {ending.reason}"
        )
        if not isinstance(course, Course) or not course.takes:
            reason = course.reason if isinstance(course, Failed) else trouble
            raise Incomparable(reason or f"{self.script.variant} computed no gradient")
        self.stored.find_new_blobs()
        samples = [self.stored.values(take.samples) for take in course.takes]
        if any(one is None for one in samples):
            raise Incomparable("stored values are missing; `--fresh` makes them again")
        seen = [Seen(take, one or []) for take, one in zip(course.takes, samples, strict=True)]
        return Charted(self, course, pairing.streams_of(seen), overrides, trouble)


@dataclass
class Charted:
    program: Program
    course: Course
    streams: list[Stream]
    overrides: list[WeightOverride]
    trouble: str

    def examine(self, search: Search[R], seen: Seen) -> R | None:
        """In compiled functions, since running them op by op would undo what tracing froze."""
        overrides = [override for override in self.overrides if override.opening <= seen.take.opening]
        result = self.program._ask(Examine(search, [seen.take.at], compiled=True), overrides).results.get(seen.take.at)
        return None if isinstance(result, Failed) else result

    def uses(self, seen: Seen) -> list[Use] | None:
        trace = self.examine(Export(), seen)
        return pairing.uses_in(trace) if trace and len(trace.reads) == len(seen.take.parts) else None


def compare(old: Program, new: Program) -> Agreement:
    try:
        agreement = _best_verdict(old, new)
        if agreement.parting and not _repeats(old):
            old.deterministic = new.deterministic = True
            if not _repeats(old):
                raise Incomparable(f"{old.script.variant} differs from its own repeat, even seeded")
            agreement = _best_verdict(old, new)
            agreement.remarks.append("Both ran with op determinism on, because the reference does not repeat without.")
        return agreement
    except Incomparable as why:
        return Agreement(reference=old.script.variant, verdict="not_compared", reason=str(why))


def _best_verdict(old: Program, new: Program) -> Agreement:
    """Variables that are made in another order swap their random values, so their use gets a try too."""
    by_value = _Comparison(old, new)
    if by_value.parts_at_once:
        by_use = _Comparison(old, new, by_value=False)
        if not by_use.parts_at_once:
            return by_use.verdict()
    return by_value.verdict()


def _repeats(program: Program) -> bool:
    first = program.chart([], _WHOLE_BYTES)
    again = program.chart([], attempt=1)
    if [take.samples for take in first.course.takes] == [take.samples for take in again.course.takes]:
        return True
    return not any(one.moves for one in _Comparison(program, program).walks)


def _gradients_per_update(stream: Stream) -> int:
    updated = (any(seen.view([index], UPDATED).size for index in range(len(seen.take.parts))) for seen in stream)
    return next((count for count, moved in enumerate(updated, 1) if moved), 0)


class _Comparison:
    def __init__(self, old: Program, new: Program, by_value: bool = True) -> None:
        self._by_value = by_value
        self._old, free = old.chart([], _WHOLE_BYTES), new.chart([])
        pairs = pairing.pair_streams(self._old.streams, free.streams)
        firsts = [self._first_matches(ours[0], theirs[0], free) for ours, theirs in pairs]
        paired = [pairing.twins_of(*pair, first) for pair, first in zip(pairs, firsts, strict=True)]
        self._starts = [steps[0] for steps in paired if steps]
        self._replaced: list[Part] = []  # Variables that are no source, and had other values.
        self._new, self.walks = free, [Walk(steps) for steps in paired]
        if any(twins.old.take.samples != twins.new.take.samples for steps in paired for twins in steps):
            self._new = new.chart(self._overrides(paired, free.course))
            pairs = pairing.pair_streams(self._old.streams, self._new.streams)
            self.walks = [Walk(pairing.twins_of(*pair, first)) for pair, first in zip(pairs, firsts, strict=False)]
        self._pairs = pairs

    def _first_matches(self, old: Seen, new: Seen, free: Charted) -> list[Match]:
        matches = pairing.match(old, new)
        if not Walk([Twins(old, new, matches)]).moves and walk.start_gap(Twins(old, new, matches)) == 0:
            return matches
        ours, theirs = self._old.uses(old), free.uses(new)
        return pairing.match(old, new, (ours, theirs), self._by_value) if ours and theirs else matches

    @property
    def parts_at_once(self) -> bool:
        firsts = (moved for one in self.walks for moved in one.moves if moved.twins is one.steps[0])
        return any(moved.what == "gradient" and moved.relative > thresholds.FAR for moved in firsts)

    def _overrides(self, paired: list[list[Twins]], course: Course) -> list[WeightOverride]:
        overrides: dict[tuple[int, int], WeightOverride] = {}
        partners: dict[int | None, int | None] = {}
        for twins in sorted(
            (twins for steps in paired for twins in steps), key=lambda t: course.takes.index(t.new.take)
        ):
            for match in twins.matches:
                givers, start, opening = twins.old.parts(match.old), 0, twins.new.take.opening
                for part in twins.new.parts(match.new):
                    partners.setdefault(part.number, givers[0].number)
                    if part.number is not None and all(giver.whole for giver in givers):
                        override = WeightOverride(opening, part.number, [giver.whole for giver in givers], start)
                        overrides.setdefault((opening, part.number), override)
                    start += part.shape[-1] if part.shape else 0
        # A frozen base, or the generator in the discriminator's first step.
        spare = list(self._old.course.others)
        for part in sorted(course.others, key=lambda part: part.number not in partners):
            fitting = (other for other in spare if other.shape == part.shape and other.whole)
            giver = next((other for other in fitting if partners.get(part.number, other.number) == other.number), None)
            if giver and part.number is not None:
                spare.remove(giver)
                self._replaced += [part] * (part.number not in partners and part.norm != giver.norm)
                opening = course.takes[0].opening
                overrides.setdefault((opening, part.number), WeightOverride(opening, part.number, [giver.whole]))
        return list(overrides.values())

    def verdict(self) -> Agreement:
        agreement = Agreement(reference=self._old.program.script.variant, verdict="agrees")
        if not any(one.distances and one.steps[0].matches for one in self.walks):
            paired = any(twins.matches for twins in self._starts)
            raise Incomparable(
                "it could not be given the reference's weights" if paired else "no variable has a counterpart"
            )
        for old, new in self._pairs:
            counts = _gradients_per_update(old), _gradients_per_update(new)
            if all(counts) and counts[0] != counts[1]:
                taken = phrases.count(counts[1], "gradient")
                raise Incomparable(f"it takes {taken} before its first update, and the reference {counts[0]}")
        agreement.remarks = list(self._remarks())
        first = self._first_beyond_rounding()
        shown = next((one for one in self.walks if first and first[0] in one.moves), self.walks[0])
        account.with_distances(agreement, shown)
        if earlier := list(self._beside_the_gradients(first[0].twins.new.step if first else math.inf)):
            agreement.parting = min(earlier, key=lambda parting: parting.step)
        elif first:
            moved, noise = first
            if moved.what == "gradient" and (reshaped := self._in_another_layout(moved.twins)):
                raise Incomparable(f"it holds {reshaped} in another layout, so it cannot be given the same weights")
            agreement.parting = account.parting_of(moved, self._traces(moved), noise)
            account.blame_the_restore(agreement.parting, shown.steps, moved.twins)
        else:
            agreement.parting = self._early_end()
        agreement.reason = "" if agreement.parting else next(self._gaps(), "")
        agreement.verdict = "parts" if agreement.parting else "not_compared" if agreement.reason else "agrees"
        return agreement

    def _first_beyond_rounding(self) -> tuple[Moved, float] | None:
        def time(moved: Moved) -> tuple[int, int]:
            return self._new.course.takes.index(moved.twins.new.take), ("weights", "gradient", "update").index(
                moved.what
            )

        known, runs = Noise(0.0, None), 0
        for moved in sorted((moved for one in self.walks for moved in one.moves), key=time):
            if moved.what != "gradient" or moved.relative > thresholds.MOST_ROUNDING:
                return moved, known.size
            for side, seen in ((self._old, moved.twins.old), (self._new, moved.twins.new)):
                if not known.explains(moved.relative):
                    runs += 1
                    measured = side.examine(MeasureNoise(side.program.planned.setting["device"] != "cpu"), seen)
                    known = max(known, measured or known, key=lambda noise: noise.size)
            if not known.explains(moved.relative):
                if not known.size and moved.relative < thresholds.FAR:
                    raise Incomparable(
                        f"step {moved.twins.new.step} differs a little, and rounding could not be measured"
                    )
                return moved, known.size
            if not known.can_tell or runs > _NOISE_RUNS:
                raise Incomparable(
                    f"from step {moved.twins.new.step}, rounding moves the gradient too far to compare it"
                )
        return None

    def _in_another_layout(self, twins: Twins) -> str:
        """As many numbers are left over on each side. If a step has agreed, they had the same values."""
        old, new = (sum(math.prod(part.shape) for part in parts) for parts in twins.left_over())
        is_first = any(twins is one.steps[0] for one in self.walks if one.steps)
        return phrases.names(part.name for part in twins.left_over()[1]) if old == new > 0 and is_first else ""

    def _beside_the_gradients(self, before: float) -> Iterator[Parting]:
        for one in self.walks:
            steps = [twins for twins in one.distances if twins.new.step < before]
            for twins in steps:
                if lone := walk.trained_on_one_side(twins):
                    yield account.of_a_lone_variable(twins, lone)
            if apart := statistics.first_apart(steps):
                parting = account.of_statistics(apart)
                account.blame_the_restore(parting, one.steps, apart.twins)
                yield parting

    def _traces(self, moved: Moved) -> tuple[Trace, Trace] | None:
        if moved.what != "gradient":
            return None
        old, new = self._old.examine(Export(), moved.twins.old), self._new.examine(Export(), moved.twins.new)
        return (old, new) if old and new else None

    def _early_end(self) -> Parting | None:
        for old, new in self._pairs:
            shorter = self._old if old[-1].step < new[-1].step else self._new
            if old[-1].step != new[-1].step and not (shorter.course.cut_short or shorter.trouble):
                return account.early_end(old[-1], new[-1])
        return None

    def _gaps(self) -> Iterator[str]:
        yield from filter(None, (self._old.trouble, self._new.trouble))
        for one, (old, new) in zip(self.walks, self._pairs, strict=False):
            for twins in (twins for twins in one.steps if twins not in one.distances):
                yield f"at step {twins.new.step} it could not be given the reference's weights"
            if any(seen.take.restored_at for seen in new[len(one.steps) :]):
                yield "a checkpoint is restored after the steps that were compared; raise `max_steps`"
            if len({seen.step for seen in old}) < len(old) != len(new) and old[-1].step == new[-1].step:
                yield "the two take different numbers of gradients in a step"
        for side in (self._old, self._new):
            for stream in (s for s in side.streams if not any(s is paired for pair in self._pairs for paired in pair)):
                if any(part.updated_at for part in stream[0].take.parts):
                    names = phrases.names(part.name for part in stream[0].take.parts)
                    yield f"only {side.program.script.variant} trains {names}"

    def _remarks(self) -> Iterator[str]:
        gap = max(map(walk.start_gap, self._starts))
        if gap > thresholds.SAME_POINT:
            yield f"It starts from other weights, apart {phrases.size(gap)}, so it was given the reference's."
        if self._replaced:
            lines = phrases.names(str(part.set_at.line) for part in self._replaced if part.set_at)
            yield f"Variables that it does not train had other values, and were given the reference's (line {lines})."
        for twins in self._starts:
            for match in twins.matches:
                old, new = map(arrays.norm, views := twins.views(match, OWN))
                if views[0].size > 16 and max(old, new) > thresholds.OTHER_SCALE * min(old, new):
                    yield f"{twins.name(match)} starts at another scale: a norm of {new:.3g} against {old:.3g}."
            for whose, parts in zip(("the reference", "this one"), twins.left_over(), strict=True):
                if parts:
                    yield f"Only in {whose}, and not compared: {phrases.names(part.name for part in parts)}."
        if self._old.course.cut_short or self._new.course.cut_short:
            yield "Later steps were not compared (`max_steps`)."
