"""Reads one scenario's plan, runs and gradient values from a result folder."""

import functools
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from gradsleuth.plan.errors import InputError
from gradsleuth.plan.study import Place, ScenarioPlan
from gradsleuth.probe import arrays, store
from gradsleuth.probe.arrays import Array
from gradsleuth.probe.records import Run
from gradsleuth.results.rows import Row, settle_outcomes

_RUN = TypeAdapter(Run)
T = TypeVar("T")


class StoredScenario:
    def __init__(self, plan_file: Path, only: str | None = None) -> None:
        """With `only`, read just the runs of the place with that slug."""
        self.plan = _parse(TypeAdapter(ScenarioPlan), plan_file.read_bytes(), plan_file)
        self.shards = plan_file.parent / "shards"
        planned = [run for run in self.plan.runs if only is None or run.job.rpartition(".")[0] == only]
        wanted = {run.key for run in planned}
        lines = {key: line for key, line in store.stored_lines(self.shards, "runs") if key in wanted}
        self.rows: dict[str, list[Row]] = {script.variant: [] for script in self.plan.scripts}
        for run in planned:
            line = lines.pop(run.key, None)
            self.rows[run.variant].append(Row(run, _parse(_RUN, line, self.shards)) if line else Row.missing(run))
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


def _parse(adapter: TypeAdapter[T], text: bytes, where: Path) -> T:
    try:
        return adapter.validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{where}: a stored record is damaged ({problem['loc']}: {problem['msg']}).") from None
