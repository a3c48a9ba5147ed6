"""One cause, one finding: what follows from a fault of training is listed beneath it."""

from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import key_of

# By symptom or `symptom:cause`, what it leads to. Those of `_SPREADS` do so at other gradient calls too.
_LEADS_TO = {
    "exploding_gradient": ("non_finite", "zero_gradient", "precision_loss"),
    "loss_mismatch:logits_as_probabilities": ("zero_gradient", "exploding_gradient", "precision_loss"),
    "loss_mismatch:probabilities_as_logits": ("zero_gradient", "precision_loss"),
    "loss_mismatch:unreachable_targets": ("zero_gradient", "exploding_gradient", "non_finite:overflow"),
    "misapplied_gradient": ("exploding_gradient", "non_finite:overflow", "zero_gradient"),
    "wrong_gradient": ("exploding_gradient",),
}
_SPREADS = ("exploding_gradient",)


def fold(findings: list[Diagnosed]) -> list[Diagnosed]:
    kept = list(findings)
    for root in sorted(findings, key=lambda finding: finding.symptom not in _SPREADS):
        for other in [other for other in kept if _explains(root, other)] if _is_in(root, kept) else ():
            root.consequences = [*root.consequences, other.message, *other.consequences]
            kept = [finding for finding in kept if finding is not other]
    return kept


def _is_in(finding: Diagnosed, findings: list[Diagnosed]) -> bool:
    return any(finding is other for other in findings)


def _explains(root: Diagnosed, other: Diagnosed) -> bool:
    effects = _LEADS_TO.get(f"{root.symptom}:{root.cause}", _LEADS_TO.get(root.symptom, ()))
    if root.severity != "fault" or not {other.symptom, f"{other.symptom}:{other.cause}"}.intersection(effects):
        return False
    if other.symptom == "non_finite" and _step(other) <= _step(root) and root.symptom in _SPREADS:
        return False  # It came first.
    return root.symptom in _SPREADS or not other.at or key_of(root.at) == key_of(other.at)


def _step(finding: Diagnosed) -> int:
    return int(finding.at.partition("@")[2] or 0)
