"""Which stored runs need not be done again, and the lists of what they read.

The runs of a script have a revision, which is part of their keys. Their lists are in `reads/REVISION/`. Before a
study starts, `scheduling/invalidation.py` gives the script a new revision if anything on those lists has changed.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Iterator

from ...records import Run, digest_of, store, to_json
from ..sandbox.refusals import NEEDS_NETWORK


def reads_folder(scenario: Path, revision: str) -> Path:
    return scenario / "reads" / revision


def store_reads(scenario: Path, revision: str, reads: list[list[str]]) -> str:
    """Most runs of a script read the same, so a list is stored once. Gives its name."""
    name = digest_of(reads)
    path = reads_folder(scenario, revision) / f"{name}.json"
    if not path.exists():
        store.write_atomically(path, to_json(reads))
    return name


def stored_reads(scenario: Path, revision: str) -> Iterator[tuple[str, list[list[str]] | None]]:
    """Each list by its name, or None if it is damaged."""
    for path in sorted(reads_folder(scenario, revision).glob("*.json")):
        try:
            reads = json.loads(path.read_bytes())
        except ValueError:
            reads = None
        yield path.stem, reads if digest_of(reads) == path.stem else None


def whole_runs(shards: Path, keys: set[str]) -> dict[str, Run]:
    """The last record under each key, if its gradient values are there too. Observations are left out."""
    blobs = store.Blobs(shards).places
    records = ((key, json.loads(line)) for key, line in store.stored_lines(shards, "runs") if key in keys)
    runs = {key: Run(**{**fields, "observations": []}) for key, fields in records}
    return {key: run for key, run in runs.items() if all(blob in blobs for blob in run.blobs)}


def says_nothing_final(run: Run, timeout: float) -> bool:
    """It was ended from outside, or we failed, or it may take longer now, or what it wanted may be in a cache now."""
    if run.reason.startswith(NEEDS_NETWORK) and not run.time_limit:
        return True
    return run.killed or run.outcome == "missing" or 0 < run.time_limit < timeout
