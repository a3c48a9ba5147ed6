"""Runs a script with an edit, and decides whether the edit holds."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from gradsleuth.diagnosis import diagnose, inspection
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Archive
from gradsleuth.diagnosis.patches import side_effects
from gradsleuth.diagnosis.patches.candidate import Candidate
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.symptoms import run_to_run
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import PlannedRun, Script, digest_of
from gradsleuth.results.findings import Fix
from gradsleuth.results.rows import Row, settle_outcomes

# These compare runs or only make notes, so they are looked for only to see their own finding go.
_NOT_SIDE_EFFECTS = {"run_to_run", "mismatch", "differs_from_reference", "gpu_risk", "precision_loss", "nan_risk"}
_REPEATS = 3  # Beside the two runs that differed.


class Rejected(Exception):
    """Its text says why, and follows a "but"."""


class Trial:
    """Holds edits against one finding.

    The edited script gets the runs in which the finding showed, and the same diagnosis. It has a digest of its own,
    so its runs and answers are stored beside the script's and never taken for them. The cheapest tests come first.
    """

    def __init__(self, finding: Diagnosed, diagnosis: Diagnosis, subject: Subject, lab: Archive) -> None:
        self._finding, self._diagnosis, self._subject, self._lab = finding, diagnosis, subject, lab
        self._row = subject.plainest(subject.own)

    def of(self, candidate: Candidate) -> Fix:
        """Raises `Rejected`, also if the edit could not be judged."""
        script = self._subject.script
        patched = dataclasses.replace(
            script,
            files=script.files | candidate.files,
            digest=digest_of(script.digest, candidate.files),
            is_patched=True,
        )
        (row,) = self._run(patched, [self._like(patched, self._row)])
        comparison = side_effects.Comparison(self._subject, self._subject_of(patched, [row]), self._finding, candidate)
        if harm := comparison.harm():
            raise Rejected(harm)
        others = [run for run in self._other_runs(patched, row) if run.key != row.planned.key]
        rows = [row, *self._run(patched, others)]
        subject = self._subject_of(patched, rows)
        own = diagnose.modules_for([self._finding.symptom])
        rest = [name for name in diagnose.MODULES if name not in own and name not in _NOT_SIDE_EFFECTS]
        self._require_a_cure(subject, diagnose.look_for_all(own, subject))
        self._require_nothing_new(diagnose.look_for_all(own + rest, subject))
        if subject.watching and (harm := comparison.harm_in_later_steps(subject)):
            raise Rejected(harm)
        return comparison.fix(self._repeats(subject))

    def _other_runs(self, patched: Script, first: Row) -> Iterator[PlannedRun]:
        """Those that it takes to show the finding, and to judge the gradient."""
        subject, finding, plan = self._subject, self._finding, self._lab.stored.plan
        showing = sorted((row for row in subject.rows if row.id in finding.run_ids), key=subject.plainness)
        if inspection.draws_otherwise_op_by_op(first):
            yield plan.run(patched, first.setting, equal_draws=True)
        if finding.symptom == "run_to_run":
            divergence = next(filter(None, (subject.group_of(row).divergence for row in showing)), None)
            for row in divergence[:2] if divergence else ():
                yield plan.run(patched, row.setting, row.planned.repeat, row.planned.steps)
        elif finding.symptom == "mismatch":
            other = max(showing, key=lambda row: row.planned.equal_draws)
            baseline = first.setting | {"seed": other.setting["seed"]}
            for setting in (baseline, other.setting):
                yield plan.run(patched, setting, equal_draws=other.planned.equal_draws)
            if baseline["seed"] == "none":  # Such runs are compared only if they repeat.
                yield plan.run(patched, baseline, 1, plan.effort.brief_steps)
        elif subject.watching and finding.at and finding.at not in self._row.observations:
            yield self._like(patched, subject.watching)

    def _like(self, patched: Script, row: Row) -> PlannedRun:
        """Whole, since an error may have ended a brief run. A watching run goes the same way, to get as far."""
        route = row.run.watched.whole_route if row.planned.watches and row.run.watched else row.planned.route
        return self._lab.stored.plan.run(patched, row.setting, watches=row.planned.watches, route=route)

    def _run(self, patched: Script, runs: list[PlannedRun]) -> list[Row]:
        for run in runs:
            run.last_phase = self._subject.limits.last_phase and self._row.run.outcome == "ok"
        rows = self._lab.rows_aside(patched, list({run.key: run for run in runs}.values())) if runs else []
        settle_outcomes(rows)
        known_errors = {row.run.reason for row in self._subject.own if row.run.outcome == "error"}
        for row in rows:
            if row.run.outcome != "ok" and row.run.reason not in known_errors:
                raise Rejected(f"then its run did not finish ({row.run.reason})")
            if not row.usable or row.probe_failed:
                why = "".join(f" ({gap.reason})" for gap in row.run.gaps[:1])
                raise Rejected(f"then no gradient could be observed{why}")
        return rows

    def _subject_of(self, patched: Script, rows: list[Row]) -> Subject:
        subject, lab = self._subject, self._lab
        options = dataclasses.replace(subject.options, thorough=False, allow_unseeded=False)
        return Subject(patched, rows, subject.limits, lab.stored.values, lab.ask, options)

    def _require_a_cure(self, subject: Subject, diagnosis: Diagnosis) -> None:
        """A note of the same symptom counts too, or an edit could pass by making the fault look meant."""
        symptom = self._finding.symptom
        if symptom == "run_to_run" and subject.varying:
            raise Rejected("its runs still differed")
        before = {_kind_and_line(one) for one in self._diagnosis.findings if one.symptom == symptom}
        after = {_kind_and_line(one): one for one in diagnosis.findings if one.symptom == symptom}
        same_cause = Counter(cause for cause, _ in before)
        same_cause[self._finding.cause] -= 1
        if left := Counter(cause for cause, _ in after) - same_cause:
            stays = next(one for (cause, _), one in after.items() if cause in left)
            raise Rejected("the finding stayed" if stays.cause == self._finding.cause else _then(stays))
        claims = [entry for entry in diagnosis.ledger if entry.what == symptom]
        if claims and not any(entry.state in ("checked", "found") for entry in claims):
            raise Rejected(f"then it could not be checked ({claims[-1].reason})")

    def _require_nothing_new(self, diagnosis: Diagnosis) -> None:
        known = {(one.symptom, one.cause) for one in self._diagnosis.findings if one.severity == "fault"}
        for finding in diagnosis.findings:
            if finding.severity == "fault" and (finding.symptom, finding.cause) not in known:
                raise Rejected(_then(finding))
        unchecked = {entry.what for entry in self._diagnosis.ledger if entry.state == "not_checked"}
        for entry in diagnosis.ledger:
            if entry.state == "not_checked" and entry.what not in unchecked - {self._finding.symptom}:
                raise Rejected(f"then it could not be checked ({entry.reason})")

    def _repeats(self, subject: Subject) -> int:
        """How many runs gave the same bits. A race can hide in two."""
        if self._finding.symptom != "run_to_run":
            return 0
        group = max(subject.groups.values(), key=lambda group: len(group.rows))
        more = 0 if self._finding.cause == "hash_order" else _REPEATS
        if more and not run_to_run.repeats_in(subject, group.rows[-1], more):
            raise Rejected("its runs still differed")
        return len(group.rows) + more


def _kind_and_line(finding: Diagnosed) -> tuple[str, object]:
    return finding.cause, finding.site and (finding.site.file, finding.site.line)


def _then(finding: Diagnosed) -> str:
    return f"then came another finding ({finding.message})"
