"""Reads one scenario's plan, runs and gradient values from a result folder."""

import functools
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gradsleuth.config.errors import InputError
from gradsleuth.records import PlannedRun, Run, Script, arrays, own_failure, store
from gradsleuth.records.arrays import Array
from gradsleuth.results.rows import LOST, Row, settle_outcomes
from gradsleuth.runner.reads import reuse
from gradsleuth.scheduling import receipts
from gradsleuth.scheduling.study import Place, ScenarioPlan, Slug, VariantName

_RUN = TypeAdapter(Run)


class StoredScenario:
    """A scenario's plan, with a row for each planned run and each run that a diagnosis requested.

    A run that is not stored has a row too, whose outcome is `missing` for the reason `why_missing`.
    """

    def __init__(
        self, plan_file: Path, only: Slug | None = None, why_missing: str = LOST, requested: bool = True
    ) -> None:
        """With `only`, read just the runs of that place. Without `requested`, read just the planned runs."""
        self.plan = _plan_in(plan_file)
        self.folder = plan_file.parent
        self.shards = self.folder / "shards"
        self.why_missing = why_missing
        self._unpacked = functools.lru_cache(maxsize=64)(lambda key: arrays.unpack(self._blobs.get(key) or b""))
        self._only, self._requested = only, requested
        self.read_runs()

    def read_runs(self) -> None:
        """Makes the rows from what is stored now."""
        self.rows: dict[VariantName, list[Row]] = {script.variant: [] for script in self.plan.scripts}
        planned = {run.key: run for run in self.plan.runs if self._only in (None, Place.of(run.setting).slug)}
        elsewhere = {run.key for run in self.plan.runs} - planned.keys()
        lines = {key: line for key, line in store.stored_lines(self.shards, "runs") if key not in elsewhere}
        self.add([self.row_of(run, lines.pop(key, None)) for key, run in planned.items()])
        self._unplanned_lines = lines
        if self._requested:
            self.add([self.find(run) for run in self.plan.on_demand if run.key in self._unplanned_lines])
            for place in self.places:
                self.add_requested(place)

    def add_requested(self, place: Place) -> None:
        self.add(list(map(self.find, receipts.requested_runs(self.folder, place.slug))))

    def add(self, new: list[Row]) -> None:
        for row in new:
            self.rows[row.planned.variant].append(row)
        for variant in {row.planned.variant for row in new}:
            settle_outcomes(self.rows[variant])

    def rows_in(self, script: Script, place: Place) -> list[Row]:
        return [row for row in self.rows[script.variant] if Place.of(row.setting) == place]

    def find(self, requested: PlannedRun) -> Row:
        """The row of a run that is not in the plan, from what earlier jobs stored."""
        return self.row_of(requested, self._unplanned_lines.get(requested.key))

    def is_final(self, row: Row) -> bool:
        """Whether its values are all stored, and doing it again would show no more."""
        has_values = all(blob in self._blobs.places for blob in row.run.blobs)
        return has_values and not reuse.says_nothing_final(row.run, self.plan.limits.timeout)

    def find_new_blobs(self) -> None:
        self._blobs.find_new()

    def row_of(self, planned: PlannedRun, line: bytes | None) -> Row:
        try:
            row = Row(planned, _RUN.validate_json(line)) if line else Row.missing(planned, self.why_missing)
        except ValidationError as error:
            return Row.missing(planned, own_failure(error))
        if never_started(row):
            row.run.reason = (
                f"still running after {row.run.time_limit:g} s, and step {self.plan.limits.first_step} was not "
                "reached. If the script only starts slowly, raise `timeout`"
            )
        return row

    @functools.cached_property
    def places(self) -> list[Place]:
        return list(dict.fromkeys(Place.of(run.setting) for run in self.plan.runs))

    @functools.cached_property
    def _blobs(self) -> store.Blobs:
        return store.Blobs(self.shards)

    def values(self, key: str) -> list[Array] | None:
        return self._unpacked(key) if key in self._blobs.places else None


def never_started(row: Row) -> bool:
    """Whether its time ran out before the first observed step."""
    return row.run.outcome == "timeout" and not row.run.observations


def _plan_in(file: Path) -> ScenarioPlan:
    try:
        return ScenarioPlan.model_validate_json(file.read_bytes())
    except ValidationError:
        raise InputError(f"{file}: this file is damaged. The command that made the folder mends it.") from None
