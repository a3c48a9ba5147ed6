"""`survey.csv`: every registered gradient has a row, also one that was not tried."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from gradsleuth.plan.study import Place
from gradsleuth.results.findings import Surveyed
from gradsleuth.survey.inputs import REGISTRY
from gradsleuth.verdicts.verdict import Verdict

_REGISTERED = re.compile(r"(?m)^registered\|(\w+)\|(\d)\|(\d)\|(\d)$")
_NOT_IN_SCOPE = {
    "floats": "it takes no floating-point input",
    "cpu": "it has no CPU kernel, and the survey has no input for it",
    "removed": "TensorFlow has removed this op",
}


def cells_of(verdicts: list[Verdict]) -> list[Surveyed]:
    cells = [cell for verdict in verdicts for cell in verdict.surveyed]
    registry = next((verdict for verdict in verdicts if verdict.script.variant == REGISTRY), None)
    return sorted([*cells, *_untried(registry, {cell.op for cell in cells})] if registry else cells, key=lambda c: c.op)


def _untried(registry: Verdict, tried: set[str]) -> Iterator[Surveyed]:
    for row in {Place.of(row.setting): row for row in reversed(registry.rows)}.values():
        listed = _REGISTERED.findall(row.run.output)
        for op, floats, cpu, removed in listed:
            why = "removed" if removed == "1" else "floats" if floats == "0" else "cpu" if cpu == "0" else ""
            if op not in tried:
                verdict = "unsupported" if why == "removed" else "not_checked"
                reason = _NOT_IN_SCOPE.get(why, "the survey has no input for it")
                yield Surveyed(op=op, setting=row.setting, tf_version=row.tf_version, verdict=verdict, reason=reason)
        if not listed:
            reason = f"the registered gradients could not be listed ({row.run.outcome}: {row.run.reason})"
            yield Surveyed(op="(all others)", setting=row.setting, verdict="not_checked", reason=reason)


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
    out_of_scope: int

    @property
    def sentence(self) -> str:
        counts, total = self.counts, self.counts.total()
        scope = f" {self.out_of_scope} of those take no floats or do not run on a CPU." * bool(self.out_of_scope)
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
        outside = sum(of_op[0].reason in _NOT_IN_SCOPE.values() for of_op in ops.values())
        found.append(Tally(name, Counter(map(verdict_of, ops.values())), outside))
    return found
