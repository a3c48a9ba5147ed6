"""Which function of the engine serves which search.

A search may give its evidence more than once, and the last counts. So what is found before a reproducer is
shrunk survives an op that crashes on small inputs.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

import numpy as np

from ....records import Observation, Record, arrays, digest_of
from ....records.evidence import Constants, Cuts, DeadSignal, Draw, Found, Inspection, Outline, Target, ValueCheck
from ....records.experiments import (
    CheckValue,
    Export,
    FindBadWrite,
    FindCuts,
    FindDeadSignal,
    FindFailure,
    FindLostGradient,
    FindNonFinite,
    FindRewrite,
    Inspect,
    JudgeLoss,
    MeasureNoise,
    OutlinePython,
    ReadConstants,
    ReadTarget,
    Search,
)
from ..capture.op_recorder import Tracing
from ..engine import (
    census,
    cuts,
    dead,
    detours,
    export,
    failures,
    losses,
    lost_gradient,
    modes,
    noise,
    non_finite,
    races,
    reproducer,
    value_check,
)
from ..engine.replay import Replay
from ..engine.selection import Selection
from ..step.model import Source, Step
from ..step.span import Span, span_of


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
    unroll: Callable[[], Step | None] = field(default=lambda: None)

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
    if found and found[0].cause == "unknown":
        found = non_finite.explain(scene.open_span().step) or found
    if found:
        evidence, node = found
        yield Found([evidence])
        if node and evidence.cause not in ("input", "unknown"):
            evidence.reproducer = reproducer.for_non_finite(node)
            yield Found([evidence])
        return
    rewrite = (
        modes.compiler_effect(scene.step, search.compiled_as, True) if search.compiled_as and scene.step.tape else None
    )
    if rewrite:
        rewrite.symptom, rewrite.detail = "non_finite", f"Op by op the gradient is finite. {rewrite.detail}"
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
    customs = any(node.op == "IdentityN" and node.custom and node.custom.defined_at for node in span.nodes)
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
    for result in value_check.check(span, scene.random, whole=principal or chosen, with_constants=principal):
        yield Inspection(result, ops, broadcasts, principal, mismatches, python, trace)


@carry_out.register(CheckValue)
def _value(search: CheckValue, scene: Scene) -> Iterator[Record]:
    yield next(value_check.check(span_of(scene.step), scene.random, with_constants=False))


@carry_out.register(JudgeLoss)
def _loss(search: JudgeLoss, scene: Scene) -> Iterator[Record]:
    yield Found(losses.mismatches(span_of(scene.step)))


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
