"""The verdict in words. The page and the terminal both take them from here."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from gradsleuth import thresholds
from gradsleuth.results import phrases
from gradsleuth.results.findings import Finding, Learning, ScriptResult
from gradsleuth.results.ledger import GPU

# Worst first.
STATES = {
    "fault": "fault",
    "differs": "differs",
    "not_checked": "not checked",
    "partly_checked": "partly checked",
    "checked": "no fault found",
    "no_new_fault": "no new fault",
}
_DID_NOT_RUN = {
    "skipped": "skipped, as their setting cannot apply here",
    "refused": "stopped by TensorFlow with an error under op determinism",
    "missing": "never finished",
}
_LINE = re.compile(r"\bline (\d+)")


def state_of(script: ScriptResult) -> str:
    """What was found, or else the `status`."""
    if script.faults:
        return "fault"
    return "differs" if script.agreement and script.agreement.parting else script.status


def states_of(script: ScriptResult) -> list[str]:
    """What was found, and the `status` unless all was checked."""
    found = state_of(script)
    if found in ("checked", "partly_checked") and _accepted([script]):
        found = "no_new_fault"
    return list(dict.fromkeys([found, *([script.status] if script.status != "checked" else [])]))


def _accepted(scripts: Sequence[ScriptResult]) -> int:
    return sum(finding.accepted for script in scripts for finding in script.ignored)


def headline(scripts: Sequence[ScriptResult]) -> str:
    states, total = Counter(map(state_of, scripts)), len(scripts)
    everything = phrases.count(total, "script")
    if compared := _of_a_pair(scripts):
        return compared + (f"; {states['fault']} of the 2 {_has(states['fault'])} a fault" if states["fault"] else "")
    if states["fault"]:
        some = f"{states['fault']} of {everything}" if total > 1 else "The script"
        return f"{some} {_has(states['fault'])} a fault"
    if states["differs"]:
        return f"{states['differs']} of {everything} {_differ(states['differs'])}"
    if states["not_checked"] == total:
        return f"Nothing could be checked in {everything}"
    gaps = total - states["checked"]
    nothing = f"No new fault ({accepted} in the baseline)" if (accepted := _accepted(scripts)) else "No fault found"
    if total == 1:
        return nothing + ", but the script was only partly checked" * gaps
    return f"{nothing} in {everything}" + (f", but {gaps} {_was(gaps)} not fully checked" if gaps else "")


def _of_a_pair(scripts: Sequence[ScriptResult]) -> str:
    compared = [(script.variant, script.agreement) for script in scripts if script.agreement]
    if len(scripts) != 2 or not compared:
        return ""
    name, agreement = compared[0]
    if agreement.parting:
        return f"{name} differs from {agreement.reference} at step {agreement.parting.step}"
    if agreement.verdict == "agrees":
        return f"{name} agrees with {agreement.reference} in {phrases.steps(agreement.steps)}"
    return f"{name} could not be {'fully ' * bool(agreement.steps)}compared with {agreement.reference}"


def tally(scripts: Sequence[ScriptResult]) -> str:
    """The scripts that the headline leaves out, and then the `status` of all."""
    states, statuses = Counter(map(state_of, scripts)), Counter(script.status for script in scripts)
    sentences, clean = [], states["checked"] + states["partly_checked"]
    if states["fault"] + states["differs"] and not _of_a_pair(scripts):
        if states["fault"] and states["differs"]:
            sentences.append(f"{states['differs']} more {_differ(states['differs'])}.")
        sentences += [f"No {'new ' * bool(_accepted(scripts))}fault was found in {clean}."] if clean else []
    if statuses["checked"] < len(scripts) > 1:
        parts = [f"{count} {_was(count)} {status.replace('_', ' ')}" for status, count in sorted(statuses.items())]
        sentences.append(f"Of all {len(scripts)}, {', '.join(parts)}." if parts[1:] else f"All {parts[0]}.")
    return " ".join(sentences)


def _has(count: int) -> str:
    return "has" if count == 1 else "have"


def _was(count: int) -> str:
    return "was" if count == 1 else "were"


def _differ(count: int) -> str:
    return "differs from the variant it should match" if count == 1 else "differ from the variant they should match"


def runs(scripts: Sequence[ScriptResult]) -> str:
    """The rows of `runs.csv`. An experiment of the diagnosis has none."""
    outcomes = sum((Counter(script.outcomes) for script in scripts), Counter[str]())
    ran = outcomes.total() - sum(outcomes[outcome] for outcome in _DID_NOT_RUN)
    others = "; ".join(f"{outcomes[outcome]:,} {why}" for outcome, why in _DID_NOT_RUN.items() if outcomes[outcome])
    recorded = f"{phrases.count(ran, 'run')} {_was(ran)} recorded, not counting the extra runs of the diagnosis"
    return recorded + (f". Other planned runs: {others}" if others else "")


def expectations(scripts: Sequence[ScriptResult]) -> str:
    results = Counter[str](expectation.result for script in scripts for expectation in script.expectations)
    words = {"met": "confirmed", "not_met": "contradicted", "not_tested": "not tested"}
    counts = ", ".join(f"{results[result]} {word}" for result, word in words.items() if results[result])
    return f"Results that scenario.yaml predicts: {counts}." if results else ""


def untested_fault(script: ScriptResult) -> str:
    """A scenario's own fault may need a setting that never ran. Then finding nothing does not clear the script."""
    untested = [one for one in script.expectations if one.result == "not_tested"]
    found = {finding.symptom for finding in script.findings}
    expected = next((one for one in untested if set(one.present) - found), None)
    if expected is None:
        return ""
    when = " and ".join(f"{axis}={' or '.join(values)}" for axis, values in expected.when.items())
    has_a_cure = any(set(one.absent) & set(expected.present) for one in untested)
    return (
        f"The fault that this scenario is about was not tested{', and neither was its cure' * has_a_cure}. "
        f"It needs {when or 'a run that computes a gradient'}."
    )


def gaps(script: ScriptResult) -> list[str]:
    """Without the missing GPU, which is said once for all scripts. Gaps that differ only in their line are one."""
    lines: dict[str, list[str]] = defaultdict(list)
    for gap in (gap for gap in script.unchecked if gap.what != GPU):
        lines[_LINE.sub("line \0", gap.reason, 1)] += _LINE.findall(gap.reason)[:1]
    reasons = [
        reason.replace("line \0", f"{'line' if len(set(numbers)) == 1 else 'lines'} {phrases.names(numbers)}")
        for reason, numbers in lines.items()
    ]
    return reasons or ([script.own_reason] if script.own_reason else [])


def loops(script: ScriptResult) -> list[Learning]:
    """Those whose loss does not fall come first. Beside a real training, a few gradients in a row are none."""
    enough = min(max((loop.steps for loop in script.learning), default=0), thresholds.STEPS_TO_JUDGE_LEARNING)
    return sorted((loop for loop in script.learning if loop.steps >= enough), key=lambda loop: loop.verdict == "falls")


def gpu_gaps(scripts: Sequence[ScriptResult]) -> list[str]:
    return sorted({gap.reason for script in scripts for gap in script.unchecked if gap.what == GPU})


def is_routine(finding: Finding) -> bool:
    """A note that most healthy scripts get. It must not push other notes out of sight."""
    return finding.severity == "note" and finding.symptom in ("gpu_risk", "rounding", "run_to_run")


def main_notes(script: ScriptResult) -> list[Finding]:
    """Where a scenario's own fault could not be tested, the prediction for a GPU is all that there is on it."""
    notes = [finding for finding in script.findings if finding.severity == "note"]
    return [one for one in notes if not is_routine(one) or (one.symptom == "gpu_risk" and untested_fault(script))]


def gpu_risks(scripts: Sequence[ScriptResult]) -> str:
    notes = (finding for script in scripts for finding in script.findings if is_routine(finding))
    ops = phrases.names(note.op or "an op" for note in notes if note.symptom == "gpu_risk")
    return f"On a GPU, these ops may vary between runs (predicted, not measured): {ops}." if ops else ""


def advice(finding: Finding) -> str:
    needs_a_cure = finding.severity == "fault" or finding.symptom == "gpu_risk"
    is_cured_elsewhere = finding.cured_in and finding.basis == "measured"
    tried = finding.fix or is_cured_elsewhere or any(cure.worked for cure in finding.cures)
    return finding.advice + " (Not tried.)" * (needs_a_cure and not tried)
