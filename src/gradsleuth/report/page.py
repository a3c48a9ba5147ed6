"""`report.html`: one file that works offline."""

import base64
import csv
import gzip
import io
import itertools
from dataclasses import dataclass, field

from gradsleuth.plan.axes import AXES
from gradsleuth.plan.folder import ResultFolder
from gradsleuth.probe.store import write_atomically
from gradsleuth.report import figures, html, source
from gradsleuth.report.figures import Figure
from gradsleuth.results.findings import Findings, ScriptResult
from gradsleuth.verdicts.details import Cell, Details, ScenarioDetails, ScriptDetails

_SCENARIOS_WITH_FIGURES = 12
_EMBEDDED_RUNS = 100_000
_REPRODUCER_BYTES = 20_000


@dataclass
class Section:
    """A scenario, as the page shows it."""

    about: ScenarioDetails
    scripts: list[tuple[ScriptResult, ScriptDetails]]
    figures: list[Figure] = field(default_factory=list)

    @property
    def state(self) -> str:
        """The worst of its variants."""
        return min((state_of(result) for result, _ in self.scripts), key=_STATES.index)

    @property
    def expectations(self) -> list[str]:
        return [expectation.result for result, _ in self.scripts for expectation in result.expectations]


_STATES = ("fault", "not_checked", "partly_checked", "checked")


def state_of(result: ScriptResult) -> str:
    return "fault" if result.faults else result.status


def write_report(folder: ResultFolder) -> None:
    findings = Findings.model_validate_json(folder.findings.read_bytes())
    results = {(script.scenario, script.variant): script for script in findings.scripts}
    sections = [
        Section(scenario, [(results[scenario.name, script.variant], script) for script in scenario.scripts])
        for scenario in Details.model_validate_json(folder.details.read_bytes()).scenarios
    ]
    sections.sort(key=lambda section: _STATES.index(section.state))
    for section in sections[:_SCENARIOS_WITH_FIGURES]:
        section.figures = figures.of_scenario(section.scripts)
    cells = [cell for section in sections for _, script in section.scripts for cell in script.cells]
    page = html.render(
        "report.html",
        sections=sections,
        scripts=findings.scripts,
        columns=_columns(cells),
        gpu_gaps=_gpu_gaps(cells),
        cpu_only=not any(cell.tested for cell in cells if cell.axis == "device" and cell.value != "cpu"),
        runs=_packed_runs(folder),
        without_figures=max(0, len(sections) - _SCENARIOS_WITH_FIGURES),
        state_of=state_of,
        source=source,
        reproducer=lambda path: (
            (folder.root / path).read_text()[:_REPRODUCER_BYTES] if (folder.root / path).is_file() else ""
        ),
    )
    write_atomically(folder.report, page)


def _columns(cells: list[Cell]) -> dict[str, list[str]]:
    values = {axis: list(dict.fromkeys(cell.value for cell in cells if cell.axis == axis)) for axis in AXES}
    return {axis: shown for axis, shown in values.items() if shown}


def _gpu_gaps(cells: list[Cell]) -> list[str]:
    """Why a GPU that was asked for ran nothing, or that none was asked for."""
    gpus = [cell for cell in cells if cell.axis == "device" and cell.value != "cpu"]
    used = {cell.value for cell in gpus if cell.tested}
    gaps = dict.fromkeys(cell.reason.rstrip(".") for cell in gpus if cell.value not in used and cell.reason)
    return list(gaps)[:3] if gpus else ["no GPU was among the devices of this study"]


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
