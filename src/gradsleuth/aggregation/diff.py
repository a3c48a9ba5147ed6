"""Compares two result folders: which faults came and went, and which gradients moved."""

import contextlib
import csv
import difflib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pydantic import ValidationError

from gradsleuth.config import axes
from gradsleuth.config.errors import InputError
from gradsleuth.diagnosis import job
from gradsleuth.diagnosis.compare import stored_runs
from gradsleuth.diagnosis.compare.runs import contrast
from gradsleuth.records import Script
from gradsleuth.records.evidence import Trace
from gradsleuth.results import phrases, recognition
from gradsleuth.results.findings import Agreement, Finding, Findings, ScriptResult
from gradsleuth.results.rows import Group, Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import slug_of
from gradsleuth.survey.inputs import label


@dataclass
class Drift:
    setting: str
    relative: float
    ulp: float | None
    variable: str


@dataclass
class ScriptDiff:
    name: str
    versions: str = ""
    new: list[Finding] = field(default_factory=list)
    fixed: list[Finding] = field(default_factory=list)
    unchanged: list[Finding] = field(default_factory=list)
    agreement: Agreement | None = None  # Where the two first part.
    files: tuple[dict[str, str], dict[str, str]] = ({}, {})
    steps: set[int] = field(default_factory=set)  # Those that every compared setting covered.
    drifts: list[Drift] = field(default_factory=list)
    compared: int = 0
    is_surveyed: bool = False
    incomparable: list[str] = field(default_factory=list)


@dataclass
class Diff:
    old: str
    new: str
    scripts: list[ScriptDiff]

    @property
    def telling(self) -> list[ScriptDiff]:
        """Without the ops of a survey in which nothing changed."""
        return [s for s in self.scripts if not s.is_surveyed or s.new or s.fixed or s.incomparable]

    @property
    def has_new_faults(self) -> bool:
        return any(script.new for script in self.scripts)

    @property
    def tally(self) -> str:
        new, fixed, same = (sum(len(getattr(s, kind)) for s in self.scripts) for kind in ("new", "fixed", "unchanged"))
        if all(script.is_surveyed for script in self.scripts):
            return f"Faults: {new} new, {fixed} fixed, {same} unchanged."
        drifted = sum(bool(script.drifts or script.agreement) for script in self.scripts)
        return (
            f"Faults: {new} new, {fixed} fixed, {same} unchanged. "
            f"The gradient changed in {phrases.count(drifted, 'script')}."
        )


class _Side:
    def __init__(self, folder: ResultFolder) -> None:
        folder.check_readable()
        try:
            findings = Findings.model_validate_json(folder.findings.read_bytes())
        except FileNotFoundError:
            raise InputError(f"{folder.findings}: missing. Finish that study first.") from None
        except ValidationError as error:
            raise InputError(f"{folder.findings}: damaged: {error.errors()[0]['msg']}.") from None
        self.scripts = {(script.scenario, script.variant): script for script in findings.scripts}
        self.symptoms = findings.symptoms
        self.surveyed: dict[tuple[str, str], dict[tuple[str, ...], str]] = defaultdict(dict)  # By op, label, setting.
        if folder.has_survey:
            with folder.survey.open(encoding="utf-8", newline="") as table:
                for row in csv.DictReader(table):
                    setting = tuple(row[axis] for axis in axes.AXES if axis != "env")
                    self.surveyed[row["op"], label(row["input"], row["order"])][setting] = row["verdict"]
        self._folder = folder
        self._stored: dict[str, StoredScenario] = {}

    def stored(self, script: ScriptResult) -> StoredScenario | None:
        plan = self._folder.scenario(slug_of(script.scenario)) / "plan.json"
        if script.scenario not in self._stored and plan.is_file():
            self._stored = {script.scenario: StoredScenario(plan)}
        return self._stored.get(script.scenario)


def compare(old_folder: ResultFolder, new_folder: ResultFolder) -> Diff:
    old, new = _Side(old_folder), _Side(new_folder)
    scripts, gone, come = [], old.scripts.keys() - new.scripts.keys(), new.scripts.keys() - old.scripts.keys()
    if (
        len(gone) == len(come) == 1
        and not new.surveyed
        and (len(new.scripts) == 1 or _are_alike(old, min(gone), new, min(come)))
    ):
        old.scripts[come.pop()] = old.scripts.pop(gone.pop())  # It was renamed.
    for key in {**new.scripts, **old.scripts}:
        before, after = old.scripts.get(key), new.scripts.get(key)
        if before and after and old.surveyed and new.surveyed:
            scripts.append(_op_diff(before, after, old, new))
        elif before and after:
            scripts.append(_script_diff(before, after, old.stored(before), new.stored(after)))
            _set_aside_unshared_symptoms(scripts[-1], old.symptoms, new.symptoms)
        elif old.surveyed and new.surveyed:
            only = f"it is only in the {'new' if after else 'old'} survey"
            scripts.append(ScriptDiff(key[1], is_surveyed=True, incomparable=[only]))
        elif after:
            scripts.append(ScriptDiff(after.name, new=after.faults, incomparable=["it is only in the new results"]))
        elif before:
            scripts.append(ScriptDiff(before.name, incomparable=["it is only in the old results"]))
    scripts.sort(key=lambda script: (not script.new, not script.fixed, not (script.drifts or script.agreement)))
    return Diff(str(old_folder.root), str(new_folder.root), scripts)


def _op_diff(before: ScriptResult, after: ScriptResult, old: _Side, new: _Side) -> ScriptDiff:
    """A gradient broke or was fixed only if the other side found it ok under the same setting."""
    result = ScriptDiff(after.variant, is_surveyed=True)
    faulty = [{fault.sources[0] for fault in script.faults} for script in (before, after)]
    result.unchanged = [fault for fault in after.faults if fault.sources[0] in faulty[0]]
    sides = (after, new, old, faulty[0], result.new, "old"), (before, old, new, faulty[1], result.fixed, "new")
    for script, own, other, its_faults, changed, name in sides:
        for fault in (fault for fault in script.faults if fault.sources[0] not in its_faults):
            ours, theirs = (side.surveyed[after.variant, fault.sources[0]] for side in (own, other))
            if any(verdict == fault.symptom and theirs.get(setting) == "ok" for setting, verdict in ours.items()):
                changed.append(fault)
            else:
                result.incomparable.append(f"{fault.message}, which the {name} survey did not check")
    return result


def _are_alike(old: _Side, before: tuple[str, str], new: _Side, after: tuple[str, str]) -> bool:
    texts = []
    for side, key in ((old, before), (new, after)):
        stored = side.stored(side.scripts[key])
        texts.append("\n".join(_script_in(stored, key[1]).files.values()).splitlines() if stored else [])
    return all(texts) and difflib.SequenceMatcher(None, texts[0], texts[1]).ratio() > 0.5


def _script_in(stored: StoredScenario, variant: str) -> Script:
    return next(script for script in stored.plan.scripts if script.variant == variant)


def _set_aside_unshared_symptoms(result: ScriptDiff, old: list[str], new: list[str]) -> None:
    """What one release could not see has neither come nor gone."""
    for faults, seen, why in ((result.new, old, "newly checked"), (result.fixed, new, "not checked by the new side")):
        unshared = [fault for fault in faults if fault.symptom not in seen]
        result.incomparable += [f"{why}: {f.symptom} ({f.place or 'line unknown'}): {f.message}" for f in unshared]
        faults[:] = [fault for fault in faults if fault.symptom in seen]


def _script_diff(
    before: ScriptResult, after: ScriptResult, old: StoredScenario | None, new: StoredScenario | None
) -> ScriptDiff:
    result, twins = ScriptDiff(after.name), recognition.twins(before.faults, after.faults)
    for index, fault in enumerate(after.faults):
        (result.unchanged if index in twins else result.new).append(fault)
    gone = [fault for index, fault in enumerate(before.faults) if index not in twins.values()]
    if old is None or new is None:
        result.incomparable.append("the stored runs are missing, so gradients were not compared")
    old_rows, new_rows = (stored.rows[one.variant] if stored else [] for stored, one in ((old, before), (new, after)))
    for fault in gone:
        doubt = _why_not_fixed(fault, before, after, old_rows, new_rows)
        if doubt:
            result.incomparable.append(f"{fault.symptom} ({fault.place or 'line unknown'}) is gone, but {doubt}")
        else:
            result.fixed.append(fault)
    if after.status != "checked" and after.reason != before.reason:
        result.incomparable.append(f"the new results are {after.status.replace('_', ' ')}: {after.reason}")
    if old and new:
        _drift(result, old_rows, new_rows, old, new)
        result.files = _script_in(old, before.variant).files, _script_in(new, after.variant).files
        if parting := result.agreement and result.agreement.parting:
            for spot, files in zip((parting.old, parting.new), result.files, strict=True):
                spot.quote(files)
    return result


def _why_not_fixed(
    fault: Finding, before: ScriptResult, after: ScriptResult, old_rows: list[Row], new_rows: list[Row]
) -> str | None:
    if any(silenced.symptom == fault.symptom for silenced in after.ignored):
        return "it is now ignored"
    if after.status == "not_checked" or {gap.reason for gap in after.unchecked} - {g.reason for g in before.unchecked}:
        return "the new runs did not check all that the old ones did"
    tested = {_key(row, False) for row in new_rows if row.usable}
    showed = {_key(row, False) for row in old_rows if row.id in set(fault.example_runs)}
    return "the settings that showed it were not run again" if showed and new_rows and not showed & tested else None


def _key(row: Row, with_env: bool) -> tuple[tuple[str, str], ...]:
    draws = {"draws": "equal"} if row.planned.equal_draws else {}
    return tuple((axis, value) for axis, value in (row.setting | draws).items() if with_env or axis != "env")


def _groups(rows: list[Row], with_env: bool) -> dict[tuple[tuple[str, str], ...], Group]:
    grouped: dict[tuple[tuple[str, str], ...], list[Row]] = {}
    for row in rows:
        if row.usable and not row.planned.watches:
            grouped.setdefault(_key(row, with_env), []).append(row)
    return {key: Group(members) for key, members in grouped.items()}


def _traces(stored: StoredScenario, rows: list[Row]) -> dict[str, dict[str, Trace]]:
    """By run. A folder of an earlier release has none."""
    found = {}
    if rows:
        for file in stored.folder.glob("jobs/*/diagnosis.json"):
            with contextlib.suppress(ValidationError, KeyError):
                measures = job.BY_VARIANT.validate_json(file.read_bytes())[rows[0].planned.variant].measures
                found[measures.traced] = measures.traces
    return found


def _drift(
    result: ScriptDiff, old_rows: list[Row], new_rows: list[Row], old: StoredScenario, new: StoredScenario
) -> None:
    # With one environment on each side, a change of environment is the very thing to compare.
    with_env = any(len({row.setting["env"] for row in rows}) > 1 for rows in (old_rows, new_rows))
    versions = [phrases.names(filter(None, (row.tf_version for row in rows))) for rows in (old_rows, new_rows)]
    result.versions = f"TensorFlow {versions[0]} to {versions[1]}" if versions[0] != versions[1] else ""
    olds, news = _groups(old_rows, with_env), _groups(new_rows, with_env)
    obstacles: Counter[str] = Counter({"they ran on one side only": len(olds.keys() ^ news.keys())})
    traces = {**_traces(old, old_rows), **{f"new {name}": kept for name, kept in _traces(new, new_rows).items()}}
    differing, covered = [], []
    for key in (key for key in news if key in olds):
        if olds[key].divergence or news[key].divergence:
            obstacles["identical runs already differ"] += 1
            continue
        before, after = olds[key].like(news[key].first), news[key].first
        found = contrast(before, after, old.values, new.values)
        if found.kind != "identical":
            sides = (
                (before, old.values, traces.get(before.id, {})),
                (after, new.values, traces.get(f"new {after.id}", {})),
            )
            differing.append(sides)
        if not found.compared:
            obstacles[found.reason] += 1
            continue
        result.compared += 1
        covered += [{seen.step for seen in row.observations.values()} for row in (before, after)]
        if found.kind != "identical":
            worst = max(found.variables, key=lambda v: float("inf") if v.relative is None else v.relative, default=None)
            result.drifts.append(
                Drift(
                    axes.describe(dict(key), skip=("draws",)),
                    found.relative,
                    worst.ulp if worst else None,
                    worst.variable if worst else "",
                )
            )
    differing.sort(key=lambda sides: (not (sides[0][2] and sides[1][2]), not sides[1][0].is_whole))
    result.agreement = next(filter(None, (stored_runs.explain(*sides, "old") for sides in differing[:4])), None)
    result.steps = set.intersection(*covered) if covered else set()
    result.drifts.sort(key=lambda drift: -drift.relative)
    result.incomparable += [
        f"{phrases.count(number, 'setting')}: {reason}" for reason, number in obstacles.items() if number
    ]
