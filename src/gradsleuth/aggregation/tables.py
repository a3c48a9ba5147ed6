"""`runs.csv`: a row per run."""

import csv
import dataclasses
import io
import math
import re
from collections import defaultdict

from gradsleuth.aggregation.details import provenance_of
from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.diagnosis.subject import RunDistance

_NO_DISTANCE = dict.fromkeys(field.name for field in dataclasses.fields(RunDistance))
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def runs_of(verdict: Verdict) -> list[dict[str, object]]:
    symptoms: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in verdict.faults:
        for run_id in finding.run_ids:
            symptoms[run_id][finding.symptom] = None
    records: list[dict[str, object]] = []
    for row in verdict.rows:
        provenance, distance = provenance_of(row), verdict.distances.get(row.id)
        records.append(
            {
                "run_id": row.id,
                "scenario": verdict.result.scenario,
                "variant": verdict.result.variant,
                **row.setting,
                "repeat": row.planned.repeat,
                "start": "cold" if row.planned.cold else "fork",
                "tf_version": provenance.pop("tensorflow"),
                "gpu_model": provenance.pop("gpu_model"),
                "outcome": row.run.outcome,
                "reason": row.run.reason,
                "digest": row.digest,
                "grad_norm": row.grad_norm,
                "seconds": row.run.seconds,
                "observations": len(row.observations),
                "faults": " ".join(symptoms[row.id]),
                **(vars(distance) if distance else _NO_DISTANCE),
                **{f"effective_{axis}": value for axis, value in row.effective.items()},
                **provenance,
                "extent": row.extent,
                "draws": "equal" if row.planned.equal_draws else "own",
            }
        )
    return records


def to_csv(records: list[dict[str, object]], header: bool) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]) if records else [], lineterminator="\n")
    if header:
        writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in record.items()} for record in records)
    return text.getvalue()


def _cell(value: object) -> object:
    """NaN is left empty. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, float) and math.isnan(value):
        return None
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
