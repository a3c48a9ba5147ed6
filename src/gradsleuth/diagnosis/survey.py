"""Judges one op of a survey in one place: each input and order under each setting.

The eager gradient goes to the oracle, and the other settings are held against it. A fault counts only if the op's
own script confirms it with plain differences, which share no code with the oracle.
"""

import dataclasses
import functools
import itertools
import re
from typing import Literal, NamedTuple

from gradsleuth import thresholds
from gradsleuth.diagnosis import wording
from gradsleuth.diagnosis.diagnose import Diagnosis
from gradsleuth.diagnosis.lab import Archive
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation, Script, Site
from gradsleuth.records.evidence import Evidence, Reproducer, ValueCheck
from gradsleuth.records.experiments import CheckValue, Examine, Failed, Lost, Rerun
from gradsleuth.results import distance, phrases
from gradsleuth.results.findings import Surveyed
from gradsleuth.results.ledger import Entry
from gradsleuth.results.rows import Row
from gradsleuth.scheduling.study import Place
from gradsleuth.survey import inputs
from gradsleuth.survey.inputs import Probe

_REGISTERED = re.compile(r"(?m)^registered\|(\w+)\|(\d)\|(\d)\|(\d)$")
_REMOVED = "TensorFlow has removed this op"
_FAILED = re.compile(r"(?m)^failed\|(.*?)\|(\d)\|(\w+)\|(.*)$")
# How TensorFlow says that it has no such gradient or kernel, as opposed to failing in one.
_LACKS = ("LookupError", "NotImplementedError", "NotFoundError", "UnimplementedError")
# TensorFlow declares these unimplemented with a stub, whose wrong signature fails before it can say so.
_BROKEN_STUB = re.compile(r"_SparseSparse(Maximum|Minimum)Grad\(\) takes")
_QUALIFIERS = {
    "raw_op_only": "Use the public function, whose gradient is right for this input.",
    "not_promised": "Call `tf.config.experimental.enable_op_determinism()`. Without it, TensorFlow allows this.",
}
_TITLES = {
    "wrong_gradient": "is wrong",
    "non_finite": "is NaN or Inf",
    "run_to_run": "differs between calls",
    "backward_error": "raises",
    "mismatch": "is wrong with {changes}",
}
_CAUSES = {"run_to_run": "kernel", "mismatch": "kernel", "non_finite": "op_gradient"}


class Outcome(NamedTuple):
    verdict: str  # ok, unsupported, not_checked or a symptom
    reason: str = ""


def diagnose(script: Script, place: Place, lab: Archive) -> Diagnosis | None:
    rows = lab.stored.rows_in(script, place)
    if not rows:
        return None
    listing = next((row for row in lab.stored.rows.get(inputs.REGISTRY, ()) if Place.of(row.setting) == place), None)
    obstacles = _registered(listing.run.output) if listing else {}
    if script.variant != inputs.REGISTRY:
        return _Op(script, rows, lab).diagnosis(in_scope=obstacles.get(script.variant) == "")
    here = (row for other in lab.stored.plan.scripts for row in lab.stored.rows_in(other, place))
    version = next((row.tf_version for row in here if row.tf_version), "")
    cells = [_untried(op, why, rows[0], version) for op, why in obstacles.items() if op not in lab.stored.rows]
    if not obstacles:
        reason = f"the registered gradients could not be listed ({rows[0].run.outcome}: {rows[0].run.reason})"
        cells.append(Surveyed(op="(all others)", setting=rows[0].setting, verdict="not_checked", reason=reason))
    return Diagnosis(surveyed=cells)


@functools.cache
def _registered(listing: str) -> dict[str, str]:
    """Each op that has a gradient, with why it is out of the survey's scope, or else with nothing."""
    obstacles = {}
    for op, floats, cpu, removed in _REGISTERED.findall(listing):
        if removed == "1":
            obstacles[op] = _REMOVED
        elif floats == "0":
            obstacles[op] = "it takes no floating-point input"
        else:
            obstacles[op] = "it has no CPU kernel, and the survey has no input for it" if cpu == "0" else ""
    return obstacles


def _untried(op: str, obstacle: str, listing: Row, tf_version: str) -> Surveyed:
    return Surveyed(
        op=op,
        setting=listing.setting,
        tf_version=tf_version,
        verdict="unsupported" if obstacle == _REMOVED else "not_checked",
        reason=obstacle or "the survey has no input for it",
        on_floats_and_cpus=not obstacle,
    )


class _Op:
    """One op's script. A probe is one of its inputs at one order, and has an `Outcome` in each run."""

    def __init__(self, script: Script, rows: list[Row], lab: Archive) -> None:
        self._script, self._rows, self._text = script, rows, script.files[script.entry]
        self._subject = Subject(script, rows, lab.stored.plan.limits, lab.stored.values, lab.ask)
        self._base = min(rows, key=lambda row: (not row.usable, row.setting["mode"] != "eager"))
        self._probes = inputs.probes_in(self._text)
        self._outcome, self._confirmation = functools.cache(self._judged), functools.cache(self._rerun)

    def diagnosis(self, in_scope: bool) -> Diagnosis:
        diagnosis, found = Diagnosis(), {}
        for probe, row in itertools.product(self._probes, self._rows):
            if probe.input.startswith("session") and row.setting["mode"] != self._base.setting["mode"]:
                continue  # What needs a session of its own runs alike in every mode.
            verdict, reason = self._outcome(probe, row)
            cell = Surveyed(op=self._script.variant, setting=row.setting, verdict=verdict, reason=reason)
            cell.input, cell.dtype, cell.order = probe.input, probe.dtype, probe.order
            cell.tf_version, cell.gpu_model = row.tf_version, row.run.provenance.get("gpu_model", "")
            cell.on_floats_and_cpus = in_scope
            diagnosis.surveyed.append(cell)
            if cell.has_symptom:
                cell.qualifier = self._qualifier(probe, row, verdict)
                key = probe, verdict, cell.qualifier
                if key not in found:
                    found[key] = self._finding(probe, row, verdict, reason, cell.qualifier)
                found[key].run_ids.add(row.id)
            elif verdict == "not_checked":
                diagnosis.ledger.append(Entry(what="survey", state="not_checked", reason=f"{probe.label}: {reason}"))
        diagnosis.findings = list(found.values())
        return diagnosis

    def _qualifier(self, probe: Probe, row: Row, symptom: str) -> Literal["", "raw_op_only", "not_promised"]:
        if symptom == "run_to_run":
            return "" if row.effective["determinism"] == "on" else "not_promised"
        public = (one for one in self._probes if (one.input, one.order) == (f"{probe.input} public", probe.order))
        return "raw_op_only" if any(self._outcome(one, row).verdict == "ok" for one in public) else ""

    @staticmethod
    def _steps(probe: Probe, row: Row) -> list[Observation]:
        return [s for s in row.observations.values() if s.site and s.site.line == probe.line and not s.built_only]

    @functools.cached_property
    def _checks(self) -> dict[Probe, ValueCheck | Failed]:
        firsts = {probe: steps[0] for probe in self._probes if (steps := self._steps(probe, self._base))}
        wanted = {probe: seen.id for probe, seen in firsts.items() if any(g.digest for g in seen.gradients)}
        results = Tracer(self._subject, self._base, pin_entropy=False).once(
            Examine(CheckValue(), list(wanted.values()))
        )
        return {probe: results[at] for probe, at in wanted.items()}

    def _judged(self, probe: Probe, row: Row) -> Outcome:
        if probe.order == 2:
            first = self._outcome(dataclasses.replace(probe, order=1, line=probe.line - 1), row)
            if first.verdict != "ok":
                lacking = first.verdict == "unsupported"
                return first if lacking else Outcome("not_checked", f"the first order is {first.verdict}")
        suspicion = self._suspicion(probe, row)
        if suspicion.verdict in ("ok", "unsupported", "not_checked"):
            return suspicion
        failure = self._confirmation(probe, row)
        same_kind = ("different gradients" in failure) == (suspicion.verdict == "run_to_run")
        if failure.startswith("AssertionError: ") and same_kind:
            return Outcome(suspicion.verdict, f"{suspicion.reason}: {failure.removeprefix('AssertionError: ')}")
        return Outcome("not_checked", f"{suspicion.reason}, but the reproducer does not confirm it {failure}".strip())

    def _suspicion(self, probe: Probe, row: Row) -> Outcome:
        steps = self._steps(probe, row)
        if trouble := self._trouble(probe, row, bool(steps)):
            return trouble
        seen = steps[0]
        if not any(gradient.digest for gradient in seen.gradients):
            if self._confirmation(probe, row):
                return Outcome("unsupported", "TensorFlow defines no gradient here, and returns None")
            return Outcome("ok", "it gives None, and the true gradient is zero")
        if probe.input.startswith("large") and len({step.digest for step in steps}) > 1:
            return Outcome("run_to_run", f"{len(steps)} calls did not agree")
        if any(gradient.non_finite for gradient in seen.gradients):
            return Outcome("non_finite", "the gradient is not finite")
        if self._base.setting["mode"] != "eager":  # The oracle's trace runs op by op, and speaks for no other mode.
            return self._by_differences(probe, row)
        return self._by_the_oracle(probe, seen) if row is self._base else self._by_the_base(probe, row, seen)

    def _trouble(self, probe: Probe, row: Row, observed: bool) -> Outcome | None:
        errors = {int(m[2]): (m[3], _gist(m[4])) for m in _FAILED.finditer(row.run.output) if m[1] == probe.input}
        if 0 in errors:
            return Outcome("unsupported", "the op itself does not run: {}: {}".format(*errors[0]))
        if probe.order in errors:
            kind, text = errors[probe.order]
            if _BROKEN_STUB.search(text):
                return Outcome("unsupported", "TensorFlow declares this gradient unimplemented")
            plain = probe.order == 1 and probe.dtype == "float32" and row.setting["mode"] != "xla"
            if plain and kind not in _LACKS and "determinis" not in text.lower():
                return Outcome("backward_error", f"{kind}: {text}")
            return Outcome("unsupported", f"{kind}: {text}")
        if not observed:
            return Outcome(
                "not_checked", f"{row.run.outcome}: {row.run.reason}" if row.run.reason else "no gradient was seen"
            )
        return Outcome("not_checked", "gradsleuth's own code failed") if row.probe_failed else None

    def _by_the_oracle(self, probe: Probe, seen: Observation) -> Outcome:
        check = self._checks[probe]
        if isinstance(check, Failed) or check.result == "unchecked":
            return Outcome("not_checked", f"it could not be compared with finite differences: {check.reason}")
        if check.surrogates:
            return Outcome("not_checked", "its gradient is a surrogate by design, so there is no true value to compare")
        if check.evidence or check.result == "unsettled" or (check.precision or 0) > thresholds.PRECISION_LOSS:
            return Outcome("wrong_gradient", "it does not match finite differences in float64")
        if check.result == "kink":
            return Outcome("not_checked", "finite differences do not converge at this input")
        lacking = [f"x[{number}]" for number, gradient in enumerate(seen.gradients) if not gradient.digest]
        return Outcome("ok", f"it gives no gradient for {phrases.names(lacking)}" if lacking else "")

    def _by_the_base(self, probe: Probe, row: Row, seen: Observation) -> Outcome:
        steps, values = self._steps(probe, self._base), self._subject.values
        base = self._outcome(probe, self._base)
        if base.verdict == "run_to_run":
            return self._by_differences(probe, row)
        gap = distance.between(steps[0], seen, values, values) if steps else None
        same = gap is not None and (gap.relative <= thresholds.OP_DIFFERS or _only_zeros(steps[0], seen))
        if same or (base.verdict == "not_checked" and steps):
            return Outcome(
                base.verdict, base.reason.partition(": for entry")[0] if base.verdict in _TITLES else base.reason
            )
        if base.verdict == "ok" and gap:
            return Outcome("mismatch", f"it differs from the eager gradient {phrases.size(gap.relative)}")
        return self._by_differences(probe, row)

    def _by_differences(self, probe: Probe, row: Row) -> Outcome:
        """For a gradient that has no correct eager one to be compared with."""
        failure = self._confirmation(probe, row)
        if "different gradients" in failure:
            return Outcome("run_to_run", "more calls showed a race")
        if failure.startswith("AssertionError: for entry"):
            return Outcome("wrong_gradient", "it does not match finite differences")
        return (
            Outcome("not_checked", failure)
            if failure
            else Outcome("ok", "it matches the reproducer's finite differences")
        )

    def _rerun(self, probe: Probe, row: Row) -> str:
        """How the script fails when it checks this one gradient itself. Empty if it does not."""
        mode = _mode_of(row)
        script = dataclasses.replace(self._script, args=[probe.input, str(probe.order), mode])
        limits = dataclasses.replace(self._subject.limits_of(row), leave_loops=False, max_steps=1)
        attempt = self._probes.index(probe)  # The script is no part of an answer's key.
        answer = self._subject.ask(row, Rerun(), {"mode": "as_written"}, attempt, script=script, limits=limits)
        return answer.reason if isinstance(answer, Lost) else answer.ending.reason

    def _finding(self, probe: Probe, row: Row, symptom: str, reason: str, qualifier: str) -> Diagnosed:
        op, nth = self._script.variant, "second-order " if probe.order == 2 else ""
        detail = f"{reason[0].upper()}{reason[1:]}."
        evidence = Evidence(symptom, _CAUSES.get(symptom, "op_gradient"), detail, op=op, sources=[probe.label])
        evidence.site = Site(self._script.entry, probe.line)
        evidence.meant = bool(qualifier)
        evidence.facts = {
            "blame": "tensorflow",
            "qualifier": qualifier,
            "call": inputs.case_of(self._text, probe).partition("lambda: ")[2],
        }
        code = inputs.reproducer(self._text, probe, _mode_of(row), row.setting["threads"])
        evidence.reproducer = Reproducer(
            code, "a gradient that is the same in every call, and matches finite differences", reason
        )
        evidence.reproducer.output = self._confirmation(probe, row)
        changes = ", ".join(f"{axis}={v}" for axis, v in row.setting.items() if v != self._base.setting[axis])
        name = f"tf.raw_ops.{op}" if qualifier == "raw_op_only" else op
        message = f"the {nth}gradient of {name} {_TITLES[symptom].format(changes=changes)} (input: {probe.input})"
        advice = _QUALIFIERS.get(qualifier, "Compute this with other ops, and report the bug.")
        return wording.finding(evidence, message, [row], advice=advice)


def _mode_of(row: Row) -> str:
    """As the op's script names it."""
    return {"as_written": "graph", "session": "eager"}.get(row.setting["mode"], row.setting["mode"])


def _only_zeros(*steps: Observation) -> bool:
    """A second derivative that should be zero may be rounding error on one side."""
    return all(gradient.norm < thresholds.SURELY_ROUNDING_IN_SINGLE for seen in steps for gradient in seen.gradients)


def _gist(text: str) -> str:
    """Without the names of graphs and nodes, which differ between runs."""
    lacking = re.search(r"No registered '\w+' OpKernel for \w+", text)
    text = re.sub(r"\{\{(function_)?node \S+\}\}:? ?|__inference_\w+(\[.*?\])?", "", text)
    return lacking[0] if lacking else " ".join(re.split(r"\[\[|The op is created|All kernels", text)[0].split())[:200]
