"""A script's revision. It is part of each run's key, and is drawn anew when anything that the runs read has changed."""

import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from gradsleuth.records import Script, digest_of
from gradsleuth.records.store import write_atomically
from gradsleuth.runner import stamps
from gradsleuth.runner.reads import reuse


def _file(scenario: Path, script: Script) -> Path:
    surroundings = script.working_folder, script.writable, script.confine, script.network
    mark = digest_of(script.variant, script.path, script.digest, surroundings)
    return reuse.reads_folder(scenario, f"{mark}.revision")


def current(scenario: Path, script: Script) -> str:
    """Empty if it has none."""
    try:
        text = _file(scenario, script).read_text(errors="replace")
    except OSError:
        return ""
    return text if re.fullmatch(r"[0-9a-f]{16}", text) else ""


def renew(scenario: Path, script: Script) -> None:
    old, script.revision = script.revision, uuid.uuid4().hex[:16]
    write_atomically(_file(scenario, script), script.revision)
    if old:
        shutil.rmtree(reuse.reads_folder(scenario, old), ignore_errors=True)


def why_stale(scenario: Path, script: Script, needed: set[str], digests: Mapping[str, str]) -> str | None:
    """`needed` names the lists that the stored runs point to."""
    lists = dict(reuse.stored_reads(scenario, script.revision))
    if needed - lists.keys() or None in lists.values():
        return "the list of what it read was cut or missing"
    for kind, name, stamp in sorted({tuple(read) for reads in lists.values() for read in reads or ()}):
        if not stamps.still_holds(kind, name, stamp, digests):
            return f"{_described(kind, name)} has changed"
    return None


def _described(kind: str, name: str) -> str:
    if kind == stamps.VARIABLE:
        return "an environment variable" if name == "*" else f"the variable {name}"
    return f"something in {name}" if kind == stamps.TREE else name
