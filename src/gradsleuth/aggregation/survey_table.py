"""`survey.csv`: every registered gradient has a row, also one that was not tried."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.results.findings import Surveyed
from gradsleuth.results.rows import Row
from gradsleuth.scheduling.study import Place
from gradsleuth.survey.inputs import REGISTRY

_REGISTERED = re.compile(r"(?m)^registered\|(\w+)\|(\d)\|(\d)\|(\d)$")
_NOT_IN_SCOPE = {
    "floats": "it takes no floating-point input",
    "cpu": "it has no CPU kernel, and the survey has no input for it",
    "removed": "TensorFlow has removed this op",
}


def cells_of(verdicts: list[Verdict]) -> list[Surveyed]:
    cells = [cell for verdict in verdicts for cell in verdict.surveyed]
    for registry in (verdict for verdict in verdicts if verdict.script.variant == REGISTRY):
        for place, row in {Place.of(row.setting): row for row in reversed(registry.rows)}.items():
            cells += list(_untried(row, [cell for cell in cells if Place.of(cell.setting) == place]))
    return sorted(cells, key=lambda cell: cell.op)


def _untried(listing: Row, tried: list[Surveyed]) -> Iterator[Surveyed]:
    """It also marks the cells that are in scope."""
    obstacles = {
        op: "removed" if removed == "1" else "floats" if floats == "0" else "cpu" if cpu == "0" else ""
        for op, floats, cpu, removed in _REGISTERED.findall(listing.run.output)
    }
    for cell in tried:
        cell.on_floats_and_cpus = obstacles.get(cell.op) == ""
    for op in obstacles.keys() - {cell.op for cell in tried}:
        why = obstacles[op]
        cell = Surveyed(op=op, setting=listing.setting, verdict="unsupported" if why == "removed" else "not_checked")
        cell.reason, cell.on_floats_and_cpus = _NOT_IN_SCOPE.get(why, "the survey has no input for it"), not why
        cell.tf_version = next((other.tf_version for other in tried if other.tf_version), "")
        yield cell
    if not obstacles:
        reason = f"the registered gradients could not be listed ({listing.run.outcome}: {listing.run.reason})"
        yield Surveyed(op="(all others)", setting=listing.setting, verdict="not_checked", reason=reason)


def as_frame(cells: list[Surveyed]) -> pd.DataFrame:
    def record(cell: Surveyed) -> dict[str, object]:
        first = {"op": cell.op, "input": cell.input, "dtype": cell.dtype, "order": str(cell.order or "")}
        return first | cell.setting | cell.model_dump(include={"tf_version", "gpu_model", "verdict", "reason"})

    return pd.DataFrame.from_records(list(map(record, cells)))


def verdict_of(cells: list[Surveyed]) -> str:
    """Of an op: `fault` or `ok` if any of its rows was checked."""
    verdicts = {"fault" if cell.is_fault else cell.verdict for cell in cells}
    return next(word for word in ("fault", "ok", "not_checked", "unsupported") if word in verdicts)


@dataclass
class Tally:
    """Of the ops in one place."""

    place: str
    counts: Counter[str]
    in_scope: Counter[str]

    @property
    def sentence(self) -> str:
        counts, total = self.counts, self.counts.total()
        checked, of = self.in_scope["fault"] + self.in_scope["ok"], self.in_scope.total()
        scope = f" Of the {of} that take floats and run on a CPU, {checked} were checked." * bool(of)
        return (
            f"{self.place}: of {total} gradients, {counts['fault']} have a fault, {counts['ok']} have none, "
            f"{counts['unsupported']} are unsupported and {counts['not_checked']} were not checked.{scope}"
        )


def tallies(cells: list[Surveyed]) -> list[Tally]:
    places: dict[Place, dict[str, list[Surveyed]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        places[Place.of(cell.setting)][cell.op].append(cell)
    found = []
    for place, ops in places.items():
        ran = next((cell for of_op in ops.values() for cell in of_op if cell.tf_version and cell.input), None)
        name = f"TensorFlow {ran.tf_version if ran else place.env} on {(ran and ran.gpu_model) or place.device}"
        inside = Counter(verdict_of(of_op) for of_op in ops.values() if of_op[0].on_floats_and_cpus)
        found.append(Tally(name, Counter(map(verdict_of, ops.values())), inside))
    return found
