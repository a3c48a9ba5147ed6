"""One script on one environment and device: what a symptom module looks at, and asks for experiments on."""

import dataclasses
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from gradsleuth.analysis.trajectory import Lookup, Trajectory
from gradsleuth.config.axes import AXES
from gradsleuth.diagnosis.compare.reference import Program
from gradsleuth.diagnosis.compare.runs import Contrast, contrast
from gradsleuth.diagnosis.lab import TRACING_SLOWDOWN, Ask
from gradsleuth.records import MORE_STEPS, SETS_A_SEED, Limits, Script, Setting, Site, digest_of, to_tagged
from gradsleuth.records.evidence import Trace
from gradsleuth.records.experiments import Answer, Examine, Launch, Lost, Order, Reproduce, Rerun
from gradsleuth.results.findings import Agreement, Comparison, Learning, OracleResult
from gradsleuth.results.rows import Group, Row
from gradsleuth.scheduling import code
from gradsleuth.scheduling.study import Place

T = TypeVar("T")
GroupKey = tuple[str | bool, ...]


@dataclasses.dataclass
class Measures:
    """What the symptom modules measure on the side, for the report."""

    comparisons: list[Comparison] = dataclasses.field(default_factory=list)
    agreement: Agreement | None = None
    traces: dict[str, Trace] = dataclasses.field(default_factory=dict)  # By observation, of the run `traced`.
    traced: str = ""
    learning: list[Learning] = dataclasses.field(default_factory=list)
    oracle: list[OracleResult] = dataclasses.field(default_factory=list)
    distances: dict[str, "RunDistance | None"] = dataclasses.field(default_factory=dict)  # By run, from its baseline.


@dataclasses.dataclass
class RunDistance:
    bitwise_equal: bool
    abs_distance: float
    rel_distance: float
    ulp_distance: float


@dataclasses.dataclass(frozen=True)
class DiagnosisOptions:
    """What the config asks of a diagnosis."""

    thorough: bool = True
    allow_unseeded: bool = False

    def excuses(self, rows: Iterable[Row]) -> bool:
        """Whether unseeded draws are only a note. They stay a fault in a script that sets some seed."""
        return self.allow_unseeded and not any(SETS_A_SEED in row.run.noticed for row in rows)


_DEFAULT_OPTIONS = DiagnosisOptions()


@functools.lru_cache(maxsize=6)  # Each round of triage has a new subject, with the same rows.
def _trajectory(row: Row, values: Lookup) -> Trajectory:
    return Trajectory(row.run, values, cut_short=MORE_STEPS in row.run.noticed)


class Subject:
    """The usable runs of one script in one place, and the way to ask for experiments on them.

    `rows` are all of them. `own` are those in the script's own mode and with its own draws, in which faults are looked
    for. `groups` holds the rows that should be bitwise equal. A subject is never changed: triage makes a new one
    when it has more rows.
    """

    def __init__(
        self,
        script: Script,
        rows: list[Row],
        limits: Limits,
        values: Lookup,
        ask: Ask,
        options: DiagnosisOptions = _DEFAULT_OPTIONS,
    ) -> None:
        self.options = options
        self.script = script
        self.rows = rows
        self.limits = limits
        self.values = values
        self.place = Place.of(rows[0].setting)
        self.measures = Measures()
        self.programs: tuple[Program, Program] | None = None  # The scenario's reference, and this script.
        self.watching = next((row for row in rows if row.planned.watches), None)
        plain = [row for row in rows if row.setting["mode"] == "as_written" and not row.planned.equal_draws]
        self._as_written = [row for row in plain if not row.planned.watches] or rows
        # A brief run that left a loop early went on from a state that the real script never reaches.
        self.own = [r for r in self._as_written if r.is_whole or not r.run.loops_left] or self._as_written
        grouped: dict[GroupKey, list[Row]] = defaultdict(list)
        for row in rows:
            grouped[self.key_of(row)].append(row)
        self.groups = {key: Group(rows) for key, rows in grouped.items()}
        self._ask = ask
        self._contrasts: dict[tuple[str, str, bool], Contrast] = {}
        self._shared: dict[str, Any] = {}
        self._turns: dict[str, threading.Lock] = {}

    @functools.cached_property
    def calls(self) -> dict[str, Site | None]:
        """The script's gradient calls, by key."""
        return {seen.key: seen.site for row in self.own for seen in row.observations.values()}

    @property
    def own_and_watching(self) -> list[Row]:
        """For what shows in a single step, since the watching run records only those that are news."""
        return [*self.own, *filter(None, [self.watching])]

    @staticmethod
    def key_of(row: Row, changes: Setting | None = None, *, equal_draws: bool | None = None) -> GroupKey:
        """It includes the hardware, as the nodes of a cluster may round differently. So may the watching run, whose
        graphs hand over fewer values.
        """
        hardware = (row.run.provenance.get("cpu_model", ""), row.run.provenance.get("gpu_model", ""))
        draws = row.planned.equal_draws if equal_draws is None else equal_draws
        return (*(row.setting | (changes or {})).values(), *hardware, row.planned.watches, draws)

    def group_of(self, row: Row) -> Group:
        return self.groups[self.key_of(row)]

    @functools.cached_property
    def varying(self) -> list[Group]:
        """The groups of the script's own mode that do not repeat."""
        own = set(self._as_written)
        return [group for group in self.groups.values() if group.first in own and group.divergence]

    @functools.cached_property
    def repeats_as_written(self) -> bool:
        return self._repeats(row for row in self._as_written if row.setting["seed"] == "none")

    @functools.cached_property
    def repeats_when_seeded(self) -> bool:
        return self._repeats(row for row in self._as_written if row.setting["seed"] != "none")

    def _repeats(self, rows: Iterable[Row]) -> bool:
        groups = [self.group_of(row) for row in rows]
        return any(len(group.rows) > 1 for group in groups) and not any(group.divergence for group in groups)

    def plainest(self, rows: Iterable[Row]) -> Row:
        """The run to diagnose: reproducible if possible, and otherwise as close to the script as written."""
        return min(rows, key=self.plainness)

    def plainness(self, row: Row) -> tuple[int, ...]:
        changed = sum(row.setting[name] != axis.untouched for name, axis in AXES.items() if name != "seed")
        other_seeding = (row.setting["seed"] == "none") != self.repeats_as_written
        return (
            row.planned.equal_draws,
            not row.is_whole,
            not row.planned.route,
            other_seeding,
            changed,
            row.planned.cold,
        )

    def limits_of(self, row: Row) -> Limits:
        """The limits under which an experiment reaches the row's observations again."""
        limits = row.planned.within(self.limits)
        if row.run.watched:
            limits.route = row.run.watched.whole_route
        return dataclasses.replace(limits, max_tensor_bytes=0, later_tensor_bytes=None, share=0.0)

    def ask(
        self,
        row: Row,
        experiment: Examine | Rerun | Reproduce,
        setting: Setting | None = None,
        attempt: int = 0,
        **how: Any,
    ) -> Answer | Lost:
        """Do an experiment under the row's setting, with these changes. `how` has more fields of `Launch`."""
        limits = self.limits_of(row)
        if isinstance(experiment, Examine):
            limits.timeout, limits.patient = limits.timeout * TRACING_SLOWDOWN, True
        launch = Launch(self.script, row.setting | (setting or {}), limits, experiment=experiment)
        launch = dataclasses.replace(launch, **how)
        asked = to_tagged({name: value for name, value in vars(launch).items() if name != "script"})
        return self._ask(Order(digest_of(row.planned.key, code.experiments(), asked, attempt), launch))

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """What several symptoms read side by side is made once."""
        with self._turns.setdefault(name, threading.Lock()):
            if name not in self._shared:
                self._shared[name] = make()
            made: T = self._shared[name]
            return made

    def trajectory_of(self, row: Row) -> Trajectory:
        return self.shared(row.id, lambda: _trajectory(row, self.values))

    def contrast(self, baseline: Row, other: Row) -> Contrast:
        key = baseline.digest, other.digest, baseline.planned.window == other.planned.window
        if key not in self._contrasts:
            self._contrasts[key] = contrast(baseline, other, self.values, self.values)
        return self._contrasts[key]
