"""What every format says: each finding and each gap, with its place in the repository."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gradsleuth.records import Script
from gradsleuth.report import terminal
from gradsleuth.report.unified_diff import diff_lines
from gradsleuth.results import summary
from gradsleuth.results.findings import Finding, Findings, ScriptResult, Unchecked
from gradsleuth.scheduling.study import Study, repository_root

NOT_CHECKED = "not_checked"
# A `failure` or a `gap` gives the command its exit code. A `warning` is a fault that does not, as in `compare`.
Kind = Literal["failure", "gap", "warning", "note", "accepted", "ignored"]


@dataclass
class Item:
    kind: Kind
    rule: str
    message: str
    path: str | None  # From the top of the repository, which it never leaves.
    line: int | None
    text: str  # All that the terminal says of it.
    finding: Finding | None = None

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.path, self.line) if part)


@dataclass
class Verdict:
    headline: str
    report: str
    scripts: dict[str, list[Item]]

    @property
    def items(self) -> list[Item]:
        return [item for items in self.scripts.values() for item in items]


def collect(study: Study, findings: Findings, fails: Callable[[Finding], bool]) -> Verdict:
    root, results = repository_root(), study.folder.root.resolve()
    shown = results.relative_to(root) if results.is_relative_to(root) else results
    scripts = {
        one.name: list(_items(one, study.script(one.scenario, one.variant), root, shown, fails))
        for one in findings.scripts
    }
    return Verdict(summary.headline(findings.scripts), str(shown / study.folder.report.name), scripts)


def _items(
    result: ScriptResult, script: Script, root: Path, results: Path, fails: Callable[[Finding], bool]
) -> Iterator[Item]:
    def of_finding(kind: Kind, finding: Finding) -> Item:
        files = {name: getattr(finding, name) for name in ("patch", "reproducer", "witness")}
        shown = finding.model_copy(update={name: file and str(results / file) for name, file in files.items()})
        lines = [line.strip() for line in terminal.as_text(shown).splitlines() if line.strip()]
        if shown.fix:
            lines.append(f"Tried patch: {shown.fix.title} ({shown.patch})")
            lines += [text for _, text in diff_lines(shown.fix.diff)]
        rule = f"{finding.symptom}:{finding.cause}"
        return Item(kind, rule, finding.message, *_place(finding, script, root), "\n".join(lines), shown)

    for finding in result.findings:
        yield of_finding("failure" if fails(finding) else "warning" if finding.severity == "fault" else "note", finding)
    for finding in result.ignored:
        yield of_finding("accepted" if finding.accepted else "ignored", finding)
    gaps = {gap.reason: gap for gap in reversed(result.unchecked)}
    if not gaps and result.status != "checked":
        gaps[result.own_reason] = Unchecked(what="", reason="")
    for reason, gap in reversed(gaps.items()):
        message = f"{result.name} was not fully checked: {reason}"
        yield Item("gap", NOT_CHECKED, message, *_place(gap, script, root), message)


def _place(where: Finding | Unchecked, script: Script, root: Path) -> tuple[str | None, int | None]:
    """A line outside the repository is put on the script as a whole, and one in a cell on the whole notebook."""
    folder = Path(script.path).parent
    itself = script.entry if script.module else script.path
    for file, line in ((where.file, None if where.cell else where.line), (itself, None)):
        path = Path(os.path.realpath(folder / (file or "")))
        if path.is_file() and path.is_relative_to(root) and "site-packages" not in path.parts:
            return str(path.relative_to(root)), line
    return None, None
