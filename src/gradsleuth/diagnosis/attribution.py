"""Tells a mismatch from rounding, and finds the first op that differs."""

import dataclasses
import math
from typing import Literal

from gradsleuth import thresholds
from gradsleuth.backends.tensorflow import traits
from gradsleuth.diagnosis import python_state
from gradsleuth.diagnosis.divergence import first_difference
from gradsleuth.diagnosis.pairs import Pair, reported_already
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.records.evidence import Evidence, Noise
from gradsleuth.records.experiments import Export, Failed, FindRewrite, Lost, MeasureNoise
from gradsleuth.results import phrases


@dataclasses.dataclass
class Judgement:
    """What the difference between the two sides of a pair amounts to."""

    pair: Pair
    verdict: Literal["identical", "rounding", "mismatch", "not_compared"]
    reason: str = ""
    evidence: Evidence | None = None  # Under `not_compared`: frozen state that traces prove, whatever its effect.
    is_gap: bool = False  # It could have been compared, but we did not manage to.


@dataclasses.dataclass
class Obstacle:
    """The two sides got different data or draws, so their gradients cannot be compared."""

    reason: str


Cause = Evidence | Obstacle | Failed | None


def judge(pair: Pair) -> Judgement:
    """Judges the first difference, and then the largest, if the first is only rounding or could not be judged.

    A `Lost` answer gives a gap, but ends no search. So a job that can do only its own place's experiments does all
    that the verdict may need.
    """
    first = _judge(pair)
    if pair.contrast.later and (first.verdict == "rounding" or first.is_gap):
        later = _judge(dataclasses.replace(pair, contrast=pair.contrast.later))
        if not first.is_gap or later.verdict == "mismatch":
            return later
    return first


def _judge(pair: Pair) -> Judgement:
    contrast = pair.contrast
    if not contrast.compared:
        return Judgement(pair, "not_compared", contrast.reason, is_gap=contrast.kind == "not_kept")
    if contrast.at is None:
        return Judgement(pair, "identical")
    large = contrast.kind == "large"
    if not large and pair.racing:
        return Judgement(pair, "rounding", "Identical runs differ too, which hides this setting's own rounding.")
    if not large and not pair.subjects[0].options.thorough:
        return Judgement(pair, "rounding", "`--thorough` finds the first op that differs.")
    if large and reported_already(pair):
        return Judgement(pair, "mismatch")
    if large and math.isinf(contrast.relative) and contrast.at.loss_scaled and not pair.other.first_non_finite:
        return Judgement(pair, "not_compared", "loss scaling overflows at other steps")
    cause = _cause(pair, large)
    evidence = cause if isinstance(cause, Evidence) else None
    if not large:
        why = cause.reason if cause and not isinstance(cause, Evidence) else "it does not show when each op is recorded"
        return Judgement(pair, "rounding", f"The first op that differs was not found: {why}.", evidence)
    if isinstance(cause, Obstacle):
        frozen = python_state.kept_by_the_graph(pair) if _runs_python_again(pair) else None
        if isinstance(frozen, Failed):
            return Judgement(
                pair, "not_compared", f"frozen Python state was not ruled out ({frozen.reason})", is_gap=True
            )
        return Judgement(pair, "not_compared", cause.reason, frozen)
    if evidence and (evidence.cause == "python_state" or math.isinf(contrast.relative)):
        return Judgement(pair, "mismatch", evidence=evidence)
    if cause is None and contrast.relative < thresholds.OP_DIFFERS:
        return Judgement(pair, "rounding", "No single op differs by more than rounding.")
    noise = Tracer(pair.subjects[0], pair.baseline).one(MeasureNoise(pair.has_tf32), pair.at.id)
    if isinstance(noise, Noise) and not isinstance(cause, Lost):
        moves = f"changes this script's gradient {phrases.size(noise.size)}"
        if noise.explains(contrast.relative):
            return Judgement(pair, "rounding", f"{'Simulated TF32' if pair.has_tf32 else 'Rounding'} alone {moves}.")
        if not noise.can_tell:
            return Judgement(pair, "not_compared", f"rounding alone {moves}")
        if evidence:
            return Judgement(pair, "mismatch", evidence=evidence)
    failure = next((f" ({one.reason})" for one in (cause, noise) if isinstance(one, Failed)), "")
    change = f"{pair.axis}={pair.value} changes the gradient {phrases.size(contrast.relative)}"
    return Judgement(pair, "not_compared", f"{change}, and tracing could not tell why{failure}", is_gap=True)


def _cause(pair: Pair, large: bool) -> Cause:
    if pair.axis == "mode":
        return _between_modes(pair, large)
    compiler = _between_compilers(pair) if large else None
    if compiler and not isinstance(compiler, Lost):
        return compiler
    kernel = _between_kernels(pair, large)
    return compiler or kernel


def _between_kernels(pair: Pair, large: bool) -> Cause:
    baseline = Tracer(pair.subjects[0], pair.baseline).one(Export(), pair.at.id)
    other = Tracer(pair.subjects[1], pair.other).one(Export(), pair.at.id)
    if isinstance(baseline, Failed):
        return baseline
    if isinstance(other, Failed):
        return other
    divergence = (first_difference(baseline, other, roughly=True) if large else None) or first_difference(
        baseline, other
    )
    if divergence is None:
        return None
    tensor = divergence.tensor
    if divergence.from_outside:
        return Obstacle("the random numbers differ" if tensor.random else "the data differ")
    detail = (
        f"{tensor.op}{' in the backward pass' if tensor.backward else ''} is the first op that gives another output "
        "for the same inputs."
    )
    return Evidence("mismatch", "kernel", detail, op=tensor.op, site=tensor.site, path=divergence.path())


def _executed(pair: Pair) -> set[str]:
    rows = pair.baseline, pair.other
    return {row.observations.get(pair.at.id, pair.at).executed.rpartition("+")[2] for row in rows}


def _between_compilers(pair: Pair) -> Cause:
    """Keras turns XLA on for a GPU and off for determinism. XLA also has other generators on each device."""
    executed = _executed(pair)
    return _between_modes(pair, True) if "xla" in executed and (len(executed) > 1 or pair.axis == "device") else None


def _between_modes(pair: Pair, large: bool) -> Cause:
    tracer, at = Tracer(pair.subjects[0], pair.baseline), pair.at
    compiler = next((mode for mode in ("xla", "graph", "session") if mode in _executed(pair)), "graph")
    if large:
        outlines = python_state.outlines(tracer, pair.steps_of_the_call[0], at.id)
        if isinstance(outlines, Failed):
            return outlines
        first, last = outlines
        draws = set(last.draws)
        if pair.baseline.planned.equal_draws:
            draws.discard("bits")
        if draws - {"stateless", "bits"} or (draws and compiler == "xla"):
            return Obstacle("these execution modes draw different random numbers")
        change = python_state.change_between(first, last, at.id) if _runs_python_again(pair) else None
        if change:
            return change.evidence
    rewrite = tracer.again(FindRewrite(compiler, large), at.id)
    if isinstance(rewrite, Failed):
        return rewrite
    if rewrite.evidence:
        return rewrite.evidence[0]
    return _while_tracing(pair, tracer) if large and _runs_python_again(pair) else None


def _runs_python_again(pair: Pair) -> bool:
    """Whether one side runs a function's Python at every call, while the other traced it once."""
    return pair.axis == "mode" and pair.value in ("eager", "session") and pair.baseline.effective["mode"] != "eager"


def _while_tracing(pair: Pair, tracer: Tracer) -> Cause:
    """Finds where the graph computes something other than the Python that it was traced from."""
    eager, graph = tracer.again(Export(), pair.at.id), tracer.compiled(Export(), pair.at.id)
    if isinstance(eager, Failed):
        return eager
    if isinstance(graph, Failed):
        return graph
    forward = [tensor for tensor in eager.tensors if tensor.in_function and tensor.is_float and not tensor.backward]
    computed = [tensor for tensor in forward if tensor.op and tensor.op not in traits.COPIES]
    divergence = first_difference(graph, eager, roughly=True, among=computed)
    if divergence is None:
        detail = "The forward values agree, but the graph differentiates them another way."
        return Evidence("mismatch", "tracing", detail, site=pair.at.site)
    tensor = divergence.tensor
    if divergence.from_pipeline:
        return Obstacle("the data differ")
    detail = (
        f"{tensor.op} is the first op whose eager result the graph never computes. "
        "Python code in a tf.function runs only while it is traced."
    )
    return Evidence("mismatch", "tracing", detail, op=tensor.op, site=tensor.site, path=divergence.path())
