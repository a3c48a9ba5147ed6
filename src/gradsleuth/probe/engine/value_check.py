"""Whether a step's gradient is right: the oracle's result, with the op to blame or the reason for having none."""

from __future__ import annotations

import time
from typing import Iterator

import numpy as np

from ..records.evidence import ValueCheck
from ..step.span import Span, Unreplayable, require_checkable
from . import detours, narrowing, oracle, reproducer


def check(span: Span, random: np.random.RandomState) -> Iterator[ValueCheck]:
    """Gives the result, and then again with a reproducer: an op may well crash the process on shrunk inputs."""
    started = time.perf_counter()
    try:
        require_checkable(span)
        if not span.entries:
            yield ValueCheck("no_path")
            return
        judge = oracle.Oracle(span, random)
        if not np.isfinite(judge.autodiff):
            raise Unreplayable("the gradient", "is not finite in float64")
        verdict, found = narrowing.examine(judge, random)
        result = ValueCheck(verdict, autodiff=judge.autodiff, seconds=time.perf_counter() - started)
        result.detour = detours.suspect(judge)
    except Unreplayable as error:
        yield ValueCheck("unchecked", str(error))
        return
    result.differences = judge.slope.central if np.isfinite(judge.slope.central) else None
    result.precision = oracle.precision(span, judge.gradients)
    result.surrogates = [node.link() for node in span.surrogates]
    result.evidence = [found[0]] if found else []
    yield result
    if found and found[0].cause == "op_gradient":
        found[0].reproducer = reproducer.for_wrong_gradient(found[1].node)
        yield result
