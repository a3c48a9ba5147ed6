"""Holds a variant against its scenario's reference, with experiments on both."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.diagnosis.compare import batch_lines, by_update, comparator, explanation, pairing, statistics
from gradsleuth.diagnosis.compare.comparator import Comparator, Difference
from gradsleuth.diagnosis.compare.pairing import Match, StepPair, Stream, Use
from gradsleuth.diagnosis.compare.steps import ComparedStep, of_trajectory
from gradsleuth.diagnosis.lab import TRACING_SLOWDOWN, Ask
from gradsleuth.records import PlannedRun, Script, arrays, digest_of, to_tagged
from gradsleuth.records.evidence import LossTerms, Noise, Trace
from gradsleuth.records.experiments import (
    Answer,
    Examine,
    Export,
    Failed,
    Launch,
    Lost,
    MeasureNoise,
    Order,
    R,
    RerunToCompare,
    Search,
    WeighTerms,
    WeightOverride,
)
from gradsleuth.records.trajectory import Weight
from gradsleuth.results import phrases
from gradsleuth.results.findings import Agreement, Parting, Spot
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

    def _ask(self, experiment: RerunToCompare | Examine, overrides: list[WeightOverride], attempt: int = 0) -> Answer:
        limits = dataclasses.replace(self.stored.plan.limits, max_tensor_bytes=0)
        limits.timeout *= TRACING_SLOWDOWN
        setting = self.planned.setting | ({"determinism": "on"} if self.deterministic else {})
        launch = Launch(self.script, setting, limits, experiment=experiment, pin_entropy=True, overrides=overrides)
        asked = to_tagged([setting, limits, experiment, overrides])
        answer = self.ask(Order(digest_of(self.planned.key, code.experiments(), asked, attempt), launch))
        if isinstance(answer, Lost):
            raise Incomparable(answer.reason)
        return answer

    def record(self, overrides: list[WeightOverride], whole_bytes: int = 0, attempt: int = 0) -> "RecordedProgram":
        answer = self._ask(RerunToCompare(whole_bytes), overrides, attempt)
        ending, name = answer.ending, self.script.variant
        trouble = "" if ending.outcome == "ok" else f"{name} ended with {ending.outcome}: {ending.reason}"
        trajectory = Trajectory(answer, self.stored.values, cut_short=ending.stopped or answer.loops_left)
        if answer.own_failure or not trajectory.steps:
            raise Incomparable(answer.own_failure or trouble or f"{name} computed no gradient")
        if not trajectory.is_whole:
            raise Incomparable("stored values are missing; `--fresh` makes them again")
        steps = of_trajectory(trajectory)
        return RecordedProgram(self, trajectory, steps, pairing.streams_of(steps), overrides, trouble)


@dataclass
class RecordedProgram:
    program: Program
    trajectory: Trajectory
    steps: list[ComparedStep]
    streams: list[Stream]
    overrides: list[WeightOverride]
    trouble: str

    def examine(self, search: Search[R], seen: ComparedStep) -> R | None:
        """In compiled functions, since running them op by op would undo what tracing froze."""
        overrides = [override for override in self.overrides if override.forward_pass <= seen.seen.forward_pass]
        result = self.program._ask(Examine(search, [seen.seen.id], compiled=True), overrides).results.get(seen.seen.id)
        return None if isinstance(result, Failed) else result

    def terms(self, seen: ComparedStep) -> list[LossTerms]:
        """Of each part of an update. Empty unless all of them were traced."""
        parts = [part.seen for part in seen.split.parts] if seen.split else []
        overrides = [override for override in self.overrides if override.forward_pass <= parts[-1].forward_pass]
        results = self.program._ask(Examine(WeighTerms(), [part.id for part in parts]), overrides).results
        found = [results.get(part.id) for part in parts]
        return found if all(isinstance(one, LossTerms) for one in found) else []  # type: ignore[return-value]

    def uses(self, seen: ComparedStep) -> list[Use] | None:
        trace = self.examine(Export(), seen)
        return pairing.uses_in(trace) if trace and len(trace.reads) == len(seen.sources) else None


def compare(old: Program, new: Program) -> Agreement:
    try:
        agreement = _best_verdict(old, new)
        if agreement.parting and not _repeats(old):
            old.deterministic = new.deterministic = True
            if not _repeats(old):
                raise Incomparable(f"{old.script.variant} differs between identical runs, even when seeded")
            agreement = _best_verdict(old, new)
            agreement.remarks.append("Both ran with op determinism on, because the reference varies without it.")
        if agreement.parting:
            agreement.parting.old.quote(old.script.files)
            agreement.parting.new.quote(new.script.files)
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
    first = program.record([], _WHOLE_BYTES)
    again = program.record([], attempt=1)
    if [step.digests for step in first.steps] == [step.digests for step in again.steps]:
        return True
    return not any(one.differences for one in _Comparison(program, program).comparators)


def _pair_steps(pairs: list[tuple[Stream, Stream]], firsts: list[list[Match]]) -> list[list[StepPair]]:
    paired = [pairing.step_pairs(*pair, first) for pair, first in zip(pairs, firsts, strict=False)]
    for steps in paired:
        by_update.allow_for_the_rate(steps)
    return paired


class _Comparison:
    def __init__(self, old: Program, new: Program, by_value: bool = True) -> None:
        self._by_value = by_value
        self._old, free = old.record([], _WHOLE_BYTES), new.record([])
        pairs = self._pair_streams(free)
        firsts = [self._first_matches(ours[0], theirs[0], free) for ours, theirs in pairs]
        paired = _pair_steps(pairs, firsts)
        self._starts = [steps[0] for steps in paired if steps]
        self._replaced: list[Weight] = []  # Variables that are no source, and had other values.
        self._new, self.comparators = free, [Comparator(steps) for steps in paired]
        if any(pair.old.digests != pair.new.digests for steps in paired for pair in steps):
            self._new = new.record(self._overrides(paired, free))
            pairs = self._pair_streams(self._new)
            self.comparators = [Comparator(steps) for steps in _pair_steps(pairs, firsts)]
        self._pairs = pairs

    def _pair_streams(self, new: RecordedProgram) -> list[tuple[Stream, Stream]]:
        streams = pairing.pair_streams(self._old.streams, new.streams)
        self._paired_streams = [stream for pair in streams for stream in pair]
        pairs = [by_update.merged((ours, self._old.trajectory), (theirs, new.trajectory)) for ours, theirs in streams]
        if any(ours[0].split for ours, _ in pairs) and new.program.stored.plan.limits.first_step > 1:
            raise Incomparable("the two split their batches differently, and `first_step` counts gradients")
        return pairs

    def _first_matches(self, old: ComparedStep, new: ComparedStep, free: RecordedProgram) -> list[Match]:
        matches = pairing.match(old, new)
        if (
            not Comparator([StepPair(old, new, matches)]).differences
            and comparator.start_gap(StepPair(old, new, matches)) == 0
        ):
            return matches
        ours, theirs = self._old.uses(old), free.uses(new)
        return pairing.match(old, new, (ours, theirs), self._by_value) if ours and theirs else matches

    @property
    def parts_at_once(self) -> bool:
        firsts = (
            difference for one in self.comparators for difference in one.differences if difference.pair is one.steps[0]
        )
        return any(difference.what == "gradient" and difference.relative > thresholds.FAR for difference in firsts)

    def _overrides(self, paired: list[list[StepPair]], free: RecordedProgram) -> list[WeightOverride]:
        overrides: dict[tuple[int, int], WeightOverride] = {}
        partners: dict[int | None, int | None] = {}
        for pair in sorted((pair for steps in paired for pair in steps), key=lambda t: t.new.seen.time):
            for match in pair.matches:
                givers, start, forward_pass = pair.old.parts(match.old), 0, pair.new.seen.forward_pass
                for part in pair.new.parts(match.new):
                    partners.setdefault(part.number, givers[0].number)
                    if part.number is not None and all(giver.whole for giver in givers):
                        override = WeightOverride(forward_pass, part.number, [giver.whole for giver in givers], start)
                        overrides.setdefault((forward_pass, part.number), override)
                    start += part.shape[-1] if part.shape else 0
        # A frozen base, or the generator in the discriminator's first step.
        spare = [weight for weight in self._old.trajectory.weights if weight.whole_start]
        untrained = [weight for weight in free.trajectory.weights if weight.start_norm is not None]
        first_pass = free.steps[0].seen.forward_pass
        for weight in sorted(untrained, key=lambda weight: weight.number not in partners):
            fitting = (other for other in spare if other.shape == weight.shape)
            giver = next((one for one in fitting if partners.get(weight.number, one.number) == one.number), None)
            if giver:
                spare.remove(giver)
                if weight.number not in partners and weight.start_norm != giver.start_norm:
                    self._replaced.append(weight)
                override = WeightOverride(first_pass, weight.number, [giver.whole_start])
                overrides.setdefault((first_pass, weight.number), override)
        return list(overrides.values())

    def verdict(self) -> Agreement:
        agreement = Agreement(reference=self._old.program.script.variant, verdict="agrees")
        if not any(one.distances and one.steps[0].matches for one in self.comparators):
            paired = any(pair.matches for pair in self._starts)
            raise Incomparable(
                "it could not be given the reference's weights" if paired else "no variable has a counterpart"
            )
        agreement.remarks = list(self._remarks())
        first = self._first_beyond_rounding()
        shown = next((one for one in self.comparators if first and first[0] in one.differences), self.comparators[0])
        explanation.with_distances(agreement, shown)
        if earlier := list(self._beside_the_gradients(first[0].pair.new.step if first else math.inf)):
            agreement.parting = min(earlier, key=lambda parting: parting.step)
        elif first:
            difference, noise = first
            if difference.what == "gradient" and (reshaped := self._in_another_layout(difference.pair)):
                raise Incomparable(f"it holds {reshaped} in another layout, so it cannot be given the same weights")
            agreement.parting = self._parting(difference, noise)
            explanation.blame_the_restore(agreement.parting, shown.steps, difference.pair)
        else:
            agreement.parting = self._early_end()
        agreement.reason = "" if agreement.parting else next(self._gaps(), "")
        agreement.verdict = "parts" if agreement.parting else "not_compared" if agreement.reason else "agrees"
        return agreement

    def _first_beyond_rounding(self) -> tuple[Difference, float] | None:
        def time(difference: Difference) -> tuple[int, int]:
            return difference.pair.new.seen.time, ("weights", "gradient", "update").index(difference.what)

        known, runs = Noise(0.0, None), 0
        for difference in sorted((difference for one in self.comparators for difference in one.differences), key=time):
            if difference.what != "gradient" or difference.relative > thresholds.MOST_ROUNDING:
                return difference, known.size
            for side, seen in ((self._old, difference.pair.old), (self._new, difference.pair.new)):
                if not known.explains(difference.relative):
                    runs += 1
                    measured = side.examine(MeasureNoise(side.program.planned.setting["device"] != "cpu"), seen)
                    known = max(known, measured or known, key=lambda noise: noise.size)
            if not known.explains(difference.relative):
                if not known.size and difference.relative < thresholds.FAR:
                    raise Incomparable(
                        f"step {difference.pair.new.step} differs a little, and rounding could not be measured"
                    )
                return difference, known.size
            if not known.can_tell or runs > _NOISE_RUNS:
                raise Incomparable(
                    f"from step {difference.pair.new.step}, rounding changes the gradient too much to compare it"
                )
        return None

    def _in_another_layout(self, pair: StepPair) -> str:
        """As many numbers are left over on each side. If a step has agreed, they had the same values."""
        old, new = (sum(math.prod(part.shape) for part in parts) for parts in pair.left_over())
        is_first = any(pair is one.steps[0] for one in self.comparators if one.steps)
        return phrases.names(part.name for part in pair.left_over()[1]) if old == new > 0 and is_first else ""

    def _beside_the_gradients(self, before: float) -> Iterator[Parting]:
        for one in self.comparators:
            steps = [pair for pair in one.distances if pair.new.step < before]
            for pair in steps:
                if lone := comparator.trained_on_one_side(pair):
                    yield explanation.of_a_lone_variable(pair, lone)
            if apart := statistics.first_apart(steps):
                parting = explanation.of_statistics(apart)
                explanation.blame_the_restore(parting, one.steps, apart.pair)
                yield parting

    def _parting(self, difference: Difference, noise: float) -> Parting:
        pair = difference.pair
        if difference.what != "gradient" or not by_update.is_split(pair):
            found = explanation.parting_of(difference, self._traces(difference), noise)
            if found.cause == "data" and found.new.op is None:
                found.old, found.new = self._where_the_data_come_from(pair) or (found.old, found.new)
            return found
        parting = by_update.parting_of(difference, (self._old.terms(pair.old), self._new.terms(pair.new)))
        if isinstance(parting, str):
            raise Incomparable(parting)
        return parting

    def _where_the_data_come_from(self, pair: StepPair) -> tuple[Spot, Spot] | None:
        old, new = (
            batch_lines.assigned(side.program.script, side.examine(Export(with_history=True), step))
            for side, step in ((self._old, pair.old), (self._new, pair.new))
        )
        sites = batch_lines.last_to_differ(old, new), batch_lines.last_to_differ(new, old)
        return (Spot(site=sites[0]), Spot(site=sites[1])) if all(sites) else None

    def _traces(self, difference: Difference) -> tuple[Trace, Trace] | None:
        if difference.what != "gradient":
            return None
        old, new = self._old.examine(Export(), difference.pair.old), self._new.examine(Export(), difference.pair.new)
        return (old, new) if old and new else None

    def _early_end(self) -> Parting | None:
        for old, new in self._pairs:
            shorter = self._old if old[-1].step < new[-1].step else self._new
            if old[-1].step != new[-1].step and not (shorter.trajectory.cut_short or shorter.trouble):
                return explanation.early_end(old[-1], new[-1])
        return None

    def _gaps(self) -> Iterator[str]:
        yield from filter(None, (self._old.trouble, self._new.trouble))
        for one, (old, new) in zip(self.comparators, self._pairs, strict=False):
            for pair in (pair for pair in one.steps if pair not in one.distances):
                yield f"at step {pair.new.step} it could not be given the reference's weights"
            if any(seen.seen.restored_at for seen in new[len(one.steps) :]):
                yield "a checkpoint is restored after the steps that were compared; raise `max_steps`"
            if len({seen.step for seen in old}) < len(old) != len(new) and old[-1].step == new[-1].step:
                yield "the two take different numbers of gradients in a step"
        for side in (self._old, self._new):
            for stream in (s for s in side.streams if not any(s is paired for paired in self._paired_streams)):
                if any(part.updated_at for part in stream[0].sources):
                    names = phrases.names(part.name for part in stream[0].sources)
                    yield f"only {side.program.script.variant} trains {names}"

    def _remarks(self) -> Iterator[str]:
        gap = max(map(comparator.start_gap, self._starts))
        if gap > thresholds.SAME_POINT:
            yield f"It starts from other weights, which differ {phrases.size(gap)}, so it was given the reference's."
        for pair in filter(by_update.is_split, self._starts):
            ours, theirs = (by_update.described(step.split) for step in (pair.old, pair.new) if step.split)
            yield f"Each step here is one update, made from {theirs}, and in the reference from {ours}."
        if self._replaced:
            lines = phrases.names(str(weight.site.line) for weight in self._replaced if weight.site)
            yield f"Variables that it does not train had other values, and were given the reference's (line {lines})."
        for pair in self._starts:
            for match in pair.matches:
                old, new = map(arrays.norm, views := pair.views(match, "own"))
                if views[0].size > 16 and max(old, new) > thresholds.OTHER_SCALE * min(old, new):
                    yield f"{pair.name(match)} starts at another scale: a norm of {new:.3g} against {old:.3g}."
            for whose, parts in zip(("the reference", "this one"), pair.left_over(), strict=True):
                if parts:
                    yield f"Only in {whose}, and not compared: {phrases.names(part.name for part in parts)}."
        if self._old.trajectory.cut_short or self._new.trajectory.cut_short:
            yield "Later steps were not compared (`max_steps`)."
