"""Which function of the engine serves which search.

A search may give its evidence more than once, and the last counts. So what is found before a reproducer is
shrunk survives an op that crashes on small inputs.
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Iterator

import numpy as np

from .... import thresholds
from ....records import Observation, Record, arrays, digest_of, own_failure
from ....records.evidence import (
    Constants,
    Cuts,
    DeadSignal,
    Draw,
    Evidence,
    Found,
    Inspection,
    Outline,
    Standing,
    Target,
    ValueCheck,
)
from ....records.experiments import (
    CheckValue,
    Export,
    Failed,
    FindBadWrite,
    FindCuts,
    FindDeadSignal,
    FindFailingStage,
    FindFailure,
    FindLostGradient,
    FindNonFinite,
    FindRewrite,
    FindStuckBatch,
    Inspect,
    JudgeLoss,
    MeasureNoise,
    OutlinePython,
    ReadConstants,
    ReadTarget,
    SampleLines,
    Search,
    WeighTerms,
)
from .. import traits
from ..capture.op_recorder import Tracing
from ..engine import (
    census,
    cuts,
    dead,
    detours,
    export,
    failures,
    invariants,
    loss_terms,
    losses,
    lost_gradient,
    modes,
    nan_risk,
    noise,
    non_finite,
    races,
    reproducer,
    value_check,
)
from ..engine.replay import Replay
from ..engine.selection import Selection
from ..engine.ties import Ties
from ..learning import labels, stages, upstream
from ..learning.examples import CapturedSteps
from ..learning.program import Program
from ..learning.retraining import OutOfTime
from ..step.lineage import Lineage
from ..step.model import Source, Step
from ..step.span import REFUSALS, Span, Unreplayable, span_of


@dataclass
class Memory:
    """What a traced run carries from one step to the next."""

    lineage: Lineage = field(default_factory=Lineage)
    captured: CapturedSteps = field(default_factory=CapturedSteps)
    ties: Ties = field(default_factory=Ties)
    starts: dict[str, nan_risk.Start] = field(default_factory=dict)  # By call.


@dataclass
class Scene:
    """A captured step, and what the run around it knows."""

    step: Step
    observation: Observation
    targets: list[Any]
    draws: list[Draw]
    function_draws: list[str]
    random: np.random.RandomState
    selection: Selection = field(default_factory=Selection)
    memory: Memory = field(default_factory=Memory)
    unroll: Callable[[], Step | None] = field(default=lambda: None)
    trace_data: Callable[[Step, Evidence], Evidence] = field(default=lambda step, evidence: evidence)

    def open_span(self) -> Span:
        """With the graph's loops, conds and calls spelled out, where that can be done."""
        span = span_of(self.step)
        unrolled = self.unroll() if span.hides_ops else None
        return span_of(unrolled) if unrolled else span

    @property
    def target(self) -> Target:
        return Target(digest_of([None if target is None else arrays.digest(target) for target in self.targets]))

    def cuts_of(self, sources: list[Source]) -> Cuts:
        return Cuts([cuts.explain(self.step, source) for source in sources], self.target)


def tracing_for(search: Search[Any]) -> Tracing:
    return Tracing(
        digests=isinstance(search, Export) and search.with_history,
        non_finite=isinstance(search, (FindNonFinite, FindBadWrite)),
        keeps_xla=isinstance(search, FindFailure),
        callers=isinstance(search, (FindCuts, FindDeadSignal)),
        lineage=isinstance(search, (FindFailingStage, FindStuckBatch)),
    )


@functools.singledispatch
def carry_out(search: Any, scene: Scene) -> Iterator[Record]:
    raise NotImplementedError(type(search).__name__)


@carry_out.register(FindCuts)
def _cuts(search: FindCuts, scene: Scene) -> Iterator[Record]:
    yield scene.cuts_of([source for source in scene.step.sources if source.gradient is None])


@carry_out.register(FindNonFinite)
def _non_finite(search: FindNonFinite, scene: Scene) -> Iterator[Record]:
    found = non_finite.explain(scene.step)
    if found and (found[0].cause == "unknown" or found[0].op in traits.CALLS):
        found = non_finite.explain(scene.open_span().step) or found
    if found:
        evidence, node = found
        yield Found([evidence])
        if evidence.cause == "input":
            yield Found([scene.trace_data(scene.step, evidence)])
        if node and evidence.cause not in ("input", "unknown"):
            evidence.reproducer = reproducer.for_non_finite(node)
            yield Found([evidence])
        return
    rewrite = (
        modes.compiler_effect(scene.step, search.compiled_as, True) if search.compiled_as and scene.step.tape else None
    )
    if rewrite:
        rewrite.symptom, rewrite.detail = "non_finite", f"In eager execution the gradient is finite. {rewrite.detail}"
    yield Found([rewrite] if rewrite else [])


@carry_out.register(FindBadWrite)
def _bad_write(search: FindBadWrite, scene: Scene) -> Iterator[Record]:
    evidence = non_finite.explain_write(scene.step)
    yield Found([evidence] if evidence else [])


@carry_out.register(FindLostGradient)
def _lost_gradient(search: FindLostGradient, scene: Scene) -> Iterator[Record]:
    evidence = lost_gradient.explain(scene.step)
    yield Found([evidence] if evidence else [])


@carry_out.register(FindDeadSignal)
def _dead_signal(search: FindDeadSignal, scene: Scene) -> Iterator[Record]:
    span = span_of(scene.step)
    filled = [
        s for s in scene.step.sources if scene.step.fills_zeros and s.name in search.sources and s not in span.sources
    ]
    yield DeadSignal(dead.explain(Replay(scene.open_span()), search.sources, scene.random), scene.cuts_of(filled))


@carry_out.register(Inspect)
def _inspect(search: Inspect, scene: Scene) -> Iterator[Record]:
    span = span_of(scene.step)
    seen, outline = scene.observation, modes.outline(scene.step, with_backward_pass=True)
    python = [digest_of([(op.op, op.site, [c.text for c in op.constants]) for op in outline]), digest_of(outline)]
    chosen = seen.id in search.ends or scene.selection.can_afford(seen.call, seen.step, search.steps)
    # A graph does not tell a custom gradient's inputs from its outputs, so only the unrolled step can try it alone.
    in_graph = (node for node in span.nodes if node.op == "IdentityN")
    customs = any(node.custom and (node.custom.defined_at or node in span.surrogates) for node in in_graph)
    trace = export.trace_of(scene.step, seen.digest, with_digests=False) if scene.selection.keeps(span) else None
    if span.hides_ops and not chosen and not customs:
        yield Inspection(ValueCheck("skipped"), [], [], False, [], python, trace)
        return
    unrolled = scene.unroll() if span.hides_ops or customs else None
    span, chosen = (span_of(unrolled), chosen) if unrolled else (span, chosen or customs)
    principal = scene.selection.takes_a_new_path(seen.call, span) or seen.id in search.ends
    ops, broadcasts = (census.used_ops(scene.step, scene.random), census.broadcasts(span)) if principal else ([], [])
    losses.weigh_broadcasts(span, broadcasts)
    mismatches = losses.mismatches(span) if principal else []
    held = invariants.check(span.step) if principal else {}
    stale_copies = scene.memory.ties.stale_copies(span) if seen.id in search.ends else []
    standing = _standing(span) if seen.id in search.judged else None
    zeros = _if_harmless(span, search.zeros.get(seen.id, []))
    for result in value_check.check(span, scene.random, whole=principal or chosen, with_constants=principal):
        found = Inspection(
            result, ops, broadcasts, principal, mismatches, python, trace, held, standing, stale_copies, zeros
        )
        yield found
    if seen.id in search.descents and span.step.is_plain:
        yield _with_nan_risk(found, span, search.held, scene)


def _with_nan_risk(found: Inspection, span: Span, held: list[str], scene: Scene) -> Inspection:
    """A loop's first step only shows where the training began."""
    seen, starts = scene.observation, scene.memory.starts
    try:
        if seen.call not in starts:
            starts[seen.call] = nan_risk.start_of(span.step, seen.step)
            return found
        return replace(found, nan_risk=nan_risk.search(span, seen.step, starts.pop(seen.call), held))
    except Unreplayable as error:
        return replace(found, risk_left_open=str(error))
    except Exception as error:  # The step's other checks stand.
        return replace(found, risk_left_open=own_failure(error))


def _if_harmless(span: Span, zeros: list[str]) -> list[str]:
    """Whatever is not cleared here gets a `FindDeadSignal`, in a run of its own."""
    with contextlib.suppress(Unreplayable, *REFUSALS):
        are_reached = zeros and set(zeros) <= {source.name for source in span.sources}
        if are_reached and dead.explain(Replay(span), zeros, np.random.RandomState(0)) is None:
            return zeros
    return []


def _standing(span: Span) -> Standing | None:
    with contextlib.suppress(Unreplayable, *REFUSALS):  # The oracle says what cannot be run again.
        return labels.standing(Program(span))
    return None


@carry_out.register(FindFailingStage)
def _failing_stage(search: FindFailingStage, scene: Scene) -> Iterator[Record]:
    scene.memory.captured.add(scene.open_span())
    if scene.step.id == search.last:
        try:
            yield stages.search(scene.memory.captured, scene.memory.lineage, search)
        except OutOfTime:
            yield Failed(f"it took more than {thresholds.SECONDS_FOR_STAGES} seconds", timed_out=True)


@carry_out.register(FindStuckBatch)
def _stuck_batch(search: FindStuckBatch, scene: Scene) -> Iterator[Record]:
    found = upstream.find_stuck_selection(scene.memory.lineage, search.batch_size)
    yield Found([Evidence("data_pipeline", "one_batch", found[1], scene.step.id, site=found[0])] if found else [])


@carry_out.register(CheckValue)
def _value(search: CheckValue, scene: Scene) -> Iterator[Record]:
    yield next(value_check.check(span_of(scene.step), scene.random, with_constants=False))


@carry_out.register(JudgeLoss)
def _loss(search: JudgeLoss, scene: Scene) -> Iterator[Record]:
    yield Found(losses.mismatches(span_of(scene.step)))


@carry_out.register(WeighTerms)
def _terms(search: WeighTerms, scene: Scene) -> Iterator[Record]:
    yield loss_terms.of(scene.open_span())


@carry_out.register(FindFailure)
def _failure(search: FindFailure, scene: Scene) -> Iterator[Record]:
    evidence = failures.explain(scene.step)
    yield Found([evidence] if evidence else [])


@carry_out.register(MeasureNoise)
def _noise(search: MeasureNoise, scene: Scene) -> Iterator[Record]:
    yield noise.measure(span_of(scene.step), scene.random, search.tf32)


@carry_out.register(Export)
def _export(search: Export, scene: Scene) -> Iterator[Record]:
    trace = export.trace_of(scene.step, scene.observation.digest, search.with_history)
    trace.draws = scene.draws
    trace.pipeline = export.pipeline_suspects(scene.step) if search.with_history else []
    race = races.explain(scene.step) if search.find_race else None
    trace.race = race[0] if race else None
    yield trace
    if race:
        race[0].reproducer = reproducer.for_race(race[1])
        yield trace


@carry_out.register(SampleLines)
def _lines(search: SampleLines, scene: Scene) -> Iterator[Record]:
    yield export.line_samples(scene.step)


@carry_out.register(OutlinePython)
def _outline(search: OutlinePython, scene: Scene) -> Iterator[Record]:
    yield Outline(modes.outline(scene.step), scene.function_draws)


@carry_out.register(FindRewrite)
def _rewrite(search: FindRewrite, scene: Scene) -> Iterator[Record]:
    rewrite = modes.compiler_effect(scene.step, search.mode, search.large)
    yield Found([rewrite] if rewrite else [])


@carry_out.register(ReadTarget)
def _target(search: ReadTarget, scene: Scene) -> Iterator[Record]:
    yield scene.target


@carry_out.register(ReadConstants)
def _constants(search: ReadConstants, scene: Scene) -> Iterator[Record]:
    constants = detours.returning(span_of(scene.step), scene.step.escapes[search.since].time)
    yield Constants(arrays.encode([value.array() for value in constants]))
