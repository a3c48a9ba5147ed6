"""`survey.csv`, and the tally of its ops."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pandas as pd

from gradsleuth.results.findings import Surveyed
from gradsleuth.scheduling.study import Place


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
        scope = f" Of the {of} that take floats and run on a CPU, {checked} were checked." if of else ""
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
