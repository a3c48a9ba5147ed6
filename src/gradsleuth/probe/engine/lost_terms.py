"""Finds terms of the target that are computed from the sources by ops that the tape did not record."""

from __future__ import annotations

from .. import traits
from ..compat import op_calls, tensors
from ..records.evidence import DELIBERATE, TERM, Evidence
from ..step import model
from ..step.model import Node, Source, Value
from ..step.span import Span
from . import roles


def dependents(span: Span, values: list[Value]) -> dict[Value, Source]:
    """What has a slope in the sources as they are now, among these values and all behind them."""
    step = span.step
    sources = {source.value: source for source in step.sources if source.gradient}
    # A read from before the last update is of other weights.
    writes = {value.node.inputs[0]: value.node.after for value in span.entries if value.node and value.node.inputs}
    found = {value: source for value, source in sources.items() if not tensors.is_resource(value.dtype)}
    for node in model.ancestors(values):
        if node.op == traits.READ and node.inputs[0] in sources:
            current = node.after == writes.get(node.inputs[0])
            source = sources[node.inputs[0]] if current else None
        else:
            source = next((found[value] for value in node.inputs if value in found and _has_a_slope(node)), None)
        found.update({value: source for value in node.outputs if source and value.is_float})
    return found


def _has_a_slope(node: Node) -> bool:
    held = node.op in traits.STOPS or node.op in traits.SHAPE_ONLY or node.op in traits.DRAWS
    return bool(node.custom) or (not held and op_calls.has_gradient(node.op))


def find(span: Span) -> list[Evidence]:
    step = span.step
    constants = [value for value in span.leaves() if value.is_float and value.node and value not in span.entries]
    dependent = dependents(span, constants) if step.tape else {}
    constants = [value for value in constants if value in dependent]
    if not constants:
        return []
    judge = roles.Roles(span)
    role_of = {value: judge.of(value, [value]) for value in constants}

    def work_behind(value: Value) -> list[Node]:
        nodes = model.ancestors([value])
        return [node for node in nodes if node.op not in traits.COPIES and any(v in dependent for v in node.outputs)]

    meant = {node for value in constants if role_of[value] in DELIBERATE for node in work_behind(value)}
    found = []
    for value in constants:
        work = work_behind(value)
        # What is made from a deliberate constant is one too, such as the entropy of a teacher's prediction.
        if role_of[value] == TERM and work and not meant.intersection(work):
            unseen = [node for node in work if not step.recorded(node)] or work
            names = [dependent[v].name for node in work for v in node.inputs if v in dependent]
            found.append(_evidence(span, value, unseen[-1], list(dict.fromkeys(names))))
    return found


def _evidence(span: Span, term: Value, node: Node, sources: list[str]) -> Evidence:
    step, tape = span.step, span.step.tape
    assert tape is not None
    if step.recorded(node):
        when = "before `tape.watch` was called"
    elif tape.before_reset in node.tapes:
        when = "before the tape was reset"
    elif node.time < tape.opened:
        when = "under another tape" if node.tapes else "before the tape opened"
    else:
        when = "while the tape was not recording"
    size = float(abs(term.array()).mean()) if term.tensor is not None and term.array().size else None
    detail = f"This term of the target is computed from the source {when}, so it adds nothing to the gradient."
    evidence = Evidence("wrong_gradient", "lost_term", detail, step.id, node.op, node.site, sources)
    joins = [part.site for part in span.nodes if term in part.inputs]
    evidence.related = [site for site in dict.fromkeys([*joins, tape.site]) if site and site != node.site]
    evidence.facts = {"blame": "script", "term": size}
    evidence.path = model.around(node, span.nodes)
    return evidence
