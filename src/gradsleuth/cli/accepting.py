"""`check --write-baseline`."""

import os
from pathlib import Path

from gradsleuth.cli.exits import NOT_ALL_CHECKED
from gradsleuth.config import baseline
from gradsleuth.config.errors import InputError
from gradsleuth.records.store import write_atomically
from gradsleuth.results import phrases, recognition
from gradsleuth.results.findings import Findings
from gradsleuth.scheduling.study import Study, repository_root


def earlier_entries(path: Path) -> list[baseline.Accepted]:
    try:
        return baseline.read(path) if os.path.exists(path) else []
    except InputError as error:
        raise InputError(f"--write-baseline would overwrite this file. Mend or delete it first.\n{error}") from None


def write(path: Path, study: Study, findings: Findings) -> int:
    """An earlier entry goes only if its script is gone, or was wholly checked and no longer has that fault."""
    root, earlier = repository_root(), earlier_entries(path)
    entries = [entry for entry in earlier if not baseline.is_gone(entry, root)]
    for result in findings.scripts:
        owner = baseline.owner_of(study.script(result.scenario, result.variant), root)
        found = [recognition.entry_for(fault, *owner) for fault in result.faults]
        own = [entry for entry in entries if entry.owner == owner]
        again = recognition.twins(own, found).values()
        untested = [entry for n, entry in enumerate(own) if result.status != "checked" and n not in again]
        entries = [entry for entry in entries if entry.owner != owner] + found + untested
    write_atomically(path.resolve(), baseline.text_of(entries))
    print(f"Baseline: {path} accepts {phrases.count(len(entries), 'fault')}.")
    return 0 if all(result.status == "checked" for result in findings.scripts) else NOT_ALL_CHECKED
