"""Reads one scenario's plan, runs and gradient values from a result folder."""

import functools
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gradsleuth.plan.errors import InputError
from gradsleuth.plan.study import Place, ScenarioPlan
from gradsleuth.probe import arrays, store
from gradsleuth.probe.arrays import Array
from gradsleuth.probe.records import PlannedRun, Run, own_failure
from gradsleuth.results.rows import Row, settle_outcomes

_RUN = TypeAdapter(Run)


class StoredScenario:
    def __init__(self, plan_file: Path, only: str | None = None) -> None:
        """With `only`, read just the runs of the place with that slug."""
        self.plan = _plan_in(plan_file)
        self.shards = plan_file.parent / "shards"
        planned = [run for run in self.plan.runs if only is None or run.job.rpartition(".")[0] == only]
        wanted = {run.key for run in planned}
        lines = {key: line for key, line in store.stored_lines(self.shards, "runs") if key in wanted}
        self.rows: dict[str, list[Row]] = {script.variant: [] for script in self.plan.scripts}
        for run in planned:
            line = lines.pop(run.key, None)
            self.rows[run.variant].append(_row(run, line))
        for rows in self.rows.values():
            settle_outcomes(rows)
        self.values = functools.lru_cache(maxsize=64)(self._values)

    @functools.cached_property
    def places(self) -> list[Place]:
        return list(dict.fromkeys(Place.of(run.setting) for run in self.plan.runs))

    @functools.cached_property
    def _blobs(self) -> store.Blobs:
        return store.Blobs(self.shards)

    def _values(self, key: str) -> list[Array] | None:
        blob = self._blobs.get(key)
        return None if blob is None else arrays.unpack(blob)


def _plan_in(file: Path) -> ScenarioPlan:
    try:
        return ScenarioPlan.model_validate_json(file.read_bytes())
    except ValidationError:
        raise InputError(f"{file}: this file is damaged. The command that made the folder mends it.") from None


def _row(planned: PlannedRun, line: bytes | None) -> Row:
    try:
        return Row(planned, _RUN.validate_json(line)) if line else Row.missing(planned)
    except ValidationError as error:
        return Row.missing(planned, own_failure(error))
