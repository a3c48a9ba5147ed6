"""The summary in the terminal."""

import re
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gradsleuth.plan.folder import ResultFolder
from gradsleuth.results import phrases
from gradsleuth.results.findings import Finding, Findings, ScriptResult
from gradsleuth.results.ledger import GPU
from gradsleuth.verdicts.diff import Diff

_STYLES = {
    "fault": "bold red",
    "first fault": "bold red",
    "note": "cyan",
    "ok": "bold green",
    "partly": "bold yellow",
    "unchecked": "bold yellow",
}
_SCRIPTS_SHOWN = 60


def _explanation(finding: Finding) -> Iterator[str]:
    if finding.place:
        yield f"{finding.place}    {finding.code or ''}" + (f"    (layer {finding.layer})" if finding.layer else "")
    yield finding.evidence
    yield from (f"It leads to: {consequence}." for consequence in finding.consequences)
    yield from (f"Tried {cure.setting}: {cure.result}." for cure in finding.cures)
    yield finding.advice + ("" if any(cure.worked for cure in finding.cures) else " (Not tried.)")
    if finding.reproducer:
        yield f"Reproducer: {finding.reproducer}"


def as_text(finding: Finding) -> str:
    return "\n  ".join([finding.message, *_explanation(finding)])


class _Printer:
    def __init__(self) -> None:
        self._console = Console(highlight=False)

    def line(self, text: str = "", label: str = "", indent: int = 0, style: str = "") -> None:
        """Scripts supply some of the text, so markup and control characters are never interpreted."""
        plain = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
        line = Text.assemble((f"{label}  " if label else "", _STYLES.get(label, "bold")), (plain, style))
        if self._console.is_terminal and indent:
            self._console.print(Padding(line, (0, 0, 0, indent), expand=False))
        else:
            self._console.print(Text(" " * indent) + line, soft_wrap=True)

    def finding(self, finding: Finding, brief: bool) -> None:
        if brief or (finding.severity == "note" and not finding.facts.get("likely_cause")):
            where = f" ({finding.place})" if finding.place else ""
            self.line(f"{finding.message}{where}", finding.severity, 2)
            return
        self.line(finding.message, finding.severity, 2)
        for number, text in enumerate(_explanation(finding)):
            self.line(text, indent=4, style="bold" if number == 0 and finding.place else "")

    def script(self, script: ScriptResult, brief: bool) -> None:
        self.line(script.name, style="bold")
        for finding in script.faults if brief else script.findings:
            self.finding(finding, brief)
        if script.status == "not_checked":
            self.line(script.reason or "", "unchecked", 2)
        elif script.own_reason:
            self.line(("" if script.faults else "no fault found; ") + script.own_reason, "partly", 2)
        elif not script.faults:
            self.line("no fault found", "ok", 2)
        for expectation in script.expectations:
            if expectation.result == "not_met":
                self.line(f"expectation not met: {expectation.reason}", "!", 2)
        for finding in script.faults:
            if finding.unexpected:
                self.line(f"no expectation lists {finding.symptom}", "!", 2)
        for line in [] if brief else [*script.coverage, *(t for t in script.not_tested if "not compared" in t)]:
            self.line(line, indent=2, style="dim")


def print_early(fault: Finding, script: str) -> None:
    _Printer().line(f"{fault.message} ({fault.place or script}). The check goes on.", "first fault")
    sys.stdout.flush()


def print_summary(folder: ResultFolder, brief: bool) -> Findings:
    findings = Findings.model_validate_json(folder.findings.read_bytes())
    printer, scripts = _Printer(), findings.scripts
    # With too many to read, the faults come first.
    shown = scripts if len(scripts) <= _SCRIPTS_SHOWN else sorted(scripts, key=lambda script: not script.faults)
    for script in shown[:_SCRIPTS_SHOWN]:
        printer.script(script, brief)
    printer.line()
    for reason in sorted({gap.reason for script in scripts for gap in script.unchecked if gap.what == GPU}):
        printer.line(reason, "partly")
    results = [expectation.result for script in scripts for expectation in script.expectations]
    tally = f"{phrases.count(sum(len(s.faults) for s in scripts), 'fault')} in {phrases.count(len(scripts), 'script')}."
    if results:
        tally += (
            f" Expectations: {results.count('met')} met, {results.count('not_met')} not met, "
            f"{results.count('not_tested')} not tested."
        )
    printer.line(tally)
    printer.line(f"Report: {folder.report}")
    return findings


def print_diff(diff: Diff, page: str) -> None:
    printer = _Printer()
    for script in diff.scripts:
        printer.line(script.name, style="bold")
        for label, findings in (("new", script.new), ("fixed", script.fixed), ("unchanged", script.unchanged)):
            for finding in findings:
                printer.line(f"{finding.message} ({finding.place or 'line unknown'})", label, 2)
        if script.drifts:
            worst = script.drifts[0]
            printer.line(
                f"{len(script.drifts)} of {script.compared} settings, "
                f"and {worst.setting} moved most, {phrases.size(worst.relative)}",
                "drifted",
                2,
            )
        elif script.compared:
            printer.line(f"the same bits in {phrases.count(script.compared, 'setting')}", "ok", 2)
        for reason in script.incomparable:
            printer.line(reason, "not compared", 2)
    printer.line()
    printer.line(diff.tally)
    printer.line(f"Report: {page}")
