"""What differs between the two ends of a history, and on which side of that change a point between them lies.

A fault is absent, and a gradient is the same, only by a positive measurement. Anything else is `Unusable`.
"""

import re
from dataclasses import dataclass

from gradsleuth import thresholds
from gradsleuth.aggregation import diff
from gradsleuth.bisection.answer import Change
from gradsleuth.bisection.history import Checked, Unusable
from gradsleuth.bisection.search import Side
from gradsleuth.results import phrases, recognition
from gradsleuth.results.findings import Finding, ScriptResult, Unchecked
from gradsleuth.results.ledger import GRADIENTS, RUNS

# They leave no gradient in which another fault could show.
_HIDE_OTHERS = ("none_gradient", "zero_gradient", "non_finite", "backward_error")


@dataclass
class OfFaults:
    change: Change
    sought: list[Finding]
    faulty: ScriptResult  # The end that has them.
    clean: ScriptResult

    def side_of(self, checked: Checked) -> tuple[Side, str]:
        shown = self.shown_by(checked.result)
        if shown and (self.change == "appears" or len(shown) >= len(self.sought)):
            return "new" if self.change == "appears" else "old", shown[0].message
        self.require_absence(checked.result, self.clean)
        absent = "without the fault" if not shown else "without one of the faults"
        return "old" if self.change == "appears" else "new", absent

    def shown_by(self, result: ScriptResult) -> list[Finding]:
        extra = faults_beyond(result, self.clean)
        again = recognition.twins(self.sought, extra)
        kinds = {(fault.symptom, fault.cause, fault.op) for fault in self.sought}  # Its line and names may both change.
        return [fault for n, fault in enumerate(extra) if n in again or (fault.symptom, fault.cause, fault.op) in kinds]

    def require_absence(self, result: ScriptResult, *other_ends: ScriptResult) -> None:
        """A gap that an end has too does not keep the fault from showing."""
        usual = {_wording(gap) for end in (self.faulty, *other_ends) for gap in end.unchecked}
        telling = {RUNS, GRADIENTS, *(fault.symptom for fault in self.sought)}
        for gap in result.unchecked:
            if gap.what in telling and _wording(gap) not in usual:
                raise Unusable(gap.reason)
        shown = self.shown_by(result)
        for fault in faults_beyond(result, self.clean):
            if fault.symptom in _HIDE_OTHERS and fault not in shown and fault in faults_beyond(result, self.faulty):
                raise Unusable(f"another fault may hide it: {fault.message}")


@dataclass
class OfGradients:
    old: Checked
    change: Change = "parts"

    def side_of(self, checked: Checked) -> tuple[Side, str]:
        found = difference(self.old, checked)
        if found.agreement:
            return "new", found.agreement.sentence
        if found.drifts and found.drifts[0].relative > thresholds.OP_DIFFERS:
            return "new", f"its gradient differs {phrases.size(found.drifts[0].relative)}"
        usual = {_wording(gap) for gap in self.old.result.unchecked}
        gaps = [g.reason for g in checked.result.unchecked if g.what in (RUNS, GRADIENTS) and _wording(g) not in usual]
        if gaps or not found.compared:
            raise Unusable(gaps[0] if gaps else f"its gradient was not compared, in {'; '.join(found.incomparable)}")
        return "old", "the same gradient" + ", up to rounding" * bool(found.drifts)


Question = OfFaults | OfGradients


def ask(old: Checked, new: Checked) -> tuple[Question, list[Finding]]:
    """With the faults that come or go too, but are not sought. A new fault goes before one that went."""
    came, went = faults_beyond(new.result, old.result), faults_beyond(old.result, new.result)
    if came:
        return OfFaults("appears", came, new.result, old.result), went
    return OfFaults("goes", went, old.result, new.result) if went else OfGradients(old), []


def difference(old: Checked, new: Checked) -> diff.ScriptDiff:
    return diff.compare(old.folder, new.folder).scripts[0]


def faults_beyond(result: ScriptResult, other: ScriptResult) -> list[Finding]:
    shared = recognition.twins(other.faults, result.faults)
    return [fault for index, fault in enumerate(result.faults) if index not in shared]


def _wording(gap: Unchecked) -> tuple[str, str]:
    return gap.what, re.sub(r"\d+", "", gap.reason)  # Lines move.
