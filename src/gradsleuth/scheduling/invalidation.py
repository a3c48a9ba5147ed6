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

from gradsleuth.records import Script, store
from gradsleuth.runner import scratch, stamps
from gradsleuth.runner.reads import reuse
from gradsleuth.scheduling import revisions
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import Execution, ScenarioPlan, Study

_DIAGNOSES = ("diagnosis.json", "traced.done")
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
    for slug in study.scenarios if fresh else ():
        scratch.remove(folder.scenario(slug))
    up_to_date = [_Scenario(study, slug, outcome).prepare(digests) for slug in study.scenarios]
    if not (all(up_to_date) and _results_are_whole(study, outcome)):
        for result in (folder.report, folder.findings, folder.runs, folder.details, _sizes_file(folder)):
            result.unlink(missing_ok=True)
    return outcome


def note_answers(diagnosis: Path, count: int | None, runs: list[str]) -> None:
    """Beside a diagnosis: the runs that it asked for, and how many answers were stored. None if one may yet be had."""
    store.write_atomically(diagnosis.with_suffix(".answers"), json.dumps({"count": count, "runs": runs}))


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
        planned = plan.runs + plan.on_demand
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
        final &= {run.key for run in plan.runs + plan.on_demand}
        self._outcome.reused += sum(runs[key].outcome != "skipped" for key in final)
        if earlier is None or plan.model_dump_json() != earlier.model_dump_json():
            shutil.rmtree(self._jobs, ignore_errors=True)
            self._plan_file.unlink(missing_ok=True)
            return False
        return self._runs_are_whole(plan, set(runs), final) & self._diagnoses_are_whole(final)

    def _runs_are_whole(self, plan: ScenarioPlan, stored: set[str], final: set[str]) -> bool:
        unfinished = {run.job for run in plan.runs if run.key not in final}
        if any(self._marker(run.job).exists() for run in plan.runs if run.key not in stored):
            self._outcome.damage.append(self._folder / "shards")
        for job in unfinished:
            self._marker(job).unlink(missing_ok=True)
            for stale in (self._marker(job).with_name(_DIAGNOSES[0]), *self._jobs.glob(f"*/{_DIAGNOSES[1]}")):
                stale.unlink(missing_ok=True)
                stale.with_suffix(".answers").unlink(missing_ok=True)
        return not unfinished

    @staticmethod
    def _differs_only_in_revision(script: Script, earlier: ScenarioPlan) -> bool:
        return any(one.revision and dataclasses.replace(one, revision="") == script for one in earlier.scripts)

    def _earlier_plan(self) -> ScenarioPlan | None:
        try:
            return ScenarioPlan.model_validate_json(self._plan_file.read_bytes())
        except (OSError, ValidationError):
            self._outcome.damage += [self._plan_file] * (self._plan_file.exists() or self._jobs.exists())
            return None

    def _marker(self, job: str) -> Path:
        place, _, shard = job.rpartition(".")
        return self._jobs / place / f"run-{shard}.done"

    def _diagnoses_are_whole(self, runs: set[str]) -> bool:
        answers = len({key for key, _ in store.stored_lines(self._folder / "shards", "answers")})
        names = _DIAGNOSES[: len(self._study.places)]
        files = [self._jobs / place / name for place in self._study.places for name in names]
        whole = [self._is_whole(file, answers, runs) for file in files]
        return all(whole)

    def _is_whole(self, diagnosis: Path, answers: int, runs: set[str]) -> bool:
        note = diagnosis.with_suffix(".answers")
        noted = _json_in(note) or {"count": answers + 1}
        count = noted["count"]
        readable = diagnosis.exists() and (diagnosis.suffix != ".json" or _json_in(diagnosis) is not None)
        if readable and count is not None and count <= answers and runs.issuperset(noted.get("runs", ())):
            return True
        if count is not None and (diagnosis.exists() or (note.exists() and self._study.folder.report.exists())):
            self._outcome.damage.append(diagnosis)
        diagnosis.unlink(missing_ok=True)
        note.unlink(missing_ok=True)
        return False
