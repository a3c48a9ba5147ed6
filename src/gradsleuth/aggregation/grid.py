"""One script against each value of each axis, from the same rows and faults as `runs.csv`."""

from collections import Counter, defaultdict
from typing import Literal

from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.config.axes import AXES
from gradsleuth.results.findings import ResultModel
from gradsleuth.results.rows import Row

_SEEDS_SHOWN = 5
# The other symptoms are looked for only in the script's own execution mode.
_IN_EVERY_MODE = ("none_gradient", "non_finite", "wrong_gradient", "weights_reset", "run_to_run", "mismatch")


class Cell(ResultModel):
    """All the runs with one value. `open` means that they show no fault, but `why` says why that proves nothing."""

    axis: str
    value: str
    kind: Literal["fault", "checked", "open", "not_tested"]
    ran: int
    faulty: int
    why: str = ""


def cells_of(verdict: Verdict) -> list[Cell]:
    faulty = {run_id for fault in verdict.faults for run_id in fault.run_ids}
    cells = []
    for axis in AXES:
        by_value: dict[str, list[Row]] = defaultdict(list)
        many = axis == "seed" and len({row.setting[axis] for row in verdict.rows}) > _SEEDS_SHOWN
        for row in verdict.rows:
            by_value["integers" if many and row.setting[axis] != "none" else row.setting[axis]].append(row)
        showing = {_apart_from(axis, row) for row in verdict.rows if row.id in faulty}
        if len(by_value) > 1 or axis in ("seed", "device", "mode"):
            cells += [_cell(axis, value, rows, faulty, showing) for value, rows in by_value.items()]
    if any(fault.symptom not in _IN_EVERY_MODE for fault in verdict.faults):
        for cell in cells:
            if cell.axis == "mode" and cell.value != "as_written" and cell.kind in ("checked", "open"):
                cell.kind, cell.why = "open", "This fault is looked for only in the script's own execution mode."
    return cells


def _apart_from(axis: str, row: Row) -> tuple[object, ...]:
    return row.is_whole, *(value for name, value in row.setting.items() if name != axis)


def _cell(axis: str, value: str, rows: list[Row], faulty: set[str], showing: set[tuple[object, ...]]) -> Cell:
    ran = [row for row in rows if row.usable]
    cell = Cell(axis=axis, value=value, kind="checked", ran=len(ran), faulty=sum(row.id in faulty for row in ran))
    failed = [row for row in rows if row.run.outcome not in ("ok", "skipped", "refused")]
    alike = [row for row in rows if _apart_from(axis, row) in showing]
    if cell.faulty:
        cell.kind = "fault"
    elif not ran:
        cell.kind, cell.why = "not_tested", _commonest(rows)
    elif showing and not any(row.usable for row in alike):
        untried = "The settings that show the fault did not run with this value."
        cell.kind, cell.why = "open", f"{untried} {_commonest(alike)}".strip()
    elif failed:
        cell.kind, cell.why = "open", _commonest(failed)
    return cell


def _commonest(rows: list[Row]) -> str:
    words = {"refused": "Stopped by TensorFlow", "ok": "Ran", "missing": "Never finished"}
    outcomes = ((words.get(row.run.outcome, row.run.outcome.capitalize()), row.run.reason) for row in rows)
    reasons = Counter(f"{outcome}: {reason or 'it took no gradient'}" for outcome, reason in outcomes)
    return next((reason for reason, _ in reasons.most_common(1)), "")
