"""Compares a variant's findings with those that its scenario expects."""

from gradsleuth.config.scenario import Expectation
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.findings import ExpectationResult, ScriptResult
from gradsleuth.results.rows import Row


def _selected(expectation: Expectation, rows: list[Row]) -> set[str]:
    when = expectation.when.given()
    return {
        row.id
        for row in rows
        if row.usable and all(any(row.has(axis, v) for v in values) for axis, values in when.items())
    }


def check(expected: list[Expectation], rows: list[Row], findings: list[Diagnosed]) -> list[ExpectationResult]:
    results = []
    for expectation in expected:
        selected = _selected(expectation, rows)
        shown = {finding.symptom for finding in findings if finding.run_ids & selected}
        misses = [f"{symptom} was not found" for symptom in expectation.present if symptom not in shown]
        misses += [f"{symptom} was found" for symptom in expectation.absent if symptom in shown]
        results.append(
            ExpectationResult(
                when=expectation.when.given(),
                present=expectation.present,
                absent=expectation.absent,
                result="not_tested" if not selected else "not_met" if misses else "met",
                reason="; ".join(misses) if selected else "no such run took place",
            )
        )
    return results


def mark_unexpected(expected: list[Expectation], rows: list[Row], findings: list[Diagnosed]) -> None:
    for finding in findings:
        listed = any(finding.symptom in e.present and finding.run_ids & _selected(e, rows) for e in expected)
        finding.unexpected = finding.severity == "fault" and not listed


def link_cures(variants: list[ScriptResult]) -> None:
    """A variant cures a symptom if the scenario expects it to be free of it, and the runs bore that out."""
    for finding in (finding for variant in variants for finding in variant.findings):
        finding.cured_in = [other.variant for other in variants if _is_free_of(other, finding.symptom)]


def _is_free_of(variant: ScriptResult, symptom: str) -> bool:
    """One that computes something else than the scenario's reference is no cure."""
    shown = any(symptom in one.absent and one.result == "met" and not one.when for one in variant.expectations)
    differs = any(finding.is_a_difference for finding in (*variant.findings, *variant.ignored))
    return shown and not differs and not variant.faults
