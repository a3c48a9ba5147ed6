"""`runs.csv`: a row per run."""

import dataclasses
from collections import defaultdict

import pandas as pd

from gradsleuth.aggregation.details import provenance_of
from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.diagnosis.subject import RunDistance

_NO_DISTANCE = dict.fromkeys(field.name for field in dataclasses.fields(RunDistance))
_FORMULA = r"\s*[=+\-@]|[\t\r]"


def runs_of(verdict: Verdict) -> pd.DataFrame:
    symptoms: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in verdict.faults:
        for run_id in finding.run_ids:
            symptoms[run_id][finding.symptom] = None
    records = []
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
                "extent": "to_the_end" if row.planned.until_end else "whole" if row.is_whole else "brief",
                "draws": "equal" if row.planned.equal_draws else "own",
            }
        )
    return pd.DataFrame.from_records(records)


def to_csv(runs: pd.DataFrame, header: bool) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text: pd.DataFrame = runs.select_dtypes(include="string")
    safe = runs.assign(**{str(name): _defused(column) for name, column in text.items()})
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def _defused(column: "pd.Series[str]") -> "pd.Series[str]":
    return column.mask(column.str.match(_FORMULA), "'" + column)
