"""Diagnoses a scenario: first each place by itself, and then the places against each other.

The jobs do that with a `Lab`, and write the result. `collect` reads what they wrote. For a job that was lost or
stopped, it calls the same function with an `Archive`, so that the verdict so far has the rest as gaps.
"""

import functools
import signal
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from gradsleuth.diagnosis import diagnose, pairs, patches, survey, triage
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import WORKER_ENDED, Archive, Lab
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.symptoms import mismatch
from gradsleuth.records import NEEDS_MEMORY, Script, own_failure
from gradsleuth.records.store import write_atomically
from gradsleuth.results.findings import Surveyed
from gradsleuth.results.ledger import RUNS, Entry
from gradsleuth.results.rows import LOST
from gradsleuth.results.stored import StoredScenario
from gradsleuth.runner import machine
from gradsleuth.scheduling import receipts
from gradsleuth.scheduling.effort import Kind
from gradsleuth.scheduling.study import Place, Slug, VariantName
from gradsleuth.survey.inputs import REGISTRY

ByVariant = dict[VariantName, Diagnosis]
BY_VARIANT = TypeAdapter(ByVariant, config=Diagnosis.model_config)


class _Method(NamedTuple):
    diagnose: Callable[[Script, Place, Archive], Diagnosis | None]
    subject_of: Callable[[Script, Place, Archive], Subject | None]  # Subjects are compared across places, and drawn.
    helpers: tuple[VariantName, ...] = ()  # Scripts that get no verdict.


_METHODS: dict[Kind, _Method] = {
    "triage": _Method(triage.conduct, triage.subject_of),
    "thorough": _Method(triage.conduct, triage.subject_of),
    "survey": _Method(survey.diagnose, lambda script, place, lab: None, (REGISTRY,)),
}


@dataclass
class DiagnosedScript:
    script: Script
    subjects: list[Subject] = field(default_factory=list)
    by_place: dict[Place, Diagnosis] = field(default_factory=dict)
    across_places: Diagnosis = field(default_factory=Diagnosis)

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return [*self.by_place.values(), self.across_places]


@dataclass
class DiagnosedScenario:
    stored: StoredScenario
    scripts: list[DiagnosedScript]
    surveyed: list[Surveyed]


def run(across: bool, plan_file: Path, slug: Slug, python: str, output: Path, slots: int, attempt: int) -> None:
    """A `diagnose` or `diagnose_across` job. It runs under our Python, and drives workers in the one under test."""
    machine.end_with_parent(signal.SIGTERM)  # The workers end when their pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        stored = StoredScenario(plan_file, only=None if across else slug, requested=across)
        place = Place.all_in(stored.plan.effort.axes)[slug]
        with Lab(stored, place, python, slots, output) as lab:
            lab.do_planned_runs()
            result = _compare_places(Archive(stored), {place: lab}) if across else diagnose_place(place, lab)
        if lab.lost_a_worker:
            sys.exit(f"gradsleuth: {WORKER_ENDED}")
        if lab.killed and attempt <= stored.plan.retries:
            sys.exit(NEEDS_MEMORY)
        answers = None if lab.unfinished else len(lab.answers)
        receipts.write(
            output, receipts.Receipt(runs=lab.requested, basis=receipts.basis_of(plan_file), answers=answers)
        )
        write_atomically(output, BY_VARIANT.dump_json(result).decode())
    except OSError as error:
        sys.exit(f"gradsleuth: {error}")


def diagnose_place(place: Place, lab: Archive) -> ByVariant:
    method = _METHODS[lab.stored.plan.effort.kind]
    diagnoses = _for_each_script(lab, lambda script: method.diagnose(script, place, lab))

    def with_patches(script: Script) -> Diagnosis | None:
        diagnosis = diagnoses.get(script.variant)
        if diagnosis and diagnosis.findings and (subject := method.subject_of(script, place, lab)):
            patches.add_to(diagnosis, subject, lab)
        return diagnosis

    # Patches come last, so that a check which is cut short has the verdict of every script.
    return _for_each_script(lab, with_patches) if lab.stored.plan.patches else diagnoses


def _compare_places(archive: Archive, labs: dict[Place, Archive]) -> ByVariant:
    """A place without a lab has only its stored answers."""

    def compare(script: Script) -> Diagnosis:
        result, subjects = Diagnosis(), _subjects(script, archive, labs)
        for subject, candidates in pairs.across_places(subjects):
            subject.measures = result.measures
            part = diagnose.guarded("mismatch", subject, functools.partial(mismatch.find_across_places, candidates))
            result.findings += part.findings
            result.ledger += part.ledger
        return result

    return _for_each_script(archive, compare)


def _subjects(script: Script, archive: Archive, labs: dict[Place, Archive]) -> list[Subject]:
    method = _METHODS[archive.stored.plan.effort.kind]
    subjects = (method.subject_of(script, place, labs.get(place, archive)) for place in archive.stored.places)
    return list(filter(None, subjects))


def _for_each_script(lab: Archive, diagnose_script: Callable[[Script], Diagnosis | None]) -> ByVariant:
    """If we fail on one script, that one has a gap, and the others keep their diagnoses."""

    def guarded(script: Script) -> Diagnosis | None:
        try:
            return diagnose_script(script)
        except OSError:
            raise
        except Exception as error:
            traceback.print_exc()
            return Diagnosis(ledger=[Entry(what=RUNS, state="not_checked", reason=own_failure(error))])

    scripts = lab.stored.plan.scripts
    with ThreadPoolExecutor(lab.slots + 1) as threads:
        found = threads.map(guarded, scripts)
    return {script.variant: one for script, one in zip(scripts, found, strict=True) if one}


def collect(plan_file: Path, why_missing: str = LOST) -> DiagnosedScenario:
    stored = StoredScenario(plan_file, why_missing=why_missing, requested=False)
    archive, basis, plan = Archive(stored), receipts.basis_of(plan_file), stored.plan
    by_place: dict[Place, ByVariant] = {}
    for place in stored.places:
        written = _written(receipts.diagnosis_file(stored.folder, place.slug), basis)
        if written is None:
            written = diagnose_place(place, archive)
        else:
            stored.add_requested(place)
        by_place[place] = written
    first_place = Place.of(plan.effort.control)
    across = _written(receipts.comparison_file(stored.folder, first_place.slug), basis)
    if across is None:
        across = _compare_places(archive, {}) if len(stored.places) > 1 else {}
    scripts = []
    for script in plan.scripts:
        own = {place: found[script.variant] for place, found in by_place.items() if script.variant in found}
        subjects = _subjects(script, archive, {})
        for subject in subjects:
            subject.measures = own[subject.place].measures
        scripts.append(DiagnosedScript(script, subjects, own, across.get(script.variant, Diagnosis())))
    cells = [cell for one in scripts for diagnosis in one.diagnoses for cell in diagnosis.surveyed]
    reported = [one for one in scripts if one.script.variant not in _METHODS[plan.effort.kind].helpers]
    return DiagnosedScenario(stored, reported, sorted(cells, key=lambda cell: cell.op))


def _written(output: Path, basis: str) -> ByVariant | None:
    """None unless its job finished, with this plan and this code."""
    receipt = receipts.read(output)
    try:
        return BY_VARIANT.validate_json(output.read_bytes()) if receipt and receipt.basis == basis else None
    except (FileNotFoundError, ValidationError):
        return None
