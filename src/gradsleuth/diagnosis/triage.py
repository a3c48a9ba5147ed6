"""Spends runs where they can change the verdict.

One run covers all observed steps. Repeats and other settings get brief runs, and more is asked for only where
something differs. A thorough study has all of those already, and lacks only the runs at equal draws and to the end.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from gradsleuth import thresholds
from gradsleuth.config.axes import changes_of
from gradsleuth.diagnosis import inspection, pairs
from gradsleuth.diagnosis.compare.reference import Program
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Archive
from gradsleuth.diagnosis.subject import DiagnosisOptions, Subject
from gradsleuth.diagnosis.training import Follower
from gradsleuth.records import DRAWS_IN_FUNCTIONS, MORE_STEPS, SETS_A_SEED, PlannedRun, Script, Setting
from gradsleuth.records.experiments import Launch, Lost, RunOrder
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.runner.forks.recording import cannot_apply
from gradsleuth.scheduling.study import Place

# Faults that the runs of a later round may take back.
PROVISIONAL = ("zero_gradient", "mismatch")
_CHANGE_THE_COMPILER = {"mode", "determinism"}  # Keras gives up XLA under determinism.


def subject_of(stored: StoredScenario, script: Script, place: Place, lab: Archive) -> Subject | None:
    plan = stored.plan
    rows = [row for row in stored.rows[script.variant] if row.usable and Place.of(row.setting) == place]
    options = DiagnosisOptions(plan.thorough, plan.allow_unseeded)
    if not rows:
        return None
    subject = Subject(script, rows, plan.limits, stored.values, lab.ask, options)
    reference = next((one for one in plan.scripts if one.variant == plan.scenario.file.reference), script)
    if reference is not script:
        subject.programs = _program(stored, reference, place, lab), _program(stored, script, place, lab)
    return subject


def _program(stored: StoredScenario, script: Script, place: Place, lab: Archive) -> Program:
    """As written and seeded, on this device, and in this environment unless it has one of its own."""
    plan = stored.plan
    runs = [run for run in plan.runs + plan.on_demand if run.variant == script.variant and not changes_of(run.setting)]
    run = min(runs, key=lambda r: (r.setting["device"] != place.device, r.setting["env"] != place.env))
    seed = next((other.setting["seed"] for other in runs if other.setting["seed"] != "none"), "0")
    setting = run.setting | {"seed": seed, "device": place.device}
    return Program(stored, script, dataclasses.replace(run, setting=setting), lab.ask)


class Triage:
    def __init__(self, stored: StoredScenario, script: Script, place: Place, lab: Archive) -> None:
        self._stored, self._script, self._place, self._lab = stored, script, place, lab
        plan = stored.plan
        self._planned = [run for run in plan.runs + plan.on_demand if self._is_ours(run)]
        # Stored runs come back one by one, so that a study that is resumed decides as one that never stopped.
        self._ready = stored.set_aside([run for run in plan.on_demand if self._is_ours(run)])
        self._all_cold = all(run.cold for run in self._planned)
        self._brief = max((run.steps for run in self._planned), default=0)
        seeds = (run.setting["seed"] for run in self._planned if not run.equal_draws)
        self._seed = next((seed for seed in seeds if seed != "none"), "none")

    def _is_ours(self, run: PlannedRun) -> bool:
        return run.variant == self._script.variant and Place.of(run.setting) == self._place

    @property
    def _rows(self) -> list[Row]:
        return [row for row in self._stored.rows[self._script.variant] if self._is_ours(row.planned)]

    @property
    def _subject(self) -> Subject | None:
        return subject_of(self._stored, self._script, self._place, self._lab)

    def conduct(self, diagnose: Callable[[Subject], Diagnosis]) -> Diagnosis | None:
        """What matters most comes first, so that a check that is cut short has most of its verdict."""
        thorough = self._stored.plan.thorough
        if not self._planned:  # The variant has an environment of its own.
            return None
        if not thorough:
            self._observe()
        elif subject := self._subject:
            self._do(*self._where_draws_differ(subject))
        if self._subject and any(run.between_places for run in self._planned):
            self._for_other_places()
        if not (subject := self._subject):
            return None
        diagnosis = diagnose(subject)
        rounds = [] if thorough else [self._other_settings, self._later_steps, self._second_opinions]
        for wanted in (*rounds, self._to_the_end):
            if self._do(*wanted(subject, diagnosis)):
                subject = self._subject or subject
                diagnosis = diagnose(subject)
        return diagnosis

    # Finding and doing runs.

    def _runs(
        self, seed: str, changes: Setting | None = None, *, whole: bool = False, **kind: bool
    ) -> list[PlannedRun]:
        """The repeats of one setting, without the controls."""
        kind = {"equal_draws": False, "until_end": False} | kind
        return [
            run
            for run in self._planned
            if (run.setting["seed"], changes_of(run.setting)) == (seed, changes or {})
            and run.steps == (0 if whole else self._brief)
            and all(getattr(run, name) == value for name, value in kind.items())
            and run.cold == self._all_cold
        ]

    def _covering(self, seed: str) -> list[PlannedRun]:
        """Brief runs will do for a script that ends within them."""
        brief = [row for row in self._rows if row.planned.steps]
        return self._runs(seed, whole=not all(row.is_whole for row in brief))

    def _do(self, *runs: PlannedRun) -> bool:
        """Tells whether any was new."""
        done = {row.planned.key for row in self._rows}
        new = list({run.key: run for run in runs if run.key not in done}.values())
        plan, folder = self._stored.plan, str(self._stored.folder.resolve())

        def do(run: PlannedRun) -> Row:
            if run.key in self._ready:
                return self._ready[run.key]
            launch = Launch(self._script, run.setting, run.within(plan.limits), run.cold)
            return self._stored.row_of(run, self._lab.run(RunOrder(run.key, launch, run, folder, plan.probe)))

        with ThreadPoolExecutor(len(new) or 1) as threads:
            self._stored.add(list(threads.map(do, new)))
        return bool(new)

    # The rounds.

    def _observe(self) -> None:
        """All steps, with the script's own seeding if that repeats and with ours if not, and a repeat of each."""
        first = self._rows[0]
        if first.run.outcome == "skipped":
            return
        plain = self._runs("none")[:1]
        self._do(*plain)
        if not any(row.usable for row in self._rows):
            return
        own = next(row for row in self._rows if row.planned in plain)
        on_its_own = SETS_A_SEED in own.run.noticed or not any(first.differences(own))
        chosen, other = ("none", self._seed) if on_its_own else (self._seed, "none")
        self._do(*self._covering(chosen)[:1])
        self._do(*self._repeat(chosen), *self._repeat(other))
        subject = self._subject
        if subject and subject.varying and (on_its_own or not subject.repeats_when_seeded):
            # Two forks that agree tell hash order from a race.
            self._do(*self._runs("none")[:2], *self._runs(self._seed)[:2], *self._covering(self._seed)[:1])
        if subject := self._subject:
            self._do(*self._covering("none" if subject.repeats_as_written else self._seed)[:1])

    def _for_other_places(self) -> None:
        neutral = [run for run in self._planned if run.between_places]
        for determinism in ("on", "off"):
            wanted = [run for run in neutral if run.setting["determinism"] == determinism]
            self._do(*wanted[:1])
            if any(row.usable for row in self._rows if row.planned in wanted):
                self._do(*wanted)
                return

    def _repeat(self, seed: str) -> list[PlannedRun]:
        """One more run as written, unless there are two and one of them is a fork."""
        rows = [row for row in self._rows if row.setting["seed"] == seed and not changes_of(row.setting)]
        enough = len(rows) > 1 and any(row.planned.cold == self._all_cold for row in rows)
        return [] if enough else [run for run in self._runs(seed) if all(run is not row.planned for row in rows)][:1]

    def _other_settings(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        row = subject.plainest(subject.own)
        seed = row.setting["seed"]
        if not any(other.planned.steps == self._brief for other in subject.group_of(row).rows):
            yield from self._runs(seed)[:1]
        settings: dict[str, PlannedRun] = {}
        for run in self._planned:
            changes = changes_of(run.setting)
            is_first = (run.setting["seed"], run.repeat, run.steps, run.until_end) == (seed, 0, self._brief, False)
            if is_first and len(changes) <= 1 and self._is_telling(changes, row, subject):
                equal_draws = self._draws(subject) and changes.keys() <= _CHANGE_THE_COMPILER
                if run.equal_draws == equal_draws and (changes or equal_draws) and not cannot_apply(run.setting):
                    settings.setdefault("threads" if "threads" in changes else run.key, run)  # One count will do.
        yield from settings.values()

    @staticmethod
    def _draws(subject: Subject) -> bool:
        return any(DRAWS_IN_FUNCTIONS in row.run.noticed for row in subject.own)

    def _is_telling(self, changes: Setting, row: Row, subject: Subject) -> bool:
        if "threads" in changes:
            return self._place.device == "cpu"
        if "determinism" in changes:
            return self._place.device != "cpu" or not (subject.repeats_when_seeded or subject.repeats_as_written)
        if "mode" in changes:  # A v1 graph has no other mode, and any other script would have to be rewritten as one.
            return "session" not in (changes["mode"], row.effective["mode"])
        return True

    def _later_steps(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        """The experiments went through all steps too. Where they part from the run, a brief one may have missed it."""
        follower = Follower(subject)
        row, seed = follower.row, follower.row.setting["seed"]
        if row.planned.steps:
            return
        again = follower.run() if follower.trains else None
        if again and not isinstance(again, Lost) and not subject.group_of(row).divergence:
            pairs_of_steps = zip(row.run.observations, again.observations, strict=False)
            if any(ours.digest != theirs.digest for ours, theirs in pairs_of_steps):
                yield from self._runs(seed, whole=True)[:2]
        if _may_freeze_state(subject):
            yield from self._both_sides(seed, {"mode": "eager"}, whole=True, equal_draws=self._draws(subject))

    def _second_opinions(self, subject: Subject, diagnosis: Diagnosis) -> Iterator[PlannedRun]:
        faults = {finding.symptom for finding in diagnosis.findings if finding.severity == "fault"}
        differs_later = any(
            group.divergence and group.divergence.at.step > self._brief > 0 for group in subject.varying
        )
        if "zero_gradient" in faults or differs_later:  # It may be the luck of one seed, or the lack of any.
            for seed in ("none", self._seed):
                yield from self._covering(seed)[: 1 + differs_later]
        for pair in map(pairs.most_telling, pairs.within(subject)):
            contrast, other = pair.contrast, pair.other
            shared = [(seen, other.observations.get(at)) for at, seen in pair.baseline.observations.items()]
            unseen = contrast.kind == "small" and any(twin and _part(seen.sizes, twin.sizes) for seen, twin in shared)
            lacks_values = contrast.kind == "not_kept" or (
                unseen and any(not subject.values(s.digest) for s, _ in shared)
            )
            if lacks_values or (contrast.kind == "large" and "mismatch" in faults):
                whole = lacks_values or not other.planned.steps
                yield from self._both_sides(
                    other.setting["seed"], changes_of(other.setting), whole=whole, equal_draws=other.planned.equal_draws
                )

    def _both_sides(self, seed: str, changes: Setting, whole: bool, equal_draws: bool) -> Iterator[PlannedRun]:
        for side in ({}, changes):
            yield from self._runs(seed, side, whole=whole, equal_draws=equal_draws)[:2]

    def _where_draws_differ(self, subject: Subject) -> Iterator[PlannedRun]:
        seed = subject.plainest(subject.own).setting["seed"]
        for pair in map(pairs.most_telling, pairs.within(subject) if self._draws(subject) else ()):
            recompiled = pair.axis == "mode" or pair.baseline.effective["mode"] != pair.other.effective["mode"]
            if recompiled and pair.contrast.kind in ("large", "not_compared"):
                yield from self._both_sides(seed, {pair.axis: pair.value}, whole=True, equal_draws=True)

    def _to_the_end(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        row = subject.plainest(subject.own)
        if MORE_STEPS in row.run.noticed:
            yield from self._runs(row.setting["seed"], whole=True, until_end=True)


def _may_freeze_state(subject: Subject) -> bool:
    """Python decides otherwise at a later step, where the gradient op by op is not the script's."""
    steps = [(seen, step) for seen, step in inspection.inspect(subject).all_steps() if step.python]
    parting = [_part(seen.sizes, step.sizes) for seen, step in steps]
    # Other draws make all steps part. Then a changing array is no sign either, since it may be an argument.
    digests = {(seen.call, step.python[not all(parting)]) for seen, step in steps}
    return any(parting) and len(digests) > len({seen.call for seen, _ in steps})


def _part(ours: list[float], theirs: list[float]) -> bool:
    """Whether the target or the gradient differs in size by more than rounding."""
    rounding = thresholds.SURELY_ROUNDING_IN_SINGLE
    return not all(math.isclose(one, other, rel_tol=rounding) for one, other in zip(ours, theirs, strict=True))
