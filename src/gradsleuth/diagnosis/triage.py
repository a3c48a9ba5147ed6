"""Decides which runs a script gets beyond the planned ones, and looks for the symptoms in them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator

from gradsleuth import thresholds
from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.config.axes import changes_of
from gradsleuth.diagnosis import diagnose, inspection, pairs
from gradsleuth.diagnosis.compare.reference import Program
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Archive
from gradsleuth.diagnosis.subject import DiagnosisOptions, Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import (
    CALLS_FUNCTIONS,
    CALLS_XLA,
    DRAWS_IN_FUNCTIONS,
    HASH_ORDER,
    MORE_STEPS,
    SETS_A_SEED,
    PlannedRun,
    Script,
    Setting,
)
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Entry
from gradsleuth.results.rows import Row, limits_after
from gradsleuth.results.stored import never_started
from gradsleuth.runner.forks.recording import cannot_apply
from gradsleuth.scheduling.study import Place, ScenarioPlan

# Faults that the runs of a later round may take back.
_PROVISIONAL = ("zero_gradient", "mismatch")
_CHANGE_THE_COMPILER = {"mode", "determinism"}  # Keras gives up XLA under determinism.
# A brief run that takes longer costs as much as importing TensorFlow. Then one thread, seldom more than a note, goes.
_COSTLY_SECONDS = 3.0
_LEAST_SHARE, _BRIEF_RUNS_IN_A_SHARE = 15.0, 2  # A run in another mode gets the seconds of both.


def conduct(script: Script, place: Place, lab: Archive) -> Diagnosis | None:
    """None if no run in this place computed a gradient."""
    return Triage(script, place, lab).conduct() if lab.stored.rows_in(script, place) else None


def subject_of(script: Script, place: Place, lab: Archive) -> Subject | None:
    plan = lab.stored.plan
    rows = [row for row in lab.stored.rows_in(script, place) if row.usable]
    if not rows:
        return None
    limits = limits_after(lab.stored.rows_in(script, place), plan.limits)
    subject = Subject(script, rows, limits, lab.stored.values, lab.ask, _options_of(plan))
    reference = next((one for one in plan.scripts if one.variant == plan.scenario.file.reference), script)
    if reference is not script:
        subject.programs = _program(reference, place, lab), _program(script, place, lab)
    return subject


def _options_of(plan: ScenarioPlan) -> DiagnosisOptions:
    return DiagnosisOptions(plan.effort.thorough, plan.allow_unseeded)


def _program(script: Script, place: Place, lab: Archive) -> Program:
    """Seeded, on this device, and in this environment unless it has one of its own."""
    plan = lab.stored.plan
    env = plan.scenario.file.variants[script.variant].env or place.env
    return Program(lab.stored, script, plan.run(script, _seeded(plan, Place(env, place.device))), lab.ask)


def _seeded(plan: ScenarioPlan, place: Place) -> Setting:
    """The script as written, under a seed even if the matrix has none."""
    setting = plan.effort.control | {"env": place.env, "device": place.device}
    return setting | {"seed": "0"} if setting["seed"] == "none" else setting


class Triage:
    """Diagnoses one script in one place, and spends runs only where they can change the verdict.

    It works in rounds. Each looks at the rows so far and requests more runs by their values, and then the symptoms
    are looked for again. One run covers all observed steps. Repeats and other settings get brief runs, and whole ones
    only where something differs. A thorough study has all of those already, and lacks only the runs at equal draws
    and the one that watches the later steps.

    It always starts from the planned rows, and gets a stored run only by requesting it. So a study that is resumed
    decides as one that never stopped.
    """

    def __init__(self, script: Script, place: Place, lab: Archive) -> None:
        self._script, self._place, self._lab = script, place, lab
        self._plan = lab.stored.plan
        self._effort = self._plan.effort
        self._brief = self._effort.brief_steps
        self._seed = self._effort.control["seed"]
        self._symptoms = diagnose.modules_for(self._plan.only)
        self._provisional: tuple[str, ...] = () if self._effort.thorough else _PROVISIONAL
        self._early: list[Diagnosed] = []
        self._compares_runs = "run_to_run" in self._symptoms or "mismatch" in self._symptoms

    @property
    def _rows(self) -> list[Row]:
        return self._lab.stored.rows_in(self._script, self._place)

    @property
    def _subject(self) -> Subject | None:
        return subject_of(self._script, self._place, self._lab)

    @property
    def _brief_seconds(self) -> float:
        """What the first fork took. It is stored, so a resumed study decides alike."""
        return next((row.seconds_when_idle for row in self._rows if not row.planned.cold), 0.0)

    @property
    def _is_costly(self) -> bool:
        return self._brief_seconds > _COSTLY_SECONDS

    def conduct(self) -> Diagnosis | None:
        """What matters most comes first, so that a check that is cut short has most of its verdict."""
        if not self._effort.thorough:
            self._observe()
        elif self._compares_runs:
            self._look_for_hash_order()
        if not (subject := self._subject):
            return None
        self._for_other_places()
        row = subject.plainest(subject.own)
        if inspection.draws_otherwise_op_by_op(row):  # The oracle's trace must reproduce a run.
            self._request(*self._runs(row.setting["seed"], whole=not row.planned.steps, equal_draws=True))
        rounds: list[Callable[[Subject, Diagnosis], Iterator[PlannedRun]]] = [self._watching, self._later_calls]
        if self._effort.thorough:
            self._request(*self._where_draws_differ(subject))
        else:
            settings = [self._other_settings, self._baselines] if "mismatch" in self._symptoms else []
            repeats = [self._later_steps] if self._compares_runs else []
            rounds = [*settings, *repeats, self._second_opinions, *rounds]
        subject = self._subject or subject
        diagnosis = self._diagnose(subject)
        for wanted in rounds:
            if self._request(*wanted(subject, diagnosis)):
                subject = self._subject or subject
                diagnosis = self._diagnose(subject)
            if wanted == self._second_opinions:
                self._provisional = ()
                for fault in (finding for finding in diagnosis.findings if finding.severity == "fault"):
                    self._announce(fault.symptom, fault)
        return diagnosis

    def _diagnose(self, subject: Subject) -> Diagnosis:
        diagnosis = diagnose.look_for_all(self._symptoms, subject, self._announce)
        diagnosis.findings = self._with_early_causes(diagnosis.findings)
        reason = f"`--only` looked for {phrases.names(self._plan.only)} alone"
        for symptom in diagnose.MODULES:
            if symptom not in self._symptoms and SYMPTOMS[symptom].severity == "fault":
                diagnosis.ledger.append(Entry(what=symptom, state="not_checked", reason=reason))
        return diagnosis

    def _announce(self, symptom: str, fault: Diagnosed) -> None:
        if symptom not in self._provisional:
            self._lab.announce(self._script, fault)

    # Building and requesting runs.

    def _runs(
        self,
        seed: str,
        changes: Setting | None = None,
        count: int = 1,
        *,
        whole: bool = False,
        equal_draws: bool = False,
    ) -> list[PlannedRun]:
        """The first `count` repeats of the script with these changes. None if the matrix lacks such a change."""
        changes = changes or {}
        if any(value not in self._effort.axes[axis] for axis, value in changes.items()):
            return []
        setting = _seeded(self._plan, self._place) | {"seed": seed} | changes
        steps, repeats = 0 if whole else self._brief, range(min(count, self._effort.repeats))
        return [self._plan.run(self._script, setting, repeat, steps, equal_draws=equal_draws) for repeat in repeats]

    def _covering(self, seed: str, count: int = 1) -> list[PlannedRun]:
        """Runs that observe all steps. Brief ones will do for a script that ends within them."""
        ends_early = all(row.is_whole for row in self._rows if row.planned.steps)
        return self._runs(seed, count=count, whole=not ends_early)

    def _both_sides(
        self, seed: str, changes: Setting, count: int, *, whole: bool, equal_draws: bool
    ) -> Iterator[PlannedRun]:
        for side in ({}, changes):
            yield from self._runs(seed, side, count, whole=whole, equal_draws=equal_draws)

    def _without_a_row(self, runs: Iterable[PlannedRun]) -> list[PlannedRun]:
        known = {row.id for row in self._rows}
        return list({run.run_id: run for run in runs if run.run_id not in known}.values())

    def _request(self, *runs: PlannedRun) -> bool:
        """Gives each run a row. Returns whether any of them had none yet."""
        new = self._without_a_row(runs)
        for run in new:
            run.last_phase = limits_after(self._rows, self._plan.limits).last_phase
        if new:
            self._lab.request(self._script, new)
        return bool(new)

    def _row_of(self, run: PlannedRun) -> Row:
        self._request(run)
        return next(row for row in self._rows if row.id == run.run_id)

    # The rounds.

    def _observe(self) -> None:
        """All steps, with the script's own seeding if that repeats and with ours if not, and a repeat of each."""
        first = self._rows[0]
        if first.run.outcome == "skipped" or never_started(first):
            return
        self._announce_what_shows_at_once(first)
        if first.usable and self._seeded_runs_will_do():
            return
        unseeded = self._row_of(*self._runs("none"))
        if not any(row.usable for row in self._rows):
            return
        seeds_itself = SETS_A_SEED in unseeded.run.noticed or not any(first.differences(unseeded))
        chosen = "none" if seeds_itself else self._seed
        self._request(*self._covering(chosen))
        if not self._compares_runs and (subject := self._subject):
            if chosen == "none" and not subject.repeats_as_written:
                self._request(*self._covering(self._seed))
            return
        self._request(*self._repeat(chosen), *self._repeat("none"))
        # A race may pass for a repeat. Other settings then show it, but a v1 graph has none that would.
        if "session" in first.effective["mode"]:
            self._request(*self._repeat(self._seed))
        self._look_for_hash_order()
        subject = self._subject
        if subject and subject.varying and (seeds_itself or not subject.repeats_when_seeded):
            # Two forks that agree tell hash order from a race.
            self._request(*self._runs("none", count=2), *self._runs(self._seed, count=2), *self._covering(self._seed))
        if subject := self._subject:
            self._request(*self._covering("none" if subject.repeats_as_written else self._seed))

    def _announce_what_shows_at_once(self, first: Row) -> None:
        """A None or NaN in the first steps is the likeliest fault, and worth a trace before any more slow runs."""
        steps = first.observations.values()
        is_broken = first.first_non_finite or any(g.digest is None for seen in steps for g in seen.gradients)
        names = [name for name in self._symptoms if name in ("none_gradient", "non_finite")]
        if self._lab.traces_early and is_broken and names and first.usable and not first.run.loops_left:
            # As in a study of only these steps, so that nothing asks for more of them.
            limits = first.planned.within(limits_after([first], self._plan.limits))
            row = Row(dataclasses.replace(first.planned, steps=0), first.run)
            subject = Subject(self._script, [row], limits, self._lab.stored.values, self._lab.ask)
            self._early = diagnose.look_for_all(names, subject, self._announce).findings

    def _with_early_causes(self, findings: list[Diagnosed]) -> list[Diagnosed]:
        """A check that was cut short may have traced its first run, and no later one."""
        vague = {(one.symptom, one.at) for one in findings if one.cause == "unknown"}
        known = vague & {(one.symptom, one.at) for one in self._early if one.cause != "unknown"}
        early = [one for one in self._early if (one.symptom, one.at) in known]
        return early + [one for one in findings if (one.symptom, one.at) not in known]

    def _seeded_runs_will_do(self) -> bool:
        """Unseeded runs could add only a note where the script is excused, and repeats under our seed."""
        options = _options_of(self._plan)
        if not options.excuses(self._rows):
            return False
        self._request(*self._covering(self._seed))
        self._request(*self._repeat(self._seed))
        self._look_for_hash_order()
        subject = self._subject
        # A later step may have set a seed.
        return subject is not None and subject.repeats_when_seeded and options.excuses(self._rows)

    def _look_for_hash_order(self) -> None:
        """Forks share a hash seed, so it takes cold runs. The first may be enough."""
        if self._place != Place.of(self._effort.control) or not any(HASH_ORDER in r.run.noticed for r in self._rows):
            return
        controls = [self._plan.run(self._script, *control) for control in self._effort.controls_for_hash_order()]
        for runs in (controls[:1], controls[1:]):
            subject = self._subject
            if subject and not any(group.varies_only_when_cold for group in subject.varying):
                self._request(*runs)

    def _repeat(self, seed: str) -> list[PlannedRun]:
        """One more run as written, unless there are two, and not both are control runs."""
        rows = [row for row in self._rows if row.setting["seed"] == seed and not changes_of(row.setting)]
        if len(rows) > 1 and any(row.planned.repeat < self._effort.repeats for row in rows):
            return []
        return self._without_a_row(self._runs(seed, count=2))[:1]

    def _for_other_places(self) -> None:
        """Places are compared seeded, at equal draws, without TF32, and with determinism on if TensorFlow allows."""
        places = {Place.of(run.setting) for run in self._plan.runs if run.variant == self._script.variant}
        if sum(self._plan.has_gpu or place.device == "cpu" for place in places) < 2:
            return
        for determinism in ("on", "off"):
            setting = _seeded(self._plan, self._place) | {"determinism": determinism}
            if self._place.device != "cpu":
                setting["tf32"] = "off"
            build = functools.partial(self._plan.run, self._script, setting, equal_draws=True, between_places=True)
            if self._row_of(build()).usable:
                if self._effort.repeats > 1:
                    self._request(build(1, self._brief))
                return

    def _other_settings(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        """A brief run for each single change in the matrix that could tell anything here."""
        row = subject.plainest(subject.own)
        seed = row.setting["seed"]
        if not any(other.planned.steps == self._brief for other in subject.group_of(row).rows):
            yield from self._runs(seed)
        here = (one for one in self._effort.settings if Place.of(one) == self._place and one["seed"] == seed)
        wanted: dict[str, Setting] = {}
        for setting in here:
            changes = changes_of(setting)
            if len(changes) == 1 and self._is_telling(changes, row, subject) and not cannot_apply(setting):
                wanted.setdefault("threads" if "threads" in changes else str(changes), changes)  # One count will do.
        # One compiled program serves all steps of an eager script, so a short one is seen to its end under XLA too.
        is_short = row.effective["mode"] == "eager" and MORE_STEPS not in row.run.noticed and not row.planned.steps
        for changes in wanted.values():
            equal_draws = _draws(subject) and changes.keys() <= _CHANGE_THE_COMPILER
            whole = is_short and changes.get("mode") == "xla" and not equal_draws
            for run in self._runs(seed, changes, whole=whole, equal_draws=equal_draws):
                if "mode" in changes:
                    run.share = _LEAST_SHARE + _BRIEF_RUNS_IN_A_SHARE * self._brief_seconds
                    run.key = self._plan.key_of(self._script, run)
                yield run

    def _baselines(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        """For the settings that were tried at equal draws, unless another run serves."""
        for group in subject.groups.values():
            row = group.first
            if not row.planned.equal_draws or row.planned.between_places:
                continue
            for axis in changes_of(row.setting):
                baseline = pairs.baseline_of(subject, group, axis)
                # A whole run reaches a later phase in another state than a brief one.
                if baseline is None or (row.run.loops_left and baseline.like(row).planned.steps != row.planned.steps):
                    yield from self._runs(row.setting["seed"], equal_draws=True)

    def _is_telling(self, changes: Setting, row: Row, subject: Subject) -> bool:
        if "threads" in changes:
            return self._place.device == "cpu" and not self._is_costly
        if "determinism" in changes:
            return self._place.device != "cpu" or not (subject.repeats_when_seeded or subject.repeats_as_written)
        if "mode" in changes:  # A v1 graph has no other mode, and any other script would have to be rewritten as one.
            return "session" not in (changes["mode"], row.effective["mode"]) and not _runs_as(changes["mode"], row)
        return True

    def _later_steps(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        """The experiments went through all steps too. Where they differ from the run, brief runs are not enough."""
        row, inspected = subject.plainest(subject.own), inspection.inspect(subject)
        seed, traced = row.setting["seed"], inspected.tracer.op_by_op
        if row.planned.steps:
            return
        # An eager step is traced with the very same kernels, so even its last bits must repeat.
        eager = (seen for seen in inspected.tracer.row.observations.values() if seen.executed == "eager")
        other_bits = any(traced.get(seen.id, seen).digest != seen.digest for seen in eager if not seen.thread)
        if (other_bits or inspected.not_reproduced) and not subject.group_of(row).divergence:
            yield from self._runs(seed, count=2, whole=True)
        if _may_freeze_state(inspected):
            yield from self._both_sides(seed, {"mode": "eager"}, 2, whole=True, equal_draws=_draws(subject))

    def _second_opinions(self, subject: Subject, diagnosis: Diagnosis) -> Iterator[PlannedRun]:
        """Runs that confirm a provisional fault, or that keep the values which a comparison lacked."""
        faults = {finding.symptom for finding in diagnosis.findings if finding.severity == "fault"}
        differs_later = any(
            group.divergence and group.divergence.at.step > self._brief > 0 for group in subject.varying
        )
        if "zero_gradient" in faults or differs_later:  # It may be the luck of one seed, or the lack of any.
            for seed in ("none", self._seed):
                yield from self._covering(seed, 2 if differs_later else 1)
        for pair in map(pairs.most_telling, pairs.within(subject)):
            other, lacks_values = pair.other, _lacks_values(pair)
            if pair.contrast.kind == "large" or (pair.axis == "threads" and pair.contrast.kind != "identical"):
                yield from self._repeat(self._seed)  # It may be a race, which the first repeat hid by luck.
            if lacks_values or (pair.contrast.kind == "large" and "mismatch" in faults):
                whole, equal_draws = lacks_values or not other.planned.steps, other.planned.equal_draws
                changes = changes_of(other.setting)
                yield from self._both_sides(other.setting["seed"], changes, 2, whole=whole, equal_draws=equal_draws)
            if pair.axis == "mode" and pair.contrast.kind == "large" and "mismatch" in faults:
                for mode in ("eager", "graph"):  # They tell whether leaving out XLA is a cure.
                    yield from self._runs(other.setting["seed"], {"mode": mode}, equal_draws=other.planned.equal_draws)

    def _where_draws_differ(self, subject: Subject) -> Iterator[PlannedRun]:
        """Each compiler has its own random generator, so such settings are compared again at equal draws."""
        if not _draws(subject):
            return
        seed = subject.plainest(subject.own).setting["seed"]
        for pair in map(pairs.most_telling, pairs.within(subject)):
            recompiled = pair.axis == "mode" or pair.baseline.effective["mode"] != pair.other.effective["mode"]
            if recompiled and pair.contrast.kind in ("large", "not_compared"):
                yield from self._both_sides(seed, {pair.axis: pair.value}, 1, whole=True, equal_draws=True)

    def _watching(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        """One run goes on past the observed steps, unless a NaN has ended the training within them."""
        row = subject.plainest(subject.own)
        is_lost = row.first_non_finite is not None and not row.first_non_finite.after_leaving
        if (self._effort.until_end or self._effort.watch_seconds) and MORE_STEPS in row.run.noticed and not is_lost:
            yield self._plan.run(self._script, row.setting, watches=True)

    def _later_calls(self, subject: Subject, _: Diagnosis) -> Iterator[PlannedRun]:
        """A whole run that goes the watching run's way, up to the gradient calls that only that one reached."""
        row = subject.watching
        if row and row.run.watched:
            later = [seen.count for seen in row.observations.values() if seen.key not in subject.calls]
            if any(later):
                route = [min(end, max(later) + 1) for end in row.run.watched.whole_route]
                yield self._plan.run(self._script, row.setting, route=route)


def _runs_as(mode: str, row: Row) -> bool:
    """Whether the script as written has nothing that this mode would change."""
    would_change = {"eager": CALLS_FUNCTIONS, "graph": CALLS_XLA}
    return mode in would_change and row.effective["mode"] == mode and would_change[mode] not in row.run.noticed


def _draws(subject: Subject) -> bool:
    return any(DRAWS_IN_FUNCTIONS in row.run.noticed for row in subject.own)


def _lacks_values(pair: pairs.Pair) -> bool:
    """Whether steps whose values were not kept may hide a difference between the two runs."""
    if pair.contrast.kind != "small":
        return pair.contrast.kind == "not_kept"
    steps = [(seen, pair.other.observations.get(at)) for at, seen in pair.baseline.observations.items()]
    sizes_differ = any(twin and _sizes_differ(seen.sizes, twin.sizes) for seen, twin in steps)
    return sizes_differ and any(not pair.subjects[0].values(seen.digest) for seen, _ in steps)


def _may_freeze_state(inspected: inspection.Inspected) -> bool:
    """Whether the Python in a function changes between steps, while op by op the gradient is not the script's."""
    observed, traced = inspected.tracer.row.observations, inspected.tracer.op_by_op
    steps = [(observed[at], python) for at, python in inspected.python.items() if at in traced]
    differing = [_sizes_differ(seen.sizes, traced[seen.id].sizes) for seen, _ in steps]
    # Draws that cannot be made equal make all steps differ. Then a changing array may just be an argument.
    digests = {(seen.call, python[not all(differing)]) for seen, python in steps}
    return any(differing) and len(digests) > len({seen.call for seen, _ in steps})


def _sizes_differ(ours: list[float], theirs: list[float]) -> bool:
    """Whether the target or the gradient differs in size by more than rounding."""
    rounding = thresholds.SURELY_ROUNDING_IN_SINGLE
    return not all(math.isclose(one, other, rel_tol=rounding) for one, other in zip(ours, theirs, strict=True))
