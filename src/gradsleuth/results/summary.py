"""The verdict in words. The page and the terminal both take them from here."""

from collections import Counter
from collections.abc import Sequence

from gradsleuth.results import phrases
from gradsleuth.results.findings import Finding, ScriptResult
from gradsleuth.results.ledger import GPU

# Worst first.
STATES = {
    "fault": "fault",
    "differs": "differs",
    "not_checked": "not checked",
    "partly_checked": "partly checked",
    "checked": "no fault found",
}
_DID_NOT_RUN = ("skipped", "refused", "missing")


def state_of(script: ScriptResult) -> str:
    """A missing GPU concerns all scripts alike, and is said once."""
    if script.faults:
        return "fault"
    if script.agreement and script.agreement.parting:
        return "differs"
    return script.status if script.own_reason else "checked"


def headline(scripts: Sequence[ScriptResult]) -> str:
    states, total = Counter(map(state_of, scripts)), len(scripts)
    everything = phrases.count(total, "script")

    if states["fault"]:
        verb = "has" if states["fault"] == 1 else "have"
        parts = [f"{states['fault']} of {everything} {verb} a fault" if total > 1 else "The script has a fault"]
    elif states["not_checked"] == total:
        return f"Nothing could be checked in {everything}"
    else:
        parts = [f"No fault found in {everything}"]
    if states["differs"]:
        verb = "differs from its" if states["differs"] == 1 else "differ from their"
        if states["fault"]:
            parts.append(f"{states['differs']} more {verb} reference")
        else:
            parts = [f"{states['differs']} of {everything} {verb} reference", "no fault found"]
    gaps = sum(bool(script.own_reason) for script in scripts)
    if gaps:
        parts.append(f"{gaps} not fully checked" if total > 1 else "it was not fully checked")
    return "; ".join(parts)


def runs(scripts: Sequence[ScriptResult]) -> str:
    outcomes = sum((Counter(script.outcomes) for script in scripts), Counter[str]())
    ran = outcomes.total() - sum(outcomes[outcome] for outcome in _DID_NOT_RUN)
    others = ", ".join(f"{outcomes[outcome]:,} {outcome}" for outcome in _DID_NOT_RUN if outcomes[outcome])
    return f"{phrases.count(ran, 'run')} took place" + (f" ({others})" if others else "")


def expectations(scripts: Sequence[ScriptResult]) -> str:
    results = Counter(expectation.result for script in scripts for expectation in script.expectations)
    counts = f"{results['met']} met, {results['not_met']} not met, {results['not_tested']} not tested"
    return f"Expectations of which symptoms show: {counts}." if results else ""


def gpu_gaps(scripts: Sequence[ScriptResult]) -> list[str]:
    return sorted({gap.reason for script in scripts for gap in script.unchecked if gap.what == GPU})


def advice(finding: Finding) -> str:
    tried = finding.severity == "note" or any(cure.worked for cure in finding.cures)
    return finding.advice + " (Not tried.)" * (not tried)
