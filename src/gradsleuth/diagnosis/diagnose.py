"""Looks for every symptom in one subject."""

import importlib
import pkgutil
import traceback
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel, ConfigDict

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis import causes, step_numbers, symptoms
from gradsleuth.diagnosis.subject import Measures, Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import ON_ANOTHER_BACKEND, own_failure
from gradsleuth.records.experiments import Lost, Reproduce
from gradsleuth.results.findings import Surveyed
from gradsleuth.results.ledger import Entry, Ledger

MODULES = [name for name in SYMPTOMS if name in {module.name for module in pkgutil.iter_modules(symptoms.__path__)}]
_LAST_RESORT = "not_learning"  # Its search is costly, and needless where another fault is known.
# The module of another symptom, which may come upon this one.
_ALSO_FOUND_BY = {"none_gradient": "zero_gradient", "data_pipeline": "not_learning", "rounding": "mismatch"}


class Diagnosis(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    findings: list[Diagnosed] = []
    ledger: list[Entry] = []
    measures: Measures = Measures()
    surveyed: list[Surveyed] = []


def modules_for(wanted: Collection[str]) -> list[str]:
    """Those that can find these symptoms. All of them, if none is named."""
    names = {*wanted, *map(_ALSO_FOUND_BY.get, wanted)}
    return [name for name in MODULES if name in names or not wanted]


def look_for_all(
    names: list[str], subject: Subject, on_fault: Callable[[str, Diagnosed], None] = lambda name, fault: None
) -> Diagnosis:
    """`on_fault` hears of each fault at once, with the name of the module that found it."""

    def look(name: str) -> Diagnosis:
        part = look_for(name, subject)
        for finding in part.findings:
            if finding.severity == "fault":
                on_fault(name, finding)
        return part

    # Several symptoms wait for the same experiment, so more threads than slots keep the slots busy.
    with ThreadPoolExecutor(len(names)) as threads:
        parts = list(threads.map(look, (name for name in names if name != _LAST_RESORT)))
    if _LAST_RESORT in names and not any(causes.may_stop_learning(one) for part in parts for one in part.findings):
        parts.append(look(_LAST_RESORT))
    return joined(subject, parts)


def look_for(name: str, subject: Subject) -> Diagnosis:
    module = importlib.import_module(f"{symptoms.__name__}.{name}")
    return guarded(name, subject, lambda ledger: module.find(subject, ledger))


def guarded(name: str, subject: Subject, find: Callable[[Ledger], Iterable[Diagnosed]]) -> Diagnosis:
    ledger, findings = Ledger(name, subject.place.slug, subject.calls), []
    try:
        for finding in find(ledger):
            step_numbers.renumber(finding, subject.own_and_watching)
            if any(ON_ANOTHER_BACKEND in row.run.noticed for row in subject.own):
                finding.message += " (on Keras's TensorFlow back end)"
                finding.facts = finding.facts | {"keras_backend": "tensorflow"}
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
