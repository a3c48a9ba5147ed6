"""Before a study starts: removes what is stale or damaged from its result folder, so that Snakemake redoes it.

Snakemake alone would not. It takes any file for whole, and looks no further once its targets exist.
"""

import dataclasses
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gradsleuth.records import PlannedRun, Script, store
from gradsleuth.runner import scratch, stamps
from gradsleuth.runner.reads import reuse
from gradsleuth.scheduling import receipts, revisions
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import Execution, ScenarioPlan, Slug, Study

_REASONS_SHOWN = 5


@dataclass
class Invalidation:
    reused: int = 0
    changes: list[str] = field(default_factory=list)
    damage: list[Path] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        lines = self.changes[:_REASONS_SHOWN]
        if self.damage:
            others = f" and {len(self.damage) - 1} more" if self.damage[1:] else ""
            lines.append(f"Stored results were cut or missing ({self.damage[0]}{others}), so that part is done again.")
        if self.reused:
            lines.append(f"Stored runs reused, because nothing that they read has changed: {self.reused:,}.")
        return lines


def prepare(study: Study, fresh: bool = False) -> Invalidation:
    """The folder must have been claimed. With `fresh`, nothing that is stored for its scenarios is kept."""
    digests = stamps.digests_of_variables(os.environ)
    os.environ[stamps.DIGESTS] = json.dumps(digests)
    scratch.sweep()
    folder, outcome = study.folder, Invalidation()
    for partial in (*folder.root.glob(".*.????????.partial"), *folder.data.glob("scenarios/**/.*.partial")):
        partial.unlink(missing_ok=True)
    if fresh:
        for slug in study.scenarios:
            scratch.remove(folder.scenario(slug))
    up_to_date = [_Scenario(study, slug, outcome).prepare(digests) for slug in study.scenarios]
    if not (all(up_to_date) and _results_are_whole(study, outcome)):
        for result in (folder.report, folder.findings, folder.runs, folder.details, _sizes_file(folder)):
            result.unlink(missing_ok=True)
    return outcome


def note_results(folder: ResultFolder, slugs: list[str], reproducers: list[Path]) -> None:
    files = [folder.findings, folder.runs, folder.details, *reproducers]
    sizes = {str(file.relative_to(folder.root)): _size(file) for file in files}
    store.write_atomically(_sizes_file(folder), json.dumps({"scenarios": slugs, "sizes": sizes}))


def _sizes_file(folder: ResultFolder) -> Path:
    return folder.data / "sizes.json"


def _results_are_whole(study: Study, outcome: Invalidation) -> bool:
    folder, noted = study.folder, _json_in(_sizes_file(study.folder))
    if not noted or noted["scenarios"] != list(study.scenarios):
        return False
    cut = [folder.root / name for name, size in noted["sizes"].items() if _size(folder.root / name) < size]
    if not _size(folder.report) or not folder.report.read_bytes().rstrip().endswith(b"</html>"):
        cut.append(folder.report)
    outcome.damage += cut
    return not cut and _json_in(folder.findings) is not None


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _json_in(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None


class _Scenario:
    """Checks one scenario's files in the order in which they are made: revisions, plan, runs and diagnoses."""

    def __init__(self, study: Study, slug: str, outcome: Invalidation) -> None:
        self._study, self._slug, self._outcome = study, slug, outcome
        self._folder = study.folder.scenario(slug)
        self._plan_file, self._jobs = self._folder / "plan.json", self._folder / "jobs"

    def prepare(self, digests: Mapping[str, str]) -> bool:
        """Tells whether all of its work is done."""
        if not self._folder.exists():
            for script in self._study.scripts(self._slug):
                revisions.renew(self._folder, script)
            return False
        for script in self._study.scripts(self._slug):  # Another command may have run while we waited for the folder.
            script.revision = revisions.current(self._folder, script)
        earlier = self._earlier_plan()
        # Snakemake has not yet settled how jobs are run. If that differs, it plans again by itself.
        execution = Execution(earlier.cluster, earlier.retries) if earlier else Execution()
        plan = self._study.plan(self._slug, execution)
        planned = plan.runs + self._requested_runs(plan)
        runs = reuse.whole_runs(self._folder / "shards", {run.key for run in planned})
        for script in self._study.scripts(self._slug):
            needed = {runs[run.key].reads for run in planned if run.variant == script.variant and run.key in runs}
            reason = revisions.why_stale(self._folder, script, needed - {""}, digests) if script.revision else None
            if reason:
                self._outcome.changes.append(f"{plan.shown_paths[script.variant]} runs again: {reason}.")
            elif not script.revision and earlier and self._differs_only_in_revision(script, earlier):
                self._outcome.damage.append(self._folder / "reads")
            if reason or not script.revision:
                revisions.renew(self._folder, script)
        plan = self._study.plan(self._slug, execution)
        final = {key for key, run in runs.items() if not reuse.says_nothing_final(run, plan.limits.timeout)}
        final &= {run.key for run in plan.runs + self._requested_runs(plan)}
        self._outcome.reused += sum(runs[key].outcome != "skipped" for key in final)
        if earlier is None or plan.model_dump_json() != earlier.model_dump_json():
            shutil.rmtree(self._jobs, ignore_errors=True)
            self._plan_file.unlink(missing_ok=True)
            return False
        return self._diagnoses_are_whole(self._places_with_runs_to_do(plan, set(runs), final), final)

    def _requested_runs(self, plan: ScenarioPlan) -> list[PlannedRun]:
        """Those of earlier diagnoses that would still get the same key."""
        scripts = {script.variant: script for script in plan.scripts}
        runs = (run for place in self._study.places for run in receipts.requested_runs(self._folder, place))
        return [run for run in runs if run.variant in scripts and run.key == plan.key_of(scripts[run.variant], run)]

    def _places_with_runs_to_do(self, plan: ScenarioPlan, stored: set[str], final: set[str]) -> set[Slug]:
        """It also marks the jobs of those runs as not done."""
        if any(receipts.run_marker(self._folder, run.job).exists() for run in plan.runs if run.key not in stored):
            self._outcome.damage.append(self._folder / "shards")
        unfinished = {run.job for run in plan.runs if run.key not in final}
        for job in unfinished:
            receipts.run_marker(self._folder, job).unlink(missing_ok=True)
        return {job.rpartition(".")[0] for job in unfinished}

    @staticmethod
    def _differs_only_in_revision(script: Script, earlier: ScenarioPlan) -> bool:
        return any(one.revision and dataclasses.replace(one, revision="") == script for one in earlier.scripts)

    def _earlier_plan(self) -> ScenarioPlan | None:
        try:
            return ScenarioPlan.model_validate_json(self._plan_file.read_bytes())
        except (OSError, ValidationError):
            if self._plan_file.exists() or self._jobs.exists():
                self._outcome.damage.append(self._plan_file)
            return None

    def _diagnoses_are_whole(self, unfinished: set[Slug], runs: set[str]) -> bool:
        """Removes the others. The comparisons of places depend on every diagnosis."""
        answers = len({key for key, _ in store.stored_lines(self._folder / "shards", "answers")})
        places = self._study.places
        diagnoses = {place: receipts.diagnosis_file(self._folder, place) for place in places}
        stale = [
            file for place, file in diagnoses.items() if place in unfinished or not self._is_whole(file, answers, runs)
        ]
        if len(places) > 1:
            comparisons = [receipts.comparison_file(self._folder, place) for place in places]
            if stale or not all(self._is_whole(file, answers, runs) for file in comparisons):
                stale += comparisons
        for file in stale:
            file.unlink(missing_ok=True)
            if receipt := receipts.read(file):
                receipts.write(file, receipts.Receipt(runs=receipt.runs))
        return not stale

    def _is_whole(self, output: Path, answers: int, runs: set[str]) -> bool:
        receipt = receipts.read(output)
        if receipt and receipt.answers is None:
            return False  # Unfinished, which is no damage.
        has_its_parts = receipt and (receipt.answers or 0) <= answers and all(run.key in runs for run in receipt.runs)
        if has_its_parts and _json_in(output) is not None:
            return True
        if output.exists() or (receipt and self._study.folder.report.exists()):
            self._outcome.damage.append(output)
        return False
