"""The `diagnose` jobs. They run under our own Python, and drive workers in the Python under test."""

import functools
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import TypeAdapter

from gradsleuth.diagnosis import attribution, diagnose, pairs, survey, triage
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Archive, Lab, Worker
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import NEEDS_MEMORY, Script
from gradsleuth.records.store import write_atomically
from gradsleuth.results.progress_log import ProgressLog
from gradsleuth.results.stored import StoredScenario
from gradsleuth.runner import gpus, machine
from gradsleuth.runner.reads import reuse
from gradsleuth.scheduling import invalidation
from gradsleuth.scheduling.study import Place

BY_VARIANT = TypeAdapter(dict[str, Diagnosis], config=Diagnosis.model_config)


def subjects_of(stored: StoredScenario, script: Script, lab: Archive) -> list[Subject]:
    return list(filter(None, (triage.subject_of(stored, script, place, lab) for place in stored.places)))


def run(across: bool, plan_file: Path, place: str, python: str, target: Path, slots: int, attempt: int) -> None:
    machine.end_with_parent(signal.SIGTERM)  # The workers end when their pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        stored = StoredScenario(plan_file, only=None if across else place)
        here = next((one for one in stored.places if one.slug == place), None)
        if here is None:  # Each variant has an environment of its own.
            invalidation.note_answers(target, 0, [])
            return write_atomically(target, "{}")
        device, news = here.device, ProgressLog(stored.folder, f"{target.stem}-{place}")
        slots = slots if device == "cpu" else 1
        libraries = sorted({name for script in stored.plan.scripts for name in script.imports})

        @functools.cache
        def claim_device() -> None:
            no_gpu = lab.enter_context(gpus.assigned(device, stored.plan.cluster))
            if no_gpu:
                raise OSError(f"cannot diagnose here: {no_gpu}")

        def start_worker(env: str) -> Worker:
            claim_device()
            return Worker(python if env == here.env else stored.plan.pythons[env], slots, libraries)

        with Lab(stored.shards, start_worker, slots, news) as lab:
            result = _across(stored, place, lab) if across else _within(stored, here, lab, slots, news)
        if lab.lost:
            sys.exit(f"gradsleuth: {lab.lost.reason}")
        if lab.killed and attempt <= stored.plan.retries:
            sys.exit(NEEDS_MEMORY)
        done = {row.planned.key for rows in stored.rows.values() for row in rows}
        asked_for = [run.key for run in stored.plan.on_demand if run.key in done]
        invalidation.note_answers(target, None if lab.unfinished else lab.count, asked_for)
        write_atomically(target, result)
    except OSError as error:
        sys.exit(f"gradsleuth: {error}")


def _within(stored: StoredScenario, place: Place, lab: Lab, slots: int, news: ProgressLog) -> str:
    def look_for(name: str, subject: Subject) -> Diagnosis:
        part = diagnose.look_for(name, subject)
        for finding in part.findings if stored.plan.thorough or name not in triage.PROVISIONAL else ():
            if finding.severity == "fault":
                news.found(subject.script.variant, finding.model_dump_json(exclude={"run_ids", "shrunk"}))
        return part

    def diagnosed(subject: Subject) -> Diagnosis:
        # Several symptoms wait for the same experiment, so more threads than slots keep the slots busy.
        with ThreadPoolExecutor(len(diagnose.MODULES)) as threads:
            return diagnose.joined(subject, list(threads.map(lambda name: look_for(name, subject), diagnose.MODULES)))

    def judged(script: Script) -> Diagnosis | None:
        if stored.plan.scenario.file.survey:
            return survey.judge(stored, script, place, lab)
        return triage.Triage(stored, script, place, lab).conduct(diagnosed)

    _forget_unfinished(stored)
    scripts = stored.plan.scripts
    with ThreadPoolExecutor(slots + 1) as threads:
        found = threads.map(judged, scripts)
    return BY_VARIANT.dump_json({s.variant: one for s, one in zip(scripts, found, strict=True) if one}).decode()


def _forget_unfinished(stored: StoredScenario) -> None:
    """So that they are asked for again."""
    spare, timeout = stored.plan.on_demand, stored.plan.limits.timeout
    runs = reuse.whole_runs(stored.shards, {run.key for run in spare})
    stored.set_aside([run for run in spare if run.key not in runs or reuse.says_nothing_final(runs[run.key], timeout)])


def _across(stored: StoredScenario, place: str, lab: Lab) -> str:
    """Only stores this place's side of the answers. `aggregate` holds the two sides together."""
    for script in () if stored.plan.scenario.file.survey else stored.plan.scripts:
        for _, candidates in pairs.across_places(subjects_of(stored, script, lab)):
            if candidates:
                attribution.trace_one_side(pairs.most_telling(candidates), place)
    return ""
