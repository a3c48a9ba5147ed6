"""Reads one scenario's plan, runs and gradient values from a result folder."""

import functools
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gradsleuth.config.errors import InputError
from gradsleuth.records import PlannedRun, Run, arrays, own_failure, store
from gradsleuth.records.arrays import Array
from gradsleuth.results.rows import LOST, Row, settle_outcomes
from gradsleuth.scheduling.study import Place, ScenarioPlan

_RUN = TypeAdapter(Run)


class StoredScenario:
    def __init__(self, plan_file: Path, only: str | None = None, why_missing: str = LOST) -> None:
        """With `only`, read just the runs of the place with that slug."""
        self.plan = _plan_in(plan_file)
        self.folder = plan_file.parent
        self.shards = self.folder / "shards"
        self.why_missing = why_missing
        planned, spare = (
            [run for run in runs if only is None or run.job.rpartition(".")[0] == only]
            for runs in (self.plan.runs, self.plan.on_demand)
        )
        self._order = {run.key: index for index, run in enumerate(planned + spare)}
        lines = {key: line for key, line in store.stored_lines(self.shards, "runs") if key in self._order}
        self.rows: dict[str, list[Row]] = {script.variant: [] for script in self.plan.scripts}
        for run in planned + [run for run in spare if run.key in lines]:
            self.rows[run.variant].append(self.row_of(run, lines.pop(run.key, None)))
        for rows in self.rows.values():
            settle_outcomes(rows)
        self._unpacked = functools.lru_cache(maxsize=64)(lambda key: arrays.unpack(self._blobs.get(key) or b""))

    def set_aside(self, planned: list[PlannedRun]) -> dict[str, Row]:
        """Takes out the rows of these runs, and gives them by key."""
        keys = {run.key for run in planned}
        taken: dict[str, Row] = {}
        for rows in (self.rows[variant] for variant in {run.variant for run in planned}):
            taken |= {row.planned.key: row for row in rows if row.planned.key in keys}
            rows[:] = [row for row in rows if row.planned.key not in keys]
        return taken

    def add(self, new: list[Row]) -> None:
        """Of one script."""
        if new:
            rows = self.rows[new[0].planned.variant]
            rows[:] = sorted(rows + new, key=lambda row: self._order[row.planned.key])
            settle_outcomes(rows)
            self.find_new_blobs()

    def find_new_blobs(self) -> None:
        self._blobs.places.update(store.Blobs(self.shards).places)

    def row_of(self, planned: PlannedRun, line: bytes | None) -> Row:
        try:
            return Row(planned, _RUN.validate_json(line)) if line else Row.missing(planned, self.why_missing)
        except ValidationError as error:
            return Row.missing(planned, own_failure(error))

    @functools.cached_property
    def places(self) -> list[Place]:
        return list(dict.fromkeys(Place.of(run.setting) for run in self.plan.runs))

    @functools.cached_property
    def _blobs(self) -> store.Blobs:
        return store.Blobs(self.shards)

    def values(self, key: str) -> list[Array] | None:
        return self._unpacked(key) if key in self._blobs.places else None


def _plan_in(file: Path) -> ScenarioPlan:
    try:
        return ScenarioPlan.model_validate_json(file.read_bytes())
    except ValidationError:
        raise InputError(f"{file}: this file is damaged. The command that made the folder mends it.") from None
