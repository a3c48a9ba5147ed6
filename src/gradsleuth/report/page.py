"""`report.html`: one file that works offline."""

import base64
import csv
import gzip
import io
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePath

from gradsleuth.aggregation import bug_report
from gradsleuth.aggregation.details import Details, ScenarioDetails, ScriptDetails
from gradsleuth.config.axes import AXES
from gradsleuth.records.store import write_atomically
from gradsleuth.report import figures, html, labels
from gradsleuth.report.figures import Figure
from gradsleuth.report.survey_page import SurveyTable
from gradsleuth.results import summary
from gradsleuth.results.findings import Findings, ScriptResult
from gradsleuth.scheduling.folder import ResultFolder

_SCENARIOS_WITH_FIGURES = 12
_EMBEDDED_RUNS = 100_000


@dataclass
class Section:
    """A scenario, as the page shows it."""

    about: ScenarioDetails
    scripts: list[tuple[ScriptResult, ScriptDetails]]
    figures: list[Figure] = field(default_factory=list)

    @property
    def rank(self) -> tuple[int, bool, bool]:
        """By the worst of its variants."""
        return min(_rank(result) for result, _ in self.scripts)

    @property
    def worst_first(self) -> list[tuple[ScriptResult, ScriptDetails]]:
        return sorted(self.scripts, key=lambda script: _rank(script[0]))

    @property
    def columns(self) -> dict[str, list[str]]:
        cells = [cell for _, script in self.scripts for cell in script.cells]
        values = {axis: list(dict.fromkeys(cell.value for cell in cells if cell.axis == axis)) for axis in AXES}
        return {axis: shown for axis, shown in values.items() if shown}

    @property
    def footnotes(self) -> list[str]:
        return list(dict.fromkeys(cell.why for _, script in self.scripts for cell in script.cells if cell.why))

    @property
    def reference(self) -> ScriptDetails | None:
        return next((script for _, script in self.scripts if script.variant == self.about.reference), None)


def needs_attention(result: ScriptResult) -> bool:
    """Whether there is more to say than that nothing was found, and that there was no GPU."""
    accepted = any(finding.accepted for finding in result.ignored)
    return bool(
        result.faults
        or summary.main_notes(result)
        or accepted
        or summary.gaps(result)
        or summary.untested_fault(result)
    )


def _rank(result: ScriptResult) -> tuple[int, bool, bool]:
    state = list(summary.STATES).index(summary.state_of(result))
    return state, not summary.untested_fault(result), not needs_attention(result)


def write_report(folder: ResultFolder) -> None:
    findings = Findings.model_validate_json(folder.findings.read_bytes())
    details = Details.model_validate_json(folder.details.read_bytes())
    results = {(script.scenario, script.variant): script for script in findings.scripts}
    sections = [
        Section(scenario, [(results[scenario.name, script.variant], script) for script in scenario.scripts])
        for scenario in details.scenarios
    ]
    sections.sort(key=lambda section: section.rank)

    def text_of(path: str, name: str) -> str:
        file = (folder.root / path).with_name(name)
        return file.read_bytes().decode(errors="replace") if file.is_file() else ""

    shared = {
        "scripts": findings.scripts,
        "date": max(filter(None, (scenario.date for scenario in details.scenarios)), default=None),
        "provenance": _provenance(details),
        "patch_file": lambda path: {PurePath(path).name: text_of(path, PurePath(path).name)},
        "take_aways": lambda path: {name: text_of(path, name) for name in (bug_report.SCRIPT, bug_report.REPORT)},
    }
    if details.surveyed:
        write_atomically(folder.report, html.render("survey.html", table=SurveyTable(details.surveyed), **shared))
        return
    for section in sections[:_SCENARIOS_WITH_FIGURES]:
        section.figures = figures.of_scenario(section.scripts)
    cells = [cell for section in sections for _, script in section.scripts for cell in script.cells]
    page = html.render(
        "report.html",
        sections=sections,
        listed=sorted(
            ((one, result) for one in sections for result, _ in one.scripts), key=lambda pair: _rank(pair[1])
        ),
        needs_attention=needs_attention,
        on_a_gpu=any(cell.ran for cell in cells if cell.axis == "device" and cell.value != "cpu"),
        varied=[
            labels.axis(axis)
            for axis in AXES
            if len({cell.value for cell in cells if cell.axis == axis and cell.ran}) > 1
        ],
        runs=_packed_runs(folder),
        without_figures=max(0, len(sections) - _SCENARIOS_WITH_FIGURES),
        **shared,
    )
    write_atomically(folder.report, page)


def _provenance(details: Details) -> dict[str, list[str]]:
    merged: dict[str, dict[str, None]] = defaultdict(dict)
    for script in (script for scenario in details.scenarios for script in scenario.scripts):
        for name, values in script.provenance.items():
            merged[name] |= dict.fromkeys(values)
    return {name: list(values)[:20] for name, values in merged.items() if name != "script_digest"}


@dataclass
class PackedRuns:
    data: str
    shown: int
    total: int


def _packed_runs(folder: ResultFolder) -> PackedRuns:
    packed = io.BytesIO()
    with folder.runs.open(encoding="utf-8", newline="") as table:
        rows = csv.reader(table)
        with (
            gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as zipped,
            io.TextIOWrapper(zipped, "utf-8", newline="") as text,
        ):
            writer, shown = csv.writer(text, lineterminator="\n"), -1
            for row in itertools.islice(rows, _EMBEDDED_RUNS + 1):
                writer.writerow(row)
                shown += 1
        return PackedRuns(base64.b64encode(packed.getvalue()).decode(), shown, shown + sum(1 for _ in rows))
