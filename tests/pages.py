"""Holds a report's statuses and counts against `findings.json`."""

import re
from collections import Counter

from gradsleuth.results.findings import Findings


def assert_statuses_and_counts(page, results):
    scripts = Findings.model_validate_json((results.folder / "findings.json").read_bytes()).scripts
    shown = page.eval_on_selector_all(
        "#overview [data-script]",
        "all => all.map(e => [e.dataset.script, e.closest('tr, p').querySelector('.states').innerText])",
    )
    assert sorted(name for name, _ in shown) == sorted(script.name for script in scripts)
    for script in scripts:
        words = dict(shown)[script.name]
        assert [word in words for word in ("✕ fault", "partly checked", "not checked")] == [
            bool(script.faults),
            script.status == "partly_checked",
            script.status == "not_checked",
        ]
        differs = script.agreement and script.agreement.parting
        assert ("✓" in words) == (script.status == "checked" and not (script.faults or differs))
    assert page.locator(".finding.fault").count() == sum(len(script.faults) for script in scripts)
    header, faulty = page.locator("header").inner_text(), sum(bool(script.faults) for script in scripts)
    assert header.startswith(f"{faulty} of {len(scripts)} scripts")
    others = re.findall(r"(\d+) more differ|No fault was found in (\d+)|(\d+) \w+ not checked", header)
    assert faulty + sum(int("".join(count)) for count in others) == len(scripts)
    statuses = Counter(script.status.replace("_", " ") for script in scripts)
    if set(statuses) != {"checked"}:
        assert all(re.search(rf"\b{count} (was|were) {status}", header) for status, count in statuses.items())
