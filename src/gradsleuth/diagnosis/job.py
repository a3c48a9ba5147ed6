"""The `diagnose` jobs. They run under our own Python, and drive workers in the Python under test."""

import functools
import signal
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import TypeAdapter

from gradsleuth.diagnosis import attribution, diagnose, pairs
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Ask, Lab, Worker
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.plan import upkeep
from gradsleuth.plan.study import Place
from gradsleuth.probe import machine
from gradsleuth.probe.records import NEEDS_MEMORY, Script
from gradsleuth.probe.store import write_atomically
from gradsleuth.probe.worker import gpus
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario

BY_VARIANT = TypeAdapter(dict[str, Diagnosis], config=Diagnosis.model_config)


def subjects_of(stored: StoredScenario, script: Script, ask: Ask) -> list[Subject]:
    by_place: dict[Place, list[Row]] = defaultdict(list)
    for row in stored.rows[script.variant]:
        if row.usable:
            by_place[Place.of(row.setting)].append(row)
    return [
        Subject(script, by_place[p], stored.plan.limits, stored.values, ask) for p in stored.places if p in by_place
    ]


def run(across: bool, plan_file: Path, place: str, python: str, target: Path, slots: int, attempt: int) -> None:
    machine.end_with_parent(signal.SIGTERM)  # The workers end when their pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        stored = StoredScenario(plan_file, only=None if across else place)
        device = next(one.device for one in stored.places if one.slug == place)
        slots = slots if device == "cpu" else 1
        libraries = sorted({name for script in stored.plan.scripts for name in script.imports})

        @functools.cache
        def claim_device() -> None:
            no_gpu = lab.enter_context(gpus.assigned(device, stored.plan.cluster))
            if no_gpu:
                raise OSError(f"cannot diagnose here: {no_gpu}")

        def start_worker() -> Worker:
            claim_device()
            return Worker(python, slots, libraries)

        with Lab(stored.shards, start_worker, slots) as lab:
            by_script = [subjects_of(stored, script, lab.ask) for script in stored.plan.scripts]
            result = _across(by_script, place) if across else _within([s for one in by_script for s in one], slots)
        if lab.lost:
            sys.exit(f"gradsleuth: {lab.lost.reason}")
        if lab.killed and attempt <= stored.plan.retries:
            sys.exit(NEEDS_MEMORY)
        upkeep.note_answers(target, None if lab.unfinished else lab.count)
        write_atomically(target, result)
    except OSError as error:
        sys.exit(f"gradsleuth: {error}")


def _within(subjects: list[Subject], slots: int) -> str:
    # Several symptoms wait for the same experiment, so more threads than slots keep the slots busy.
    with ThreadPoolExecutor(len(diagnose.MODULES) * slots) as threads:
        parts = {s: [threads.submit(diagnose.look_for, name, s) for name in diagnose.MODULES] for s in subjects}
    found = {s.script.variant: diagnose.joined(s, [part.result() for part in parts[s]]) for s in subjects}
    return BY_VARIANT.dump_json(found).decode()


def _across(by_script: list[list[Subject]], place: str) -> str:
    """Only stores this place's side of the answers. `aggregate` holds the two sides together."""
    for subjects in by_script:
        for _, candidates in pairs.across_places(subjects):
            if candidates:
                attribution.trace_one_side(pairs.most_telling(candidates), place)
    return ""
