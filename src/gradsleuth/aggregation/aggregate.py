"""The `aggregate` stage: merges the diagnoses into the result files. One scenario is in memory at a time."""

import dataclasses
import traceback
from collections.abc import Iterable

from gradsleuth.aggregation import bug_report, coverage, details, expectations, patch_files, survey_table, tables
from gradsleuth.aggregation.verdict import Verdict, merge
from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis.job import DiagnosedScenario, DiagnosedScript
from gradsleuth.records import own_failure, secrets
from gradsleuth.records.store import write_atomically
from gradsleuth.results.findings import Findings, ScriptResult, Surveyed
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling import invalidation
from gradsleuth.scheduling.folder import ResultFolder


def write_results(folder: ResultFolder, diagnosed: Iterable[DiagnosedScenario]) -> None:
    scripts: list[ScriptResult] = []
    scenarios: list[details.ScenarioDetails] = []
    csv: list[str] = []
    surveyed: list[Surveyed] = []
    bug_report.remove_earlier(folder)
    patch_files.remove_earlier(folder)
    for scenario in diagnosed:
        verdicts = [_verdict(folder, scenario.stored, script) for script in scenario.scripts]
        expectations.link_cures([verdict.result for verdict in verdicts])
        scenarios.append(_details(scenario.stored, verdicts))
        surveyed += scenario.surveyed
        for verdict in verdicts:
            scripts.append(verdict.result)
            csv.append(tables.to_csv(tables.runs_of(verdict), header=not csv))
    secrets.Masker().all_in([scripts, scenarios, surveyed])
    write_atomically(folder.runs, "".join(csv))
    reproducers = [folder.root / one.reproducer for script in scripts for one in script.findings if one.reproducer]
    more_files = reproducers + [file.with_name(bug_report.REPORT) for file in reproducers]
    named = (name for script in scripts for one in script.findings for name in (one.witness, one.patch))
    more_files += [folder.root / name for name in named if name]
    if surveyed:
        write_atomically(folder.survey, tables.to_csv(survey_table.records_of(surveyed), header=True))
        more_files.append(folder.survey)
    elif folder.has_survey:
        folder.survey.unlink()
    write_atomically(folder.details, details.Details(scenarios=scenarios, surveyed=surveyed).model_dump_json())
    write_atomically(
        folder.findings, Findings(symptoms=list(SYMPTOMS), scripts=scripts).model_dump_json(indent=1) + "\n"
    )
    invalidation.note_results(folder, [scenario.slug for scenario in scenarios], more_files)


def _verdict(folder: ResultFolder, stored: StoredScenario, diagnosed: DiagnosedScript) -> Verdict:
    """If we fail on one script, that one is not checked, and the others keep their verdicts."""
    try:
        verdict = merge(stored, diagnosed)
        verdict.result.scope = coverage.scope(verdict.subjects, bool(verdict.faults))
        bug_report.write(folder, verdict)
        patch_files.write(folder, verdict, stored.plan.notebooks.get(verdict.script.variant))
    except OSError:
        raise
    except Exception as error:
        traceback.print_exc()
        rows = stored.rows[diagnosed.script.variant]
        rows[:] = [Row.missing(row.planned, own_failure(error)) for row in rows]
        verdict = merge(stored, DiagnosedScript(diagnosed.script))
    return verdict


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
