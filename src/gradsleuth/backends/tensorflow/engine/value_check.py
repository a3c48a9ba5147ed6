"""Whether a step's gradient is right: the oracle's result, with the op to blame or the reason for having none."""

from __future__ import annotations

import time
from typing import Iterator

import numpy as np

from .... import thresholds
from ....records import Site, arrays
from ....records.evidence import DELIBERATE, Evidence, ValueCheck
from .. import traits
from ..compat.tensors import to_numpy
from ..step.model import Node, ancestors
from ..step.span import Span, Unreplayable, require_checkable, span_of
from . import custom_gradients, detours, lost_terms, narrowing, oracle, reproducer, roles


def check(
    span: Span, random: np.random.RandomState, whole: bool = True, with_constants: bool = True
) -> Iterator[ValueCheck]:
    """Gives the result, and then again with a reproducer: an op may well crash the process on shrunk inputs.

    Without `whole`, the step is replayed only if a cheap look at single ops gives a reason.
    """
    started, span = time.perf_counter(), _without_deliberate_numpy(span)
    wrong = custom_gradients.check(span, random)
    if not (whole or wrong or any(map(narrowing.has_improper_labels, span.nodes))):
        yield ValueCheck("skipped")
        return
    lost = lost_terms.find(span) if with_constants else []
    try:
        require_checkable(span)
        if not span.entries:
            yield ValueCheck("no_path")
            return
        judge = oracle.Oracle(span, random)
        if not np.isfinite(judge.autodiff):
            raise Unreplayable("the gradient", "is not finite in float64")
        verdict, found = narrowing.examine(judge, random)
        if not found and verdict == "unsettled":
            raise Unreplayable("the loss", "has finite differences that are NaN or do not settle")
        if not found and not judge.reproduces(random):
            raise Unreplayable("the replay", "does not give the loss and gradient that the script got")
        result = ValueCheck(
            "unsettled" if verdict == "disagrees" and not found else verdict,
            autodiff=judge.autodiff,
            seconds=time.perf_counter() - started,
        )
        if with_constants:
            result.detour, result.early_detour = detours.suspect(judge), detours.suspect_before_the_tape(span)
        if not found and span.step.tangents and not _forward_mode_agrees(judge):
            result.result = "unsettled"
    except Unreplayable as error:
        yield ValueCheck("unchecked", str(error), evidence=_with_inputs(None, wrong, set()) + lost)
        return
    result.differences = judge.slope.central if np.isfinite(judge.slope.central) else None
    result.precision = oracle.precision(span, judge.gradients)
    result.surrogates = [node.link() for node in span.surrogates]
    harmless: set[Site | None] = set()
    if verdict == "agrees" and any(one.as_called for one in wrong):
        harmless = {one.function for one in wrong} - custom_gradients.not_made_up_for(judge, random)
    result.evidence = _with_inputs((found[0], found[1].node) if found else None, wrong, harmless) + lost
    yield result
    if found and found[0].cause == "op_gradient":
        found[0].reproducer = reproducer.for_wrong_gradient(found[1].node)
        yield result


def _without_deliberate_numpy(span: Span) -> Span:
    """A `numpy_function` that computes a reward or a target is as good as a `stop_gradient`."""
    calls = [node for node in span.nodes if node.op in traits.RUN_NUMPY and not node.in_custom]
    if not calls:
        return span
    without = span_of(span.step, calls)
    judge = roles.Roles(without)
    constants = [value for value in without.leaves() if value.is_float and value not in without.entries]

    def is_meant(call: Node) -> bool:
        results = [value for value in constants if call in ancestors([value], since=call.time)]
        return all(judge.of(value, [v for v in call.inputs if v.is_float]) in DELIBERATE for value in results)

    return span_of(span.step, [call for call in calls if is_meant(call)])


def _with_inputs(
    blamed: tuple[Evidence, Node] | None, wrong: list[custom_gradients.WrongInput], harmless: set[Site | None]
) -> list[Evidence]:
    """One piece of evidence for each function, which names its wrong inputs."""
    by_function = {blamed[1].custom.defined_at if blamed[1].custom else None: blamed[0]} if blamed else {}
    inputs: dict[Site | None, list[custom_gradients.WrongInput]] = {}
    for one in wrong:
        inputs.setdefault(one.function, []).append(one)
    for function, faults in inputs.items():
        evidence = by_function.setdefault(function, faults[0].evidence)
        names = list(dict.fromkeys(one.name for one in faults))
        evidence.facts["inputs"] = names
        evidence.sources = list(dict.fromkeys(name for one in faults for name in one.sources)) or evidence.sources
        evidence.detail += f" It is wrong for {' and '.join(f'`{name}`' for name in names)}."
        if not any(one.as_called for one in faults):
            evidence.cause = "custom_upstream"
            evidence.detail += " This call's upstream gradient hides that, and a random one shows it."
        elif function in harmless:
            evidence.meant = True
            evidence.detail += " The gradient of the whole step is right, so another op makes up for it."
    return list(by_function.values())


def _forward_mode_agrees(judge: oracle.Oracle) -> bool:
    """The script's own result, against differences along its tangents. At a kink there is nothing to hold it to."""
    step, replay = judge.span.step, judge.replay
    direction = dict(zip(step.sources, step.tangents))
    scale = max(arrays.norm(value) for value in replay.source_values().values()) or 1.0
    size = thresholds.STEPS[1] * scale / (max(map(arrays.norm, step.tangents)) or 1.0)
    base = to_numpy(replay.known(step.targets[0]))
    right, left = ((to_numpy(replay.forward(direction, s)[step.targets[0]]) - base) / s for s in (size, -size))
    error = arrays.norm(np.asarray(arrays.computable(step.sources[0].observed) - (right + left) / 2))
    rounding = thresholds.DEAD_CANDIDATE * arrays.norm(base) * thresholds.STEPS[1] / size
    return (
        error
        <= thresholds.FORWARD_MODE_AGREES * arrays.norm(np.asarray(right))
        + arrays.norm(np.asarray(right - left))
        + rounding
    )
