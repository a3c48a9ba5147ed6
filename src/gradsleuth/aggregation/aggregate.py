"""The `aggregate` stage: runs and diagnoses in, the result files out. One scenario is in memory at a time."""

import contextlib
import dataclasses
import traceback
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from gradsleuth.aggregation import bug_report, details, survey_table, tables
from gradsleuth.aggregation.verdict import Verdict, judge
from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis import diagnose, job, survey, triage
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Archive
from gradsleuth.records import Script, own_failure, secrets
from gradsleuth.records.store import write_atomically
from gradsleuth.results.findings import Findings, ScriptResult, Surveyed
from gradsleuth.results.rows import LOST, Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling import invalidation
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import Place
from gradsleuth.survey.inputs import REGISTRY


def write_results(folder: ResultFolder, plan_files: Iterable[Path], why_missing: str = LOST) -> None:
    scripts: list[ScriptResult] = []
    scenarios: list[details.ScenarioDetails] = []
    csv: list[str] = []
    surveyed: list[Surveyed] = []
    plan_files = list(plan_files)
    bug_report.remove_earlier(folder)
    for plan_file in plan_files:
        stored = StoredScenario(plan_file, why_missing=why_missing)
        verdicts = _verdicts(folder, stored, plan_file.parent / "jobs")
        if stored.plan.scenario.file.survey:
            surveyed += survey_table.cells_of(verdicts)
            verdicts = [verdict for verdict in verdicts if verdict.script.variant != REGISTRY]
        scenarios.append(_details(stored, verdicts))
        for verdict in verdicts:
            scripts.append(verdict.result)
            csv.append(tables.to_csv(tables.runs_of(verdict), header=not csv))
    secrets.Masker().all_in([scripts, scenarios, surveyed])
    write_atomically(folder.runs, "".join(csv))
    if surveyed:
        write_atomically(folder.survey, tables.to_csv(survey_table.as_frame(surveyed), header=True))
    elif folder.has_survey:
        folder.survey.unlink()
    write_atomically(folder.details, details.Details(scenarios=scenarios, surveyed=surveyed).model_dump_json())
    write_atomically(
        folder.findings, Findings(symptoms=list(SYMPTOMS), scripts=scripts).model_dump_json(indent=1) + "\n"
    )
    codes = [folder.root / found.reproducer for script in scripts for found in script.findings if found.reproducer]
    reproducers = [*codes, *(code.with_name(bug_report.REPORT) for code in codes), *[folder.survey] * bool(surveyed)]
    invalidation.note_results(folder, [plan_file.parent.name for plan_file in plan_files], reproducers)


def _verdicts(folder: ResultFolder, stored: StoredScenario, jobs: Path) -> list[Verdict]:
    """If we fail on one script, that one is not checked, and the others keep their verdicts."""
    written = {}
    for place in stored.places:
        with contextlib.suppress(FileNotFoundError, ValidationError):
            written[place] = job.BY_VARIANT.validate_json((jobs / place.slug / "diagnosis.json").read_bytes())
    archive, verdicts = Archive(stored.shards, stored.why_missing), []
    for script in stored.plan.scripts:
        try:
            verdict = _verdict(stored, script, archive, written)
            bug_report.write(folder, verdict)
        except OSError:
            raise
        except Exception as error:
            traceback.print_exc()
            rows = stored.rows[script.variant]
            rows[:] = [Row.missing(row.planned, own_failure(error)) for row in rows]
            verdict = judge(stored, script, [], [])
        verdicts.append(verdict)
    return verdicts


def _verdict(
    stored: StoredScenario, script: Script, archive: Archive, written: dict[Place, dict[str, Diagnosis]]
) -> Verdict:
    if stored.plan.scenario.file.survey:
        parts = [written.get(place, {}).get(script.variant) for place in stored.places]
        parts = [
            part or survey.judge(stored, script, at, archive) for part, at in zip(parts, stored.places, strict=True)
        ]
        return judge(stored, script, [], [], list(filter(None, parts)))
    subjects, diagnoses = [], []
    for place in stored.places:
        subject, diagnosis = (
            triage.subject_of(stored, script, place, archive),
            written.get(place, {}).get(script.variant),
        )
        if place not in written or (subject and (not diagnosis or diagnosis.basis != diagnose.basis_of(subject))):
            # Its job was lost. The runs and the stored answers still show some faults, and the rest is a gap.
            diagnosis = triage.Triage(stored, script, place, archive).conduct(diagnose.all_symptoms)
            subject = triage.subject_of(stored, script, place, archive)
        if subject and diagnosis:
            subject.measures = diagnosis.measures
            subjects.append(subject)
            diagnoses.append(diagnosis)
    return judge(stored, script, subjects, diagnoses)


def _details(stored: StoredScenario, verdicts: list[Verdict]) -> details.ScenarioDetails:
    """If we fail here, the report has the scenario's findings without its tables and figures."""
    try:
        details.distances_between_variants(stored, verdicts)
        return details.of_scenario(stored, verdicts)
    except Exception as error:
        traceback.print_exc()
        for verdict in verdicts:
            verdict.result.coverage.append(f"Left out: tables and figures, because {own_failure(error)}.")
        return details.of_scenario(stored, [dataclasses.replace(one, rows=[], subjects=[]) for one in verdicts])
