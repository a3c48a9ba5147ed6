"""`survey.csv`, and the tally of its ops."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from gradsleuth.results import phrases
from gradsleuth.results.findings import Surveyed
from gradsleuth.scheduling.study import Place

VERDICTS = {
    "fault": "faulty",
    "raw_op_only": "wrong only as a raw op",
    "not_promised": "nondeterministic only with determinism off",
    "ok": "right",
    "not_checked": "not checked",
    "unsupported": "unsupported",
}


def records_of(cells: list[Surveyed]) -> list[dict[str, object]]:
    def record(cell: Surveyed) -> dict[str, object]:
        first = {"op": cell.op, "input": cell.input, "dtype": cell.dtype, "order": str(cell.order or "")}
        last = cell.model_dump(include={"tf_version", "gpu_model", "verdict", "reason", "qualifier"})
        return first | cell.setting | last

    return list(map(record, cells))


def verdict_of(cells: list[Surveyed]) -> str:
    """Of an op: the first of `VERDICTS` that any of its rows has."""
    verdicts = {"fault" if cell.is_fault else cell.qualifier or cell.verdict for cell in cells}
    return next(word for word in VERDICTS if word in verdicts)


@dataclass
class Tally:
    """Of the ops in one place."""

    place: str
    counts: Counter[str]
    in_scope: Counter[str]

    @property
    def sentence(self) -> str:
        of = self.in_scope.total()
        checked = of - self.in_scope["not_checked"] - self.in_scope["unsupported"]
        parts = ", ".join(f"{self.counts[key]} {words}" for key, words in VERDICTS.items() if self.counts[key])
        scope = f" Of the {of} that take floats and run on a CPU, {checked} were checked." if of else ""
        return f"{self.place}, {phrases.count(self.counts.total(), 'op')}: {parts}.{scope}"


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
