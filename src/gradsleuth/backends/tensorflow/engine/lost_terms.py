"""Finds terms of the target that are computed from the sources, and that add nothing to the gradient."""

from __future__ import annotations

import numpy as np

from ....records.evidence import DELIBERATE, TERM, Evidence
from .. import traits
from ..compat import op_calls, tensors
from ..step import model
from ..step.model import Node, Source, Step, Value
from ..step.span import Span, span_of
from . import roles


def dependents(span: Span, values: list[Value]) -> dict[Value, Source]:
    """What changes with the sources as they are now, among these values and all behind them."""
    sources = {source.value: source for source in span.step.sources if source.gradient}
    # A read from before the last update is of other weights.
    writes = {value.node.inputs[0]: value.node.after for value in span.entries if value.node and value.node.inputs}
    found = {value: source for value, source in sources.items() if not tensors.is_resource(value.dtype)}
    for node in _history(span.step, values):
        if node.op == traits.READ and node.inputs[0] in sources:
            source = sources[node.inputs[0]] if node.after == writes.get(node.inputs[0], node.after) else None
        elif node.op in traits.STOPS or node.op in traits.SHAPE_ONLY or node.op in traits.DRAWS:
            source = None
        else:
            given = [*node.inputs, *(value for write in node.after for value in write.inputs)]
            source = next((found[value] for value in given if value in found), None)
        found.update({value: source for value in node.outputs if source})
    return found


def _history(step: Step, values: list[Value]) -> list[Node]:
    """Also through what was stored in a variable during this step, as a metric does."""
    return model.ancestors(values, through_writes=lambda write: bool(step.tape) and write.time > step.since)


def _passes_none(node: Node) -> bool:
    """A NumPy function is left to the oracle, which measures what is lost there."""
    if node.custom or node.in_custom or node.forward or node.op in traits.RUN_NUMPY:
        return False
    numbers = [value for value in node.outputs if tensors.is_numeric(value.dtype)]
    gave_none = node.backward is not None and not any(node.backward.results)
    return (
        gave_none
        or not op_calls.has_gradient(node.op)
        or bool(numbers and not any(value.is_float for value in numbers))
    )


def find(whole: Span) -> list[Evidence]:
    step = whole.step
    if whole.hides_ops:
        return []
    blocking = {node for node in whole.nodes if _passes_none(node)}
    span = span_of(step, blocking) if blocking else whole
    constants = [value for value in span.leaves() if value.is_float and value.node and value not in span.entries]
    dependent = dependents(whole, constants)
    judge = roles.Roles(span)
    role_of = {value: judge.of(value, [value]) for value in constants if value in dependent}

    differentiated = set(span.nodes)

    def work_behind(value: Value) -> list[Node]:
        nodes = (node for node in _history(step, [value]) if node not in differentiated)
        working = (node for node in nodes if node.op not in traits.COPIES and node.op not in traits.STOPS)
        return [node for node in working if any(v in dependent for v in node.inputs)]

    terms = [value for value, role in role_of.items() if role == TERM]
    meant = {node for value, role in role_of.items() if terms and role in DELIBERATE for node in work_behind(value)}
    found = []
    for value in terms:
        work = work_behind(value)
        # What is made from a deliberate constant is one too, such as the entropy of a teacher's prediction.
        if work and not meant.intersection(work):
            names = [dependent[v].name for node in _history(step, [value]) for v in node.outputs if v in dependent]
            found.append(_evidence(span, value, work, list(dict.fromkeys(names or [dependent[value].name]))))
    return found


def _why(step: Step, work: list[Node]) -> tuple[Node, str]:
    tape, cuts = step.tape, [node for node in work if _passes_none(node)]
    unseen = [node for node in work if not step.recorded(node)]
    if cuts and not unseen:
        cut = next((node for node in cuts if not _compares(node)), cuts[0])
        return cut, "by way of a variable" if cut.op in traits.WRITES else f"through {cut.op}, which has no gradient"
    if tape is None or not unseen:
        return work[-1], "before `tape.watch` was called"
    if tape.before_reset in unseen[-1].tapes:
        return unseen[-1], "before the tape was reset"
    if unseen[-1].time < tape.opened:
        return unseen[-1], "under another tape" if unseen[-1].tapes else "before the tape opened"
    return unseen[-1], "while the tape was not recording"


def _compares(node: Node) -> bool:
    return bool(node.outputs) and all(value.dtype.is_bool for value in node.outputs)


def _evidence(span: Span, term: Value, work: list[Node], sources: list[str]) -> Evidence:
    step = span.step
    node, how = _why(step, work)
    detail = f"This term of the target is computed from the source {how}, so it adds nothing to the gradient."
    site = node.site if step.recorded(node) else step.statement_of(node)
    evidence = Evidence("wrong_gradient", "lost_term", detail, step.id, node.op, site, sources)
    # A term that only a comparison decides may mark the edge of a domain, as a uniform prior does.
    evidence.meant = _compares(node)
    joins = [part.site for part in span.nodes if term in part.inputs]
    others = [*joins, step.tape.site if step.tape else None, node.site]
    evidence.related = [other for other in dict.fromkeys(others) if other and other != site]
    values = term.array()
    evidence.facts = {
        "blame": "script",
        "term": float(np.abs(values).mean()) if np.size(values) and values is not None else None,
    }
    evidence.path = model.around(node, span.nodes)
    return evidence
