"""The `aggregate` stage: runs and diagnoses in, the result files out. One scenario is in memory at a time."""

from collections.abc import Iterable
from pathlib import Path

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis import diagnose, job
from gradsleuth.diagnosis.lab import Archive
from gradsleuth.plan.folder import ResultFolder
from gradsleuth.probe.store import write_atomically
from gradsleuth.results.findings import Findings, ScriptResult
from gradsleuth.results.stored import StoredScenario
from gradsleuth.verdicts import bug_report, details, tables
from gradsleuth.verdicts.verdict import Verdict, judge


def write_results(folder: ResultFolder, plan_files: Iterable[Path]) -> None:
    scripts: list[ScriptResult] = []
    scenarios: list[details.ScenarioDetails] = []
    csv: list[str] = []
    bug_report.remove_earlier(folder)
    for plan_file in plan_files:
        stored = StoredScenario(plan_file)
        verdicts = _verdicts(stored, plan_file.parent / "jobs")
        details.distances_between_variants(stored, verdicts)
        scenarios.append(details.of_scenario(stored, verdicts))
        for verdict in verdicts:
            bug_report.write(folder, verdict)
            scripts.append(verdict.result)
            csv.append(tables.to_csv(tables.runs_of(verdict), header=not csv))
    write_atomically(folder.runs, "".join(csv))
    write_atomically(folder.details, details.Details(scenarios=scenarios).model_dump_json())
    write_atomically(
        folder.findings, Findings(symptoms=list(SYMPTOMS), scripts=scripts).model_dump_json(indent=1) + "\n"
    )


def _verdicts(stored: StoredScenario, jobs: Path) -> list[Verdict]:
    files = {place: jobs / place.slug / "diagnosis.json" for place in stored.places}
    written = {
        place: job.BY_VARIANT.validate_json(file.read_bytes()) for place, file in files.items() if file.is_file()
    }
    archive, verdicts = Archive(stored.shards), []
    for script in stored.plan.scripts:
        subjects, diagnoses = job.subjects_of(stored, script, archive.ask), []
        for subject in subjects:
            diagnosis = written.get(subject.place, {}).get(script.variant)
            if diagnosis is None or diagnosis.basis != diagnose.basis_of(subject):
                # Its job was lost. The runs and the stored answers still show some faults, and the rest is a gap.
                diagnosis = diagnose.joined(subject, [diagnose.look_for(name, subject) for name in diagnose.MODULES])
            subject.measures = diagnosis.measures
            diagnoses.append(diagnosis)
        verdicts.append(judge(stored, script, subjects, diagnoses))
    return verdicts
