"""Makes findings: what, where and why. What to do is added later, from `advice.yaml`."""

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


def finding(evidence: Evidence, message: str, rows: Iterable[Row], /, **more: Any) -> Diagnosed:
    fields: dict[str, Any] = {
        "symptom": evidence.symptom,
        "cause": evidence.cause,
        "severity": "note" if evidence.deliberate else SYMPTOMS[evidence.symptom].severity,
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
    }
    return Diagnosed(**fields | more)
