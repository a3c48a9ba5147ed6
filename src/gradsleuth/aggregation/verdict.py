"""Puts one script's findings together: merged, located, silenced where asked, and sorted."""

from collections import Counter
from dataclasses import dataclass

from gradsleuth.aggregation import coverage, expectations, timeline
from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis.job import DiagnosedScript
from gradsleuth.diagnosis.silencing import is_ignored, matches, text_at
from gradsleuth.diagnosis.subject import RunDistance, Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Script, digest_of, key_of
from gradsleuth.results.findings import Learning, ScriptResult, Unchecked
from gradsleuth.results.ledger import status_of
from gradsleuth.results.recognition import mark_accepted
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling.study import ScenarioPlan, slug_of


@dataclass
class Verdict:
    """A script's entry in `findings.json`, with what the tables and figures are made from."""

    result: ScriptResult
    findings: list[Diagnosed]  # Those of the result.
    script: Script
    rows: list[Row]
    subjects: list[Subject]
    distances: dict[str, RunDistance | None]

    @property
    def faults(self) -> list[Diagnosed]:
        return [finding for finding in self.findings if finding.severity == "fault"]


def merge(stored: StoredScenario, diagnosed: DiagnosedScript) -> Verdict:
    script, subjects, diagnoses = diagnosed.script, diagnosed.subjects, diagnosed.diagnoses
    plan, rows = stored.plan, stored.rows[script.variant]
    variant = plan.scenario.file.variants[script.variant]
    # A thorough study lists the rows that its config names. Runs at equal draws count as experiments there.
    listed = [row for row in rows if not (plan.effort.thorough and row.planned.equal_draws)]
    found = merged([finding for diagnosis in diagnoses for finding in diagnosis.findings])
    for finding in found:
        locate(finding, plan, script)
        _name_the_test(finding, rows)
        if matches(finding, plan.fail_on):
            finding.severity = "fault"
        finding.runs = sum(row.id in finding.run_ids for row in listed) or len(finding.run_ids)
        finding.example_runs = [row.id for row in rows if row.id in finding.run_ids and not row.planned.repeat][:20]
    found.sort(key=lambda finding: finding.severity != "fault")
    ignored = [finding for finding in found if is_ignored(finding, script, plan.ignored_in(script))]
    mark_accepted([finding for finding in found if finding not in ignored], plan.baseline.get(script.variant, []))
    ignored += [finding for finding in found if finding.accepted]
    findings = [finding for finding in found if not any(finding is silenced for silenced in ignored)]
    endings = {(row.run.outcome, row.run.reason) for row in listed}
    # An unlisted run that ended in a way of its own is still a gap.
    counted = listed + [row for row in rows if (row.run.outcome, row.run.reason) not in endings]
    ledger = coverage.ledger_of_runs(counted) + coverage.ledger_of_settings(rows)
    ledger += [entry for diagnosis in diagnoses for entry in diagnosis.ledger]
    for entry in (entry for entry in ledger if stored.why_missing in entry.reason):
        entry.reason = stored.why_missing  # One cause, however many checks it stopped.
    gaps = {(e.what, e.reason, e.file, e.line): None for e in ledger if e.state == "not_checked"}
    measures = [diagnosis.measures for diagnosis in diagnoses]
    comparisons = [comparison for one in measures for comparison in one.comparisons]
    difference_is_meant = any(finding.symptom == "differs_from_reference" for finding in ignored)
    agreements = [one.agreement for one in measures if one.agreement and not difference_is_meant]
    result = ScriptResult(
        scenario=plan.scenario.name,
        variant=script.variant,
        path=plan.shown_paths[script.variant],
        status=status_of(ledger),
        reason="; ".join(dict.fromkeys(reason for _, reason, _, _ in gaps)) or None,
        unchecked=[_unchecked(stored, script, *gap) for gap in gaps],
        findings=list(findings),
        ignored=list(ignored),
        expectations=expectations.check(variant.expect, rows, findings),
        comparisons=comparisons,
        agreement=max(agreements, key=lambda one: (bool(one.parting), bool(one.reason)), default=None),
        learning=[_in_its_cell(stored, script, loop) for one in measures[:1] for loop in one.learning],
        oracle=[check for one in measures for check in one.oracle],
        not_tested=coverage.not_tested(counted, comparisons) + coverage.spared(stored, rows),
        coverage=coverage.described(stored, script, rows),
        measured=[line for subject in subjects for line in coverage.all_well(subject)],
        ledger=ledger,
    )
    if any(other.expect for other in plan.scenario.file.variants.values()):
        expectations.mark_unexpected(variant.expect, rows, findings)
    silenced = {finding.symptom for finding in ignored} - {finding.symptom for finding in findings}
    result.timeline, result.version_changes = timeline.build(rows, diagnosed.by_place, silenced)
    # A run's distance within its place comes before that from another place.
    distances = {run_id: distance for one in reversed(measures) for run_id, distance in one.distances.items()}
    result.outcomes = Counter(row.run.outcome for row in listed)
    return Verdict(result, findings, script, listed, subjects, distances)


def _in_its_cell(stored: StoredScenario, script: Script, loop: Learning) -> Learning:
    place = _unchecked(stored, script, "", "", loop.file, loop.line)
    return loop.model_copy(update={"file": place.file, "line": place.line, "cell": place.cell})


def _unchecked(
    stored: StoredScenario, script: Script, what: str, reason: str, file: str | None, line: int | None
) -> Unchecked:
    notebook = stored.plan.notebooks.get(script.variant)
    if notebook and line and file == script.entry:
        cell, line = notebook.locate(line)
        return Unchecked(what=what, reason=reason, file=file.removesuffix(".py"), line=line, cell=cell)
    return Unchecked(what=what, reason=reason, file=file, line=line)


def merged(findings: list[Diagnosed]) -> list[Diagnosed]:
    """One cause gives one finding, however many runs, steps and places show it."""
    by_cause: dict[tuple[object, ...], Diagnosed] = {}
    for finding in findings:
        line = finding.site and (finding.site.file, finding.site.line)
        where = {"rounding": None, "gpu_risk": finding.op}.get(finding.symptom, line)
        first = by_cause.setdefault((finding.symptom, finding.cause, finding.severity, where), finding.model_copy())
        first.run_ids = first.run_ids | finding.run_ids
        first.advice = first.advice or SYMPTOMS[first.symptom].advice_for(first.cause, {"op": first.op, **first.facts})
    return sorted(by_cause.values(), key=_rank)


def _rank(finding: Diagnosed) -> tuple[bool, bool, int]:
    return finding.severity != "fault", not finding.facts.get("likely_cause"), list(SYMPTOMS).index(finding.symptom)


def place(finding: Diagnosed, script: Script) -> None:
    """Fills in the file, the line and its text."""
    if finding.site:
        finding.file, finding.line, finding.layer = finding.site.file, finding.site.line, finding.site.layer
        finding.code = text_at(script, finding.site).strip() or None


def locate(finding: Diagnosed, plan: ScenarioPlan, script: Script) -> None:
    """As `place`, with notebook cells and the finding's id."""
    place(finding, script)
    notebook = plan.notebooks.get(script.variant)
    if notebook and finding.line and finding.file == script.entry:
        finding.file = script.entry.removesuffix(".py")
        finding.cell, finding.line = notebook.locate(finding.line)
    mark = digest_of(finding.cause, finding.severity, finding.file, finding.cell, finding.line, finding.op)[:6]
    finding.id = f"{slug_of(plan.scenario.name)}--{slug_of(script.variant)}--{finding.symptom}-{mark}"


def _name_the_test(finding: Diagnosed, rows: list[Row]) -> None:
    key = key_of(finding.at)
    finding.test = (
        next((seen.test for row in rows for seen in row.observations.values() if seen.key == key), "") or None
    )
    if finding.test:
        finding.message += f", in {finding.test}"
