"""Identical runs that give different gradients."""

from collections.abc import Iterator
from typing import Any

from gradsleuth.analysis import update_races
from gradsleuth.diagnosis import variation, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.symptoms import gpu_risk
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Run, Setting
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Export, Failed, Lost, Rerun
from gradsleuth.results import distance, phrases
from gradsleuth.results.findings import Cure
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Group, Row

_TRACES = 4
_WITH_DETERMINISM = "with determinism on"
_CURE_SECONDS = 20  # For each cure: up to ten runs, but three if they are slow.
_FEWEST_REPEATS = 3  # Enough where every run differed. Only a race can hide in so few.
_BECAUSE = {
    "unseeded": ", because random numbers are not seeded",
    "hash_order": ", because Python's string hashes change",
    "input_pipeline": ", because of the input pipeline",
    "update_race": ", because an update races with the backward pass",
    "kernel": ", because a kernel is nondeterministic",
}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    varying = [group for group in subject.groups.values() if group.divergence]
    ledger.not_applicable("no setting was run twice")
    if any(len(group.rows) > 1 for group in subject.groups.values()):
        ledger.checked()
    if not subject.varying:
        yield from _only_in_our_modes(varying)
        return
    seeded = [group for group in subject.varying if group.first.setting["seed"] != "none"]
    excused = subject.options.excuses(subject.own)
    # Seeded and unseeded runs may vary for different reasons, so each kind gets its own diagnosis.
    found = []
    for groups in filter(None, ([group for group in subject.varying if group not in seeded], seeded)):
        group = subject.group_of(subject.plainest(group.first for group in groups))
        same_seeding = [g for g in varying if (g.first.setting["seed"] == "none") == (group not in seeded)]
        found.append(_explained(subject, group, same_seeding, subject.repeats_when_seeded))
    # Both diagnoses may be of one cause. Then the vaguer one only adds its runs to the other.
    vague = {"unknown", *(("input_pipeline", "python_value") if found[-1].cause == "unseeded" else ())}
    known = [finding for finding in found if finding.cause not in vague] or found
    for finding in found:
        known[0].run_ids |= finding.run_ids if finding.cause in vague else set()
    for finding in known:
        finding.severity = "note" if excused and finding.cause == "unseeded" else finding.severity
        yield finding


def _explained(subject: Subject, group: Group, showing: list[Group], seeding_helps: bool) -> Diagnosed:
    assert group.divergence is not None
    base, other, seen = group.divergence
    group = Group([row for row in group.rows if not row.is_whole or base.is_whole or row.planned.cold])
    evidence, cures = _cause(subject, group, seen.id, seeding_helps), _cures(subject, group, seeding_helps)
    if seen.executed == "session" and evidence.cause in ("kernel", "unknown"):
        evidence, cures = _update_race(subject, group, cures) or (evidence, cures)
    evidence.at = seen.id
    for cure in (cure for cure in cures if cure.setting == _WITH_DETERMINISM):
        evidence.facts["determinism_cures"] = cure.worked
    if evidence.cause == "kernel" and gpu_risk.has_no_deterministic_kernel(evidence.op):
        evidence.facts["refused_on_a_gpu"] = True
    if evidence.cause == "hash_order" and not all(cure.worked for cure in cures):
        evidence.cause = "python_value"
        evidence.detail = "A value that reaches the gradient differs between processes, and not by their hash seed."
    gap = distance.between(seen, other.observations[seen.id], subject.values, subject.values)
    different = len({row.digest for row in group.rows})
    if len({row.planned.window for row in group.rows}) > 1:
        different = len({row.observations.get(seen.id, seen).digest for row in group.rows})
    message = "the gradient differs between identical runs" + _BECAUSE.get(evidence.cause, "")
    evidence.detail += f" With the same settings, {len(group.rows)} of the runs gave {different} different gradients"
    if gap:
        evidence.detail += f", which differ {phrases.size(gap.relative)}" + (
            f" from step {seen.step}" if seen.step > 1 else ""
        )
        evidence.facts = evidence.facts | {"relative": distance.finite_or_none(gap.relative)}
    evidence.detail += "."
    return wording.finding(evidence, message, (row for varying in showing for row in varying.rows), cures=cures)


def _cause(subject: Subject, group: Group, at: str, seeding_helps: bool) -> Evidence:
    """Trace until two runs differ. The first is a fork, which has another hash seed than a cold run."""
    tracer, cold = (
        Tracer(subject, group.first, pin_entropy=False),
        group.varies_only_when_cold or group.first.planned.cold,
    )
    first = tracer.one(Export(with_history=True, find_race=not cold), at)
    if isinstance(first, Failed):
        return Evidence("run_to_run", "unknown", f"The script could not be traced ({first.reason}).")
    others = (tracer.again(Export(with_history=True), at, attempt=attempt, cold=cold) for attempt in range(_TRACES))
    other = next((trace for trace in others if not isinstance(trace, Failed) and trace.digest != first.digest), None)
    return variation.cause(subject, group, first, other, seeding_helps)


def _update_race(subject: Subject, group: Group, cures: list[Cure]) -> tuple[Evidence, list[Cure]] | None:
    """The graph must allow the race, and variables that are not overwritten in place must end it."""
    trajectory = Training(subject).trajectory
    race = None if isinstance(trajectory, Failed) else next(update_races.find(trajectory), None)
    if race is None:
        return None
    repeats = _repeats(group.first)
    cure = _tried(subject, group.first, "with resource variables", repeats=repeats, remedy=race.remedies[0])
    if cure and cure[0].worked:
        return race.evidence, cure + [other for other in cures if not other.result.startswith("skipped")]
    return None


def _repeats(row: Row) -> int:
    return max(_FEWEST_REPEATS, min(10, int(_CURE_SECONDS / max(row.run.seconds, 0.1))))


def _cures(subject: Subject, group: Group, seeding_helps: bool) -> list[Cure]:
    row, repeats = group.first, _repeats(group.first)
    if group.varies_only_when_cold:
        return _tried(
            subject, row, "with PYTHONHASHSEED=0 set outside", repeats=3, variables={"PYTHONHASHSEED": "0"}, cold=True
        )
    seed = {"seed": "0" if row.setting["seed"] == "none" else row.setting["seed"]}
    if seeding_helps:
        return _tried(
            subject, row, "with Python, NumPy and TensorFlow seeded", seed, repeats=_FEWEST_REPEATS, pin_entropy=True
        )
    cures = _tried(subject, row, _WITH_DETERMINISM, {"determinism": "on"}, repeats=repeats)
    if subject.place.device == "cpu":
        cures += _tried(subject, row, "with one thread", {"threads": "1"}, repeats=repeats)
    if "xla" in row.effective["mode"]:
        cures += _tried(subject, row, "without XLA", {"mode": "graph"}, repeats=repeats)
    return cures + _tried(
        subject, row, "with every random number generator seeded", seed, repeats=repeats, pin_entropy=True
    )


def repeats_in(subject: Subject, row: Row, runs: int) -> bool:
    return any(cure.worked for cure in _tried(subject, row, "", repeats=runs))


def _tried(
    subject: Subject,
    row: Row,
    text: str,
    setting: Setting | None = None,
    *,
    repeats: int,
    **how: Any,
) -> list[Cure]:
    digests = set()
    for attempt in range(repeats):
        answer = subject.ask(row, Rerun(), setting, attempt, **how)
        if isinstance(answer, Lost):
            return []
        ending = answer.ending
        if not answer.observations or ending.outcome not in ("ok", "error"):
            return [Cure(setting=text, result=f"{ending.outcome}: {ending.reason}", worked=False)]
        digests.add(Row(row.planned, Run("", ending.outcome, observations=answer.observations)).digest)
        if len(digests) > 1:
            return [Cure(setting=text, result="the gradient still differs between runs", worked=False)]
    return [Cure(setting=text, result=f"{repeats} extra runs all gave the same gradient", worked=True)]


def _only_in_our_modes(groups: list[Group]) -> Iterator[Diagnosed]:
    if groups:
        modes = phrases.names(group.first.setting["mode"] for group in groups)
        detail = "In its own execution mode every run gives the same gradient. XLA ignores the seeds of stateful ops."
        evidence = Evidence("run_to_run", "imposed_mode", detail, meant=True)
        yield wording.finding(
            evidence, f"identical runs differ only with mode={modes}", (row for g in groups for row in g.rows)
        )
