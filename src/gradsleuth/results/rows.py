"""A planned run together with what became of it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gradsleuth import thresholds
from gradsleuth.analysis import finite
from gradsleuth.config.axes import AXES, device_kind
from gradsleuth.records import (
    LAST_PHASE,
    MORE_STEPS,
    Limits,
    Observation,
    PlannedRun,
    Run,
    Setting,
    digest_of,
    summary_of_devices,
)

_EXECUTED = ("ok", "error", "timeout", "crashed")
LOST = "its job was lost; the same command does what is missing"


@dataclass(eq=False)
class Row:
    planned: PlannedRun
    run: Run

    @classmethod
    def missing(cls, planned: PlannedRun, reason: str = LOST) -> "Row":
        return cls(planned, Run(planned.key, "missing", reason))

    @property
    def id(self) -> str:
        return self.planned.run_id

    @property
    def setting(self) -> Setting:
        return self.planned.setting

    @property
    def tf_version(self) -> str:
        return self.run.provenance.get("tensorflow", "")

    @property
    def usable(self) -> bool:
        """It ran as labelled, and computed a gradient."""
        return self.run.outcome in _EXECUTED and bool(self.observations)

    @property
    def is_whole(self) -> bool:
        """It observed the steps that the study asks for. A brief run does, if the script has no more."""
        return not self.planned.watches and not (self.planned.steps and MORE_STEPS in self.run.noticed)

    @property
    def seconds_when_idle(self) -> float:
        return thresholds.seconds_when_idle(self.run.seconds, self.run.cpu_seconds)

    @property
    def extent(self) -> str:
        if self.planned.watches:
            return "to_the_end" if self.planned.until_end else "watched"
        return "whole" if self.is_whole else "brief"

    @property
    def probe_failed(self) -> bool:
        return any(gap.ours for gap in self.run.gaps)

    @functools.cached_property
    def observations(self) -> dict[str, Observation]:
        """By id, in the order of the run. A gradient that was only built counts unless it also ran."""
        ran = {seen.key for seen in self.run.observations if not seen.built_only}
        return {
            seen.id: seen for seen in self.run.observations if seen.error or not (seen.built_only and seen.key in ran)
        }

    @functools.cached_property
    def digest(self) -> str:
        # Threads of the script share out their work and finish it in any order.
        in_order = sorted(self.observations.values(), key=lambda seen: seen.digest if seen.thread else "")
        return digest_of([seen.digest for seen in in_order]) if in_order else ""

    @functools.cached_property
    def threads(self) -> set[str]:
        return {seen.thread for seen in self.observations.values() if seen.thread}

    def differences(self, other: "Row") -> Iterator[tuple[Observation, Observation]]:
        """Each gradient for which the other run has a different one, in order."""
        shared = [
            (seen, other.observations[key]) for key, seen in self.observations.items() if key in other.observations
        ]
        # An edited script has the same gradients on other lines.
        shared = shared or list(zip(self.observations.values(), other.observations.values(), strict=False))
        if self.planned.window != other.planned.window:  # They go their own ways once one of them leaves a loop.
            in_order = zip(self.run.observations, other.run.observations, strict=False)
            alike = itertools.takewhile(lambda p: p[0].id == p[1].id and not any(s.after_leaving for s in p), in_order)
            shared = [(ours, theirs) for ours, theirs in alike if not ours.thread]
        for position, (ours, theirs) in enumerate(shared):
            # Another thread may have taken this piece of work, or none before the run was stopped.
            cut_short = other.run.stopped and position >= len(shared) // 2
            elsewhere = ours.thread and (cut_short or any(s.digest == ours.digest for s in other.observations.values()))
            if ours.digest != theirs.digest and not elsewhere:
                yield ours, theirs

    @property
    def grad_norm(self) -> float | None:
        first = next(iter(self.observations.values()), None)
        if first is None or all(gradient.digest is None for gradient in first.gradients) or first.built_only:
            return None
        return (
            math.nan if any(g.non_finite for g in first.gradients) else math.hypot(*(g.norm for g in first.gradients))
        )

    @functools.cached_property
    def effective(self) -> Setting:
        """What was measured. Empty where the run gives no evidence."""
        if not self.observations:
            return dict.fromkeys(AXES, "") | {"env": self.tf_version}
        seen = self.observations.values()
        hidden = "cpu" if self.setting["device"] == "cpu" else ""
        return (
            dict.fromkeys(AXES, "")
            | self.run.effective
            | {
                "env": self.tf_version,
                "device": summary_of_devices({one.device for one in seen}) or hidden,
                "seed": self.setting["seed"],
                "mode": ",".join(sorted({one.executed for one in seen} - {""})),
            }
        )

    @functools.cached_property
    def first_non_finite(self) -> Observation | None:
        return finite.first_bad_step(self.observations.values())

    def has(self, axis: str, value: str) -> bool:
        """Whether the run had this value, going by what was measured wherever that can be."""
        requested = self.setting[axis]
        if axis == "device":
            return value in (requested, device_kind(requested))
        if axis in ("env", "seed") or value in ("default", "as_written"):
            return value == requested
        return value == self.effective[axis] or (axis == "mode" and value == requested)


class Divergence(NamedTuple):
    base: Row
    other: Row
    at: Observation  # Of the base.


@dataclass(eq=False)
class Group:
    """Runs with one setting on one kind of hardware, which should give the same bits."""

    rows: list[Row]

    def __post_init__(self) -> None:
        self.rows.sort(key=lambda row: (row.planned.cold, not row.is_whole, row.planned.window[1:]))

    @property
    def first(self) -> Row:
        return self.rows[0]

    def like(self, row: Row) -> Row:
        """The first run with that one's window, if there is any."""
        return next((one for one in self.rows if one.planned.window == row.planned.window), self.first)

    @functools.cached_property
    def divergence(self) -> Divergence | None:
        """Forks come before cold runs."""
        for row in self.rows[1:]:
            for base in dict.fromkeys((self.first, self.like(row))):
                if row.digest != base.digest:
                    for ours, theirs in base.differences(row):
                        if ours.id == theirs.id:
                            return Divergence(base, row, ours)
        return None

    @property
    def varies_only_when_cold(self) -> bool:
        return self.divergence is not None and self.divergence.other.planned.cold and not self.first.planned.cold


def limits_after(rows: list[Row], limits: Limits) -> Limits:
    """For the further runs of a script in one place. Only the first has to find out whether a later phase follows."""
    return dataclasses.replace(limits, last_phase=bool(rows) and LAST_PHASE in rows[0].run.noticed)


def settle_outcomes(rows: list[Row]) -> None:
    """Mark as skipped the runs of one script that did not run as they are labelled."""

    def apart_from_mode(row: Row) -> tuple[str, ...]:
        return tuple(value for axis, value in row.setting.items() if axis != "mode")

    own = [row for row in rows if row.setting["mode"] == "as_written"]
    own_errors = {(apart_from_mode(row), _error_type(row)) for row in own if row.run.outcome == "error"}
    twins = {apart_from_mode(row) for row in own}
    for row in rows:
        off_the_gpu = _why_not_on_the_gpu(row)
        row.run.gpu_unusable |= bool(off_the_gpu)
        reason = off_the_gpu or _not_as_labelled(row)
        if row.run.outcome == "error" and row.setting["mode"] != "as_written" and not row.probe_failed:
            twin = apart_from_mode(row)
            raises_anyway = (
                (twin, _error_type(row)) in own_errors
                if twin in twins
                else any(_error_type(row) == e for _, e in own_errors)
            )
            reason = reason if raises_anyway else f"the script cannot run in this mode: {row.run.reason}"
        if reason:
            row.run.outcome, row.run.reason = "skipped", reason
        if row.run.outcome in ("skipped", "refused"):
            row.observations = {}
            vars(row).pop("effective", None)


def _error_type(row: Row) -> str:
    return row.run.reason.partition(":")[0]


def _why_not_on_the_gpu(row: Row) -> str | None:
    """A None needs no device, so a run that has nothing else stays."""
    computed = any(gradient.digest for seen in row.observations.values() for gradient in seen.gradients)
    if row.setting["device"] == "cpu" or not (row.usable and computed) or row.effective["device"] == "gpu":
        return None
    if row.effective["device"] == "cpu":
        return "TensorFlow placed the gradient's ops on the CPU"
    return "it could not be confirmed that the gradient's ops ran on the GPU"


def _not_as_labelled(row: Row) -> str | None:
    if not row.usable:
        return None
    wanted, measured = row.setting, row.effective
    mode = wanted["mode"]
    if mode != "as_written" and any(kind not in (mode, f"eager+{mode}") for kind in measured["mode"].split(",")):
        return f"the script sets its own mode, and its gradient still ran as {measured['mode']}"
    if wanted["tf32"] == "on" and measured["tf32"] == "off":
        return "the card has no TF32, or it was turned off again"
    script_chose = "TF_ENABLE_ONEDNN_OPTS=1" not in row.run.provenance.get("flags", "")
    if wanted["onednn"] == "on" and measured["onednn"] == "off" and not script_chose:
        return "this build of TensorFlow has no oneDNN switch"
    return None
