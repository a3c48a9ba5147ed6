"""The summary in the terminal."""

import re
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gradsleuth.aggregation import survey_table
from gradsleuth.aggregation.details import Details
from gradsleuth.aggregation.diff import Diff
from gradsleuth.records import secrets
from gradsleuth.results import phrases, summary
from gradsleuth.results.findings import Agreement, Finding, Findings, ScriptResult
from gradsleuth.scheduling.folder import ResultFolder

_STYLES = {
    **dict.fromkeys(("fault", "first fault"), "bold red"),
    **dict.fromkeys(("differs", "partly checked", "not checked"), "bold yellow"),
    **dict.fromkeys(("no fault found", "same bits"), "bold green"),
    "note": "cyan",
}
_SCRIPTS_SHOWN = 60


def _explanation(finding: Finding) -> Iterator[str]:
    if finding.place:
        yield f"{finding.place}    {finding.code or ''}" + (f"    (layer {finding.layer})" if finding.layer else "")
    yield finding.evidence
    yield from (f"It leads to: {consequence}." for consequence in finding.consequences)
    yield from (f"Tried {cure.setting}: {cure.result}." for cure in finding.cures)
    yield summary.advice(finding)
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
        gap = "  " if label and plain else ""
        line = Text.assemble((label + gap, _STYLES.get(label, "bold")), (plain, style))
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

    def agreement(self, agreement: Agreement, brief: bool = False) -> None:
        parting = agreement.parting
        if parting:
            self.line(f"it {agreement.sentence}", "differs", 2)
        elif agreement.verdict == "agrees":
            self.line(f"It {agreement.sentence}.", indent=2)
        if brief:
            return
        if parting:
            for who, spot in ((agreement.reference, parting.old), ("this one", parting.new)):
                where = f"{spot.site.file}:{spot.site.line}" if spot.site else "line unknown"
                op = f", op {spot.op}" if spot.op else ""
                self.line(f"{where} in {who}{op}", indent=4, style="bold")
            if parting.detail:
                self.line(parting.detail, indent=4)
        for remark in agreement.remarks:
            self.line(remark, indent=4)

    def script(self, script: ScriptResult, brief: bool) -> None:
        self.line(script.name, style="bold")
        for finding in script.faults if brief else script.findings:
            if finding.severity == "fault" or not finding.is_a_difference:
                self.finding(finding, brief)
        if script.agreement:
            self.agreement(script.agreement, brief)
        if script.own_reason:
            self.line(script.own_reason, summary.STATES[script.status], 2)
        elif summary.state_of(script) == "checked":
            self.line(label=summary.STATES["checked"], indent=2)
        for line in script.loss_lines:
            self.line(line, indent=2)
        if not (brief or script.faults):
            for line in script.measured:
                self.line(line, indent=2, style="dim")
        for expectation in script.expectations:
            if expectation.result == "not_met":
                self.line(f"expectation not met: {expectation.reason}", "!", 2)
        for finding in script.faults:
            if finding.unexpected:
                self.line(f"no expectation lists {finding.symptom}", "!", 2)
        if not brief:
            for line in script.coverage + [text for text in script.not_tested if "not compared" in text]:
                self.line(line, indent=2, style="dim")


def print_early(fault: Finding, script: str) -> None:
    _Printer().line(secrets.mask(f"{fault.message} ({fault.place or script}). The check goes on."), "first fault")
    sys.stdout.flush()


def print_summary(folder: ResultFolder, brief: bool) -> Findings:
    findings = Findings.model_validate_json(folder.findings.read_bytes())
    printer, scripts = _Printer(), findings.scripts
    surveyed = Details.model_validate_json(folder.details.read_bytes()).surveyed if folder.has_survey else []
    if surveyed:
        for script in scripts:
            for fault in script.faults:
                printer.line(fault.message, "fault")
    else:
        # With too many to read, the faults come first.
        shown = scripts if len(scripts) <= _SCRIPTS_SHOWN else sorted(scripts, key=lambda script: not script.faults)
        for script in shown[:_SCRIPTS_SHOWN]:
            printer.script(script, brief)
    printer.line()
    for reason in summary.gpu_gaps(scripts):
        printer.line(f"N{reason[1:].rstrip('.')}.", style="yellow")
    for tally in survey_table.tallies(surveyed):
        printer.line(tally.sentence)
    if not surveyed:
        printer.line(f"{summary.headline(scripts)}.", style="bold")
    printer.line(f"{summary.runs(scripts)}. {summary.expectations(scripts)}".strip())
    printer.line(f"Report: {folder.report}")
    return findings


def print_diff(diff: Diff, page: str) -> None:
    printer = _Printer()
    for script in diff.telling:
        printer.line(script.name, style="bold")
        for label, findings in (("new", script.new), ("fixed", script.fixed), ("unchanged", script.unchanged)):
            for finding in findings:
                printer.line(f"{finding.message} ({finding.place or 'line unknown'})", label, 2)
        if script.agreement:
            printer.agreement(script.agreement)
        if script.drifts:
            worst = script.drifts[0]
            printer.line(
                f"{len(script.drifts)} of {script.compared} settings, "
                f"and {worst.setting} moved most, {phrases.size(worst.relative)}",
                "drifted",
                2,
            )
        elif script.compared:
            covered = f", in {phrases.steps(script.steps)}" if script.steps else ""
            printer.line(f"in {phrases.count(script.compared, 'setting')}{covered}", "same bits", 2)
        for reason in script.incomparable:
            printer.line(reason, "not compared", 2)
    printer.line()
    printer.line(diff.tally)
    printer.line(f"Report: {page}")
