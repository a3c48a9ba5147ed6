"""Searches the loss: all that follows the last trained layer."""

from __future__ import annotations

from ....records.evidence import Evidence
from .. import traits
from ..step.model import Node, Value
from . import substitutions
from .examples import is_constant
from .program import Program
from .trials import Trials


def wrong_sign(trials: Trials) -> Evidence | None:
    """For a loss that falls as the predictions move away from the labels."""
    program = trials.program
    if not trials.cures(substitutions.negated(program)):
        return None
    tail = program.downstream(program.comparison[0].outputs)
    flips = [node for node in program.nodes if node.op == "Neg" and node.outputs[0] in tail]
    detail = "The loss falls as the predictions move away from the labels."
    # A positive loss may be meant to rank its examples the other way round, as a hazard does.
    is_positive = float(program.loss({})) >= 0
    return trials.evidence("loss", "sign", detail, flips[-1] if flips else program.comparison[0], meant=is_positive)


def wiped_labels(trials: Trials) -> Evidence | None:
    """Labels that vary as they arrive, and no longer when they are compared."""
    program = trials.program
    if len(program.label_leaves) != 1 or is_constant(trials.values[program.label_leaves[0]]):
        return None
    path = program.downstream(program.label_leaves) & program.upstream([program.comparison[1]])
    blamed = trials.wiping_op([node for node in program.nodes if node.outputs[0] in path]) or program.comparison[0]
    detail = "The labels differ as they arrive. From here on, they are the same for every example."
    return trials.evidence("loss", "wiped", detail, blamed, meant=not trials.cures(substitutions.own_labels(program)))


def search(trials: Trials) -> Evidence | None:
    program, levels = trials.program, trials.as_written.levels
    terms = substitutions.side_terms(program)
    if terms and trials.cures(substitutions.without(terms)):
        return _swamping(trials, terms)
    if levels.agreement is None or not trials.cures(substitutions.reference_loss(program, trials.labels)):
        return None
    if levels.rewards_a_constant:
        detail = "This loss is as low with one constant prediction as with the right one for each example."
        return trials.evidence("loss", "constant", detail, _where_examples_merge(program) or program.comparison[0])
    tail = program.downstream(program.predictions)
    activation = trials.bypass([segment for segment in trials.segments if segment.exit in tail], "model")
    detail = (
        f"The labels run from {trials.labels.min():.3g} to {trials.labels.max():.3g}. The model learns them under a "
        "plain squared error, and not under this loss."
    )
    return activation or trials.evidence("loss", "other", detail, program.comparison[0], meant=True)


def _swamping(trials: Trials, terms: list[Value]) -> Evidence:
    program = trials.program
    alone = (term for term in terms[:3] if len(terms) > 1 and trials.cures(substitutions.without([term])))
    term = next(alone, terms[0])
    detail = "This term outweighs the one that compares the predictions with the labels."
    evidence = trials.evidence("loss", "swamped", detail, term.node)
    behind = program.upstream([term])
    if behind.isdisjoint(program.data):
        evidence.sources = [source.name for value, source in program.weights.items() if value in behind]
        if evidence.site == program.step.site:  # Keras computes a penalty far from the layer that declares it.
            evidence.site = None
    return evidence


def _where_examples_merge(program: Program) -> Node | None:
    """An op that sums the predictions before any of them is compared with its label."""
    before = program.downstream(program.predictions) & program.upstream(program.comparison[0].inputs)
    totals = (node for node in program.nodes if node.op in traits.TOTALS and node.outputs[0] in before)
    return next((node for node in totals if not program.has_rows(node.outputs[0])), None)
