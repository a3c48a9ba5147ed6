"""What the search of each stage works with: the examples, the reference learner, and trainings with a part replaced."""

from __future__ import annotations

import time

from .... import thresholds
from ....records import Site
from ....records.arrays import Array
from ....records.evidence import Curve, Evidence
from ..step import model
from ..step.model import Node, Value
from ..step.span import REFUSALS
from . import substitutions
from .examples import Examples, is_constant
from .program import Program
from .reference import MOST_EXAMPLES, ReferenceLearner
from .retraining import Outcome, Retraining, Substitution
from .substitutions import Segment

_MOST_BYPASSES = 8


class Trials:
    """A part is to blame if the model learns without it and not with it, under the same reference optimizer.

    Each trial starts from the script's own starting weights, and leaves its curve for the report.
    """

    def __init__(self, program: Program, examples: Examples, start: list[Array]) -> None:
        self.program, self.examples, self.start = program, examples, start
        self.curves: list[Curve] = []
        self._deadline = time.process_time() + thresholds.SECONDS_FOR_STAGES
        self._scores: dict[Value, float] = {}
        self._unchanged: Outcome | None = None
        self.as_written = self.retraining(Substitution("with plain Adam"))
        self.segments = substitutions.segments(program)
        of_inputs = program.downstream(program.inputs) - program.learned
        entering = (value for node in program.layers for value in node.inputs if value in of_inputs)
        self.first_layers_inputs = list(dict.fromkeys(filter(program.has_rows, entering))) or program.inputs
        ends = [value for segment in self.segments for value in (segment.entry, segment.exit)]
        wanted = list(dict.fromkeys([*program.data, *self.first_layers_inputs, *ends, program.comparison[1]]))
        self.values = dict(zip(wanted, self.as_written.values_at(start, wanted, MOST_EXAMPLES)))
        self.labels = self.values[program.comparison[1]]

    def score(self, *values: Value) -> float:
        """How well the reference learner predicts the labels from the best of these. Zero if that may be luck."""
        for value in (value for value in values if value not in self._scores):
            rows = self.values[value]
            if self.examples.can_hold_out:
                learner = ReferenceLearner(rows)
                self._scores[value] = learner.score(self.labels) if learner.predicts(self.labels) else 0.0
            else:
                self._scores[value] = float(not is_constant(rows) and not is_constant(self.labels))
        return max(self._scores[value] for value in values)

    def loses_the_signal(self, segment: Segment) -> bool:
        if segment.entry in self.program.upstream(self.program.predictions, until=[segment.exit]):
            return False  # The signal may go another way, as in a residual block or at another time step.
        return self.score(segment.exit) < thresholds.SIGNAL_KEPT * self.score(segment.entry)

    def retraining(self, substitution: Substitution) -> Retraining:
        return Retraining(self.program, self.examples, self.start, substitution, self._deadline)

    def train_unchanged(self) -> Outcome:
        """From then on, a cure has to do much better than this."""
        if self._unchanged is None:
            self._unchanged = self.as_written.train()
            self.curves.append(self._unchanged.curve)
        return self._unchanged

    def cures(self, substitution: Substitution) -> bool:
        reaches_the_tail = not self.program.upstream(self.program.predictions).issuperset(substitution.edits)
        try:
            if reaches_the_tail or substitution.examples or substitution.loss:
                retraining = self.retraining(substitution)
            else:
                retraining = self.as_written.with_another_model(substitution)
            outcome = retraining.train(patience=thresholds.REFERENCE_STEPS // 2)
        except REFUSALS:
            return False  # The ops that follow do not take what this substitution gives.
        is_sound = (retraining.levels.agreement or 0.0) >= 0 and retraining.levels.has_a_floor
        rival = self._unchanged.skill if self._unchanged else 0.0
        outcome.curve.cures = is_sound and outcome.learns and outcome.skill >= thresholds.CURE_FACTOR * rival
        self.curves.append(outcome.curve)
        return outcome.curve.cures

    def evidence(self, stage: str, kind: str, detail: str, where: Node | Site | None, meant: bool = False) -> Evidence:
        evidence = Evidence("not_learning", stage, detail, self.program.step.id, meant=meant, facts={"kind": kind})
        if isinstance(where, Node):
            evidence.op, evidence.site, evidence.path = where.op, where.site, model.around(where, self.program.nodes)
        else:
            evidence.site = where
        return evidence

    def bypass(self, suspects: list[Segment], stage: str) -> Evidence | None:
        """Segments that do the same are left out together, since each of three may be enough to do the harm."""
        usable = [segment for segment in suspects if substitutions.can_bypass(segment, self.program)]
        for ops in list(dict.fromkeys(segment.ops for segment in usable))[:_MOST_BYPASSES]:
            alike = [segment for segment in usable if segment.ops == ops]
            if not self.cures(substitutions.bypassed(alike)):
                continue
            blamed = self._enough_alone(alike) or alike[0]
            detail = f"The model learns once this {blamed.working_op.op} is left out."
            if is_constant(self.values[blamed.exit]):
                detail = "What leaves this line is the same for every example."
            elif self.loses_the_signal(blamed):
                detail = "The labels can be predicted from what enters this line, and hardly from what leaves it."
            evidence = self.evidence(stage, "op", detail, self.wiping_op(blamed.nodes) or blamed.working_op)
            evidence.related = [one.site for one in alike if one.site and one.site != blamed.site]
            return evidence
        return None

    def _enough_alone(self, alike: list[Segment]) -> Segment | None:
        by_line: dict[int | None, list[Segment]] = {}
        for segment in alike:
            by_line.setdefault(segment.site.line if segment.site else None, []).append(segment)
        lines = list(by_line.values())[:3] if len(by_line) > 1 else []
        return next((line[0] for line in lines if self.cures(substitutions.bypassed(line))), None)

    def wiping_op(self, nodes: list[Node]) -> Node | None:
        """The first whose result is the same for every example."""
        with_rows = (node for node in nodes if self.program.has_rows(node.outputs[0]))
        return next((node for node in with_rows if is_constant(node.outputs[0].array())), None)
