"""Looks for every symptom in one subject."""

import importlib
import pkgutil
import traceback
from collections.abc import Callable, Iterable

from pydantic import BaseModel, ConfigDict

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis import causes, symptoms
from gradsleuth.diagnosis.subject import Measures, Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import own_failure
from gradsleuth.records.experiments import Lost, Reproduce
from gradsleuth.results.findings import Surveyed
from gradsleuth.results.ledger import Entry, Ledger

MODULES = [name for name in SYMPTOMS if name in {module.name for module in pkgutil.iter_modules(symptoms.__path__)}]


class Diagnosis(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    findings: list[Diagnosed] = []
    ledger: list[Entry] = []
    measures: Measures = Measures()
    surveyed: list[Surveyed] = []


def look_for(name: str, subject: Subject) -> Diagnosis:
    module = importlib.import_module(f"{symptoms.__name__}.{name}")
    return guarded(name, subject, lambda ledger: module.find(subject, ledger))


def guarded(name: str, subject: Subject, find: Callable[[Ledger], Iterable[Diagnosed]]) -> Diagnosis:
    ledger, findings = Ledger(name, subject.place.slug, subject.calls), []
    try:
        for finding in find(ledger):
            if finding.unconfirmed:
                ledger.not_checked(f"{finding.message}, but {finding.unconfirmed}", finding.at, site=finding.site)
                continue
            findings.append(finding)
            if finding.severity == "fault" and finding.symptom == name:
                ledger.found(finding.at)
            _confirm_reproducer(finding, subject)
    except OSError:
        raise
    except Exception as error:
        traceback.print_exc()
        ledger.not_checked(own_failure(error))
    # A note is no claim, so it is no gap where none was made.
    entries = [entry for entry in ledger.entries if SYMPTOMS[name].severity == "fault" or not entry.call]
    return Diagnosis(findings=findings, ledger=entries)


def joined(subject: Subject, parts: list[Diagnosis]) -> Diagnosis:
    return Diagnosis(
        findings=causes.roots([finding for part in parts for finding in part.findings]),
        ledger=[entry for part in parts for entry in part.ledger],
        measures=subject.measures,
    )


def _confirm_reproducer(finding: Diagnosed, subject: Subject) -> None:
    shrunk, finding.shrunk = finding.shrunk, None
    if shrunk:
        row = subject.plainest(row for row in subject.rows if row.id in finding.run_ids)
        answer = subject.ask(row, Reproduce(shrunk.code))
        if not isinstance(answer, Lost) and answer.ending.outcome == "error" and "AssertionError" in answer.output:
            shrunk.output = answer.output.partition("Traceback (most recent call last)")[0].strip()[-2000:]
            finding.shrunk = shrunk
