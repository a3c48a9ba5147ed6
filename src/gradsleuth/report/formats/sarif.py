"""SARIF 2.1.0, for code scanning."""

import json
import os
from importlib import metadata
from typing import Any
from urllib.parse import quote

from gradsleuth.report.formats.items import Item, Verdict

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"failure": "error", "gap": "error", "warning": "warning"}
_SILENCED_BY = {"accepted": "It is in the baseline.", "ignored": "It is ignored."}


def document(verdict: Verdict) -> str:
    """A gap is a result too, because a viewer that shows only results would take it for a pass."""
    items = verdict.items
    rules = [
        {"id": rule, "shortDescription": {"text": rule.replace("_", " ").replace(":", ": ")}}
        for rule in sorted({item.rule for item in items})
    ]
    run = {
        "tool": {"driver": {"name": "gradsleuth", "version": metadata.version("gradsleuth"), "rules": rules}},
        "invocations": [{"executionSuccessful": all(item.kind != "gap" for item in items)}],
        "results": list(map(_result, items)),
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1) + "\n"


def _result(item: Item) -> dict[str, Any]:
    # In a message, `{0}` is a placeholder and `[text](target)` is a link.
    text = item.text.replace("{", "{{").replace("}", "}}").replace("](", "] (")
    result: dict[str, Any] = {"ruleId": item.rule, "level": _LEVELS.get(item.kind, "note"), "message": {"text": text}}
    if item.path:
        file = {"uri": quote(os.fsencode(item.path)), "uriBaseId": "%SRCROOT%"}
        region = {"startLine": item.line or 1}
        result["locations"] = [{"physicalLocation": {"artifactLocation": file, "region": region}}]
    why = _SILENCED_BY.get(item.kind)
    result["suppressions"] = [{"kind": "external", "justification": why}] if why else []
    if item.finding and item.finding.patch:
        result["properties"] = {"patch": item.finding.patch}
    return result
