"""A function is traced once, so whatever Python does differently on a later call is lost in its graph."""

import itertools
from dataclasses import dataclass

from gradsleuth.backends.tensorflow import traits
from gradsleuth.diagnosis.pairs import Pair
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.records.evidence import Evidence, Outline, OutlinedOp, PythonValue
from gradsleuth.records.experiments import Export, Failed, OutlinePython


@dataclass
class Change:
    evidence: Evidence
    values: tuple[PythonValue, PythonValue] | None = None  # The old and the new. None where the path changed.


def outlines(tracer: Tracer, first: str, later: str) -> tuple[Outline, Outline] | Failed:
    results = tracer.examine(OutlinePython(), [first, later])
    before, after = results[first], results[later]
    if isinstance(before, Failed):
        return before
    return after if isinstance(after, Failed) else (before, after)


def change_between(first: Outline, later: Outline, at: str) -> Change | None:
    for old, new in itertools.zip_longest(first.ops, later.ops, fillvalue=OutlinedOp("", None, [])):
        if (old.op, old.site) != (new.op, new.site):
            detail = "Python takes another path here on a later call, but the graph keeps the path of the first."
            related = [old.site] if old.site else []
            return Change(
                Evidence(
                    "mismatch", "python_state", detail, at, new.op or old.op, new.site or old.site, related=related
                )
            )
        for before, after in zip(old.constants, new.constants, strict=False):
            if before.digest != after.digest:
                change = "changes" if before.text == after.text else f"goes from {before.text} to {after.text}"
                detail = (
                    f"A Python value that {old.op} takes {change} between calls, "
                    "but the graph keeps the one it was traced with."
                )
                return Change(Evidence("mismatch", "python_state", detail, at, old.op, old.site), (before, after))
    return None


def kept_by_the_graph(pair: Pair) -> Evidence | Failed | None:
    """State that has changed by the last step, while the graph of that step still holds the old one.

    This needs no comparison of values, so it also works where the modes draw other random numbers.
    """
    tracer, steps = Tracer(pair.subjects[0], pair.baseline), pair.steps_of_the_call
    if len(steps) < 2:
        return None
    both = outlines(tracer, steps[0], steps[-1])
    if isinstance(both, Failed):
        return both
    change = change_between(*both, steps[-1])
    if change is None:
        return None
    graph = tracer.compiled(Export(), steps[-1])
    if isinstance(graph, Failed):
        return graph
    evidence, tensors = change.evidence, graph.tensors
    if change.values:
        old, new = change.values
        kept = any(t.digest == old.digest and t.op is None and t.is_float and t.site == evidence.site for t in tensors)
        return evidence if kept and all(tensor.digest != new.digest for tensor in tensors) else None
    lines = {tensor.site for tensor in tensors}
    # A branch inside the graph would hide its lines from the trace.
    branches = any(tensor.op in traits.RUN_FUNCTIONS for tensor in tensors)
    return evidence if not branches and lines.intersection(evidence.related) and evidence.site not in lines else None
