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
from gradsleuth.report.unified_diff import diff_lines
from gradsleuth.results import phrases, summary
from gradsleuth.results.findings import Agreement, Finding, Findings, Fix, ScriptResult
from gradsleuth.scheduling.folder import ResultFolder

_STYLES = {
    **dict.fromkeys(("fault", "first fault"), "bold red"),
    **dict.fromkeys(("differs", "partly checked", "not checked", "incomplete"), "bold yellow"),
    **dict.fromkeys(("no fault found", "no new fault", "identical", "patch"), "bold green"),
    "note": "cyan",
}
_DIFF_STYLES = {"added": "green", "removed": "red", "place": "dim", "": ""}
_SCRIPTS_SHOWN = 60


def _explanation(finding: Finding) -> Iterator[str]:
    if finding.place:
        yield f"{finding.place}    {finding.code or ''}" + (f"    (layer {finding.layer})" if finding.layer else "")
    yield finding.evidence
    yield from (f"It leads to: {consequence}." for consequence in finding.consequences)
    yield from (f"Tried {cure.setting}: {cure.result}." for cure in finding.cures)
    if not finding.fix:
        yield summary.advice(finding)
    if finding.cured_in:
        yield f"These variants do not have it: {', '.join(finding.cured_in)}."
    if finding.why_no_patch:
        yield f"No patch: {finding.why_no_patch}"
    if finding.witness:
        yield f"Weights at which the step fails: {finding.witness}"
    if finding.reproducer:
        yield f"Reproducer: {finding.reproducer}"


def as_text(finding: Finding) -> str:
    return "\n  ".join([finding.message, *_explanation(finding)])


def _harmless(text: str) -> str:
    """Scripts supply some of the text, so markup and control characters are never interpreted."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


class Printer:
    def __init__(self) -> None:
        self._console = Console(highlight=False)

    def line(self, text: str = "", label: str = "", indent: int = 0, style: str = "") -> None:
        plain = _harmless(text)
        gap = "  " if label and plain else ""
        line = Text.assemble((label + gap, _STYLES.get(label, "bold")), (plain, style))
        if self._console.is_terminal and indent:
            self._console.print(Padding(line, (0, 0, 0, indent), expand=False))
        else:
            self._console.print(Text(" " * indent) + line, soft_wrap=True)

    def finding(self, finding: Finding, brief: bool) -> None:
        is_an_aside = finding.severity == "note" and not (
            finding.facts.get("likely_cause") or finding.curves or finding.fix
        )
        if brief or is_an_aside:
            where = f" ({finding.place})" if finding.place else ""
            self.line(f"{finding.message}{where}", finding.severity, 2)
            if finding.fix:
                self.line(finding.fix.title, "patch", 2)
            return
        self.line(finding.message, finding.severity, 2)
        for number, text in enumerate(_explanation(finding)):
            self.line(text, indent=4, style="bold" if number == 0 and finding.place else "")
        if finding.fix:
            self.patch(finding.fix)

    def diff(self, diff: str) -> None:
        for kind, text in diff_lines(diff):
            code = "\t".join(map(_harmless, text.split("\t")))
            self._console.print(Text(f"    {code}", _DIFF_STYLES[kind]), soft_wrap=True)

    def patch(self, fix: Fix) -> None:
        self.line(fix.title, "patch", 2)
        self.diff(fix.diff)
        self.line(fix.result, indent=4)
        if fix.command:
            self._console.print(Text(f"    To apply it: {_harmless(fix.command)}"), soft_wrap=True)

    def agreement(self, agreement: Agreement, brief: bool = False, name: str = "new") -> None:
        parting = agreement.parting
        if parting or agreement.verdict == "agrees":
            self.line(f"It {agreement.sentence}.", indent=2)
        if brief:
            return
        if parting:
            for who, spot in ((agreement.reference, parting.old), (name, parting.new)):
                where = f"{spot.site.file}:{spot.site.line}" if spot.site else "line unknown"
                op = f"    (op {spot.op})" if spot.op else ""
                self.line(f"{who}: {where}    {spot.code}{op}".rstrip(), indent=4, style="bold")
            if parting.detail:
                self.line(parting.detail, indent=4)
        for remark in agreement.remarks:
            self.line(remark, indent=4)

    def heading(self, script: ScriptResult) -> None:
        words = [summary.STATES[state] for state in summary.states_of(script)]
        words = ["no fault found", *words] if words == ["partly checked"] else words
        states = Text(", ").join(Text(word, _STYLES[word]) for word in words)
        self._console.print(Text.assemble((_harmless(script.name), "bold"), "  ", states), soft_wrap=True)

    def script(self, script: ScriptResult, brief: bool) -> None:
        self.heading(script)
        if loops := summary.loops(script):
            others = f" The report has {phrases.count(len(loops) - 1, 'more loop')}." if loops[1:] else ""
            self.line(loops[0].sentence + others, indent=2)
        for finding in script.faults if brief else script.findings:
            if finding.severity == "fault" or not (finding.is_a_difference or summary.is_routine(finding)):
                self.finding(finding, brief)
        for finding in script.ignored:
            if finding.accepted:
                self.line(f"{finding.message} ({finding.place or 'line unknown'})", "in the baseline", 2)
        if script.agreement:
            self.agreement(script.agreement, brief, script.variant)
        for gap in summary.gaps(script):
            self.line(gap, "incomplete", 2)
        if untested := summary.untested_fault(script):
            self.line(untested, indent=2, style="yellow")
        for expectation in script.expectations:
            if expectation.result == "not_met":
                self.line(f"scenario.yaml predicts otherwise: {expectation.reason}", "!", 2)
        for finding in script.faults:
            if finding.unexpected:
                self.line(f"scenario.yaml does not predict {finding.symptom}", "!", 2)
        if not brief:
            left_out = " ".join(line for line in script.coverage if line.startswith(("Left out", "Skipped")))
            for line in filter(None, (script.scope, left_out)):
                self.line(line, indent=2, style="dim")


def print_early(fault: Finding, script: str) -> None:
    Printer().line(secrets.mask(f"{fault.message} ({fault.place or script}). The check goes on."), "first fault")
    sys.stdout.flush()


def print_summary(folder: ResultFolder, brief: bool) -> Findings:
    findings = Findings.model_validate_json(folder.findings.read_bytes())
    printer, scripts = Printer(), findings.scripts
    surveyed = Details.model_validate_json(folder.details.read_bytes()).surveyed if folder.has_survey else []
    if surveyed:
        for script in scripts:
            for finding in script.findings:
                why = f". {finding.advice}" if finding.severity == "note" else ""
                printer.line(finding.message + why, finding.severity)
    else:
        # With too many to read, the faults come first.
        shown = scripts if len(scripts) <= _SCRIPTS_SHOWN else sorted(scripts, key=lambda script: not script.faults)
        for script in shown[:_SCRIPTS_SHOWN]:
            printer.script(script, brief)
    is_short = len(scripts) == 1 and summary.state_of(scripts[0]) == "checked" and not surveyed
    if not is_short:
        printer.line()
    for reason in summary.gpu_gaps(scripts):
        printer.line(f"N{reason[1:].rstrip('.')}.", style="yellow")
    if risks := summary.gpu_risks(scripts):
        printer.line(risks, style="dim")
    for tally in survey_table.tallies(surveyed):
        printer.line(tally.sentence)
    if not (surveyed or is_short):
        printer.line(f"{summary.headline(scripts)}. {summary.tally(scripts)}".strip(), style="bold")
    if expectations := summary.expectations(scripts):
        printer.line(expectations)
    printer.line(f"Report: {folder.report}")
    return findings


def print_diff(diff: Diff, page: str) -> None:
    printer = Printer()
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
                f"the gradient, in {len(script.drifts)} of {phrases.count(script.compared, 'setting')}; "
                f"at most {phrases.size(worst.relative)} ({worst.setting})",
                "changed",
                2,
            )
        elif script.compared:
            covered = f", in {phrases.steps(script.steps)}" if script.steps else ""
            printer.line(f"the gradient, in {phrases.count(script.compared, 'setting')}{covered}", "identical", 2)
        for reason in script.incomparable:
            printer.line(reason, "not compared", 2)
    printer.line()
    printer.line(diff.tally)
    printer.line(f"Report: {page}")
