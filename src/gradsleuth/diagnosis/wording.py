"""Makes findings: what, where and why. What to do is added later, from `advice.yaml`."""

import re
from collections.abc import Iterable
from typing import Any

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.records import Site
from gradsleuth.records.evidence import Evidence, Reproducer
from gradsleuth.results.findings import Finding
from gradsleuth.results.rows import Row


class Diagnosed(Finding):
    """A finding, with what it takes to merge, place and silence it."""

    at: str = ""
    site: Site | None = None
    related: list[Site] = []
    run_ids: set[str] = set()
    shrunk: Reproducer | None = None
    witness_values: str = ""  # As `Evidence.witness`.
    unconfirmed: str = ""  # Then it becomes a gap.
    patched_files: dict[str, str] = {}  # The text of each file that its `fix` changes.


def finding(evidence: Evidence, message: str, rows: Iterable[Row], /, **more: Any) -> Diagnosed:
    named_step = re.search(r"\bstep (\d+)", f"{message}. {evidence.detail}")
    fields: dict[str, Any] = {
        "symptom": evidence.symptom,
        "cause": evidence.cause,
        "severity": "note" if evidence.meant else SYMPTOMS[evidence.symptom].severity,
        "unconfirmed": evidence.unconfirmed,
        "step": named_step and int(named_step[1]),
        "op": evidence.op,
        "at": evidence.at,
        "site": evidence.site,
        "related": evidence.related,
        "message": message,
        "evidence": evidence.detail,
        "sources": evidence.sources,
        "facts": evidence.facts,
        "path": evidence.path,
        "run_ids": {row.id for row in rows},
        "shrunk": evidence.reproducer,
        "witness_values": evidence.witness,
    }
    return Diagnosed(**fields | more)
