"""One cause, one finding: what follows from a fault is listed beneath it."""

from gradsleuth.diagnosis.silencing import matches
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import key_of

# What a fault of each `symptom` or `symptom:cause` explains, and where: at its own gradient `call`, on its `line`, or
# `anywhere`. Earlier rows take their consequences first.
_EXPLAINS: list[tuple[str, str, tuple[str, ...]]] = [
    ("not_learning:data", "call", ("zero_gradient",)),
    ("not_learning:loss", "call", ("zero_gradient",)),
    ("not_learning:update", "call", ("zero_gradient",)),
    ("zero_gradient", "call", ("not_learning",)),
    ("exploding_gradient", "anywhere", ("non_finite", "zero_gradient", "precision_loss")),
    ("loss_mismatch:logits_as_probabilities", "call", ("zero_gradient", "exploding_gradient", "precision_loss")),
    ("loss_mismatch:probabilities_as_logits", "call", ("zero_gradient", "precision_loss")),
    ("loss_mismatch:unreachable_targets", "call", ("zero_gradient", "exploding_gradient", "non_finite:overflow")),
    ("mask_ignored", "call", ("zero_gradient:vanishing", "zero_gradient:saturation", "not_learning")),
    ("mixed_examples", "call", ("not_learning",)),
    ("zero_gradient", "call", ("misapplied_gradient:rounded_away", "misapplied_gradient:no_move")),
    ("misapplied_gradient", "call", ("exploding_gradient", "non_finite:overflow", "zero_gradient")),
    ("run_to_run:kernel", "line", ("wrong_gradient",)),  # A racing kernel loses terms.
    ("wrong_gradient", "call", ("exploding_gradient",)),
    ("wrong_gradient", "anywhere", ("zero_gradient", "precision_loss")),
    ("non_finite", "anywhere", ("precision_loss",)),
    ("zero_gradient", "anywhere", ("precision_loss",)),
    ("mismatch", "anywhere", ("non_finite:imposed_mode",)),
]


def may_stop_learning(finding: Diagnosed) -> bool:
    """Then it is reported in place of a search for why the model does not learn. A zero gradient may be an effect."""
    others = ("zero_gradient", "run_to_run", "mismatch", "differs_from_reference")
    return finding.severity == "fault" and finding.symptom not in others


def roots(findings: list[Diagnosed]) -> list[Diagnosed]:
    kept = list(findings)
    for cause, where, effects in _EXPLAINS:
        for root in [finding for finding in kept if finding.severity == "fault" and matches(finding, [cause])]:
            for other in [other for other in kept if matches(other, effects) and _reaches(root, where, other)]:
                root.consequences = [*root.consequences, other.message, *other.consequences]
                kept = [finding for finding in kept if finding is not other]
    return kept


def _reaches(root: Diagnosed, where: str, other: Diagnosed) -> bool:
    if other.symptom == "non_finite" and root.symptom == "exploding_gradient" and _step(other) <= _step(root):
        return other.cause == "update"  # Otherwise the NaN came first.
    if where == "line":
        return bool(root.site and other.site and root.site.line == other.site.line)
    return where == "anywhere" or not other.at or key_of(root.at) == key_of(other.at)


def _step(finding: Diagnosed) -> int:
    return int(finding.at.partition("@")[2] or 0)
