"""The outputs of the diagnosis jobs, and the receipt beside each that says what it was made from."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from gradsleuth.records import PlannedRun, digest_of
from gradsleuth.records.store import write_atomically
from gradsleuth.scheduling import code


class Receipt(BaseModel):
    """It is rewritten whenever the job requests runs, so those are known even if the job is lost."""

    runs: list[PlannedRun] = []  # Requested beyond the plan.
    basis: str = ""  # Empty until the job ends.
    answers: int | None = None  # How many were stored by then. None if doing the job again may give more.


def run_marker(scenario: Path, job: str) -> Path:
    """It exists once the job's planned runs are stored."""
    place, _, shard = job.rpartition(".")
    return scenario / "jobs" / place / f"run-{shard}.done"


def diagnosis_file(scenario: Path, place: str) -> Path:
    return scenario / "jobs" / place / "diagnosis.json"


def comparison_file(scenario: Path, place: str) -> Path:
    return scenario / "jobs" / place / "comparison.json"


def basis_of(plan_file: Path) -> str:
    """Covers the plan and the code of the diagnosis."""
    return digest_of(code.diagnosis(), plan_file.read_text(encoding="utf-8"))


def read(output: Path) -> Receipt | None:
    try:
        return Receipt.model_validate_json(output.with_suffix(".receipt").read_bytes())
    except (OSError, ValidationError):
        return None


def write(output: Path, receipt: Receipt) -> None:
    write_atomically(output.with_suffix(".receipt"), receipt.model_dump_json())


def requested_runs(scenario: Path, place: str) -> list[PlannedRun]:
    receipt = read(diagnosis_file(scenario, place))
    return receipt.runs if receipt else []
