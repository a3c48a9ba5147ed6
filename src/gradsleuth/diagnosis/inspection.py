"""The one traced run that the oracle and the notes on a step's ops share."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.diagnosis import dead_signals
from gradsleuth.diagnosis.compare.comparator import step_distance
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import Training
from gradsleuth.records import DRAWS_IN_FUNCTIONS, STATEFUL_DRAWS, Observation
from gradsleuth.records.evidence import Inspection
from gradsleuth.records.experiments import Failed, Inspect, Remedy
from gradsleuth.results.rows import Row


@dataclass
class Inspected:
    tracer: Tracer
    results: dict[str, Inspection | Failed]
    python: dict[str, list[str]] = field(default_factory=dict)  # `Inspection.python`, of the trace op by op.
    not_reproduced: list[Observation] = field(default_factory=list)  # Op by op, their loss or gradient was another.

    def steps(self) -> list[tuple[Observation, Inspection]]:
        """The first and last step of each gradient call, and each that takes a new path."""
        return [(seen, step) for seen, step in self.all_steps() if step.principal]

    def all_steps(self) -> list[tuple[Observation, Inspection]]:
        seen = self.tracer.row.observations
        return [(seen[at], result) for at, result in self.results.items() if not isinstance(result, Failed)]


def has_value(seen: Observation) -> bool:
    return not seen.built_only and seen.is_finite and any(gradient.digest for gradient in seen.gradients)


def inspect(subject: Subject) -> Inspected:
    """The symptoms share its results, so each may amend only the evidence that it reports. Each has its own tracer."""
    inspected = subject.shared("inspection", lambda: _inspect(subject))
    return replace(inspected, tracer=inspected.tracer.copy())


def _inspect(subject: Subject) -> Inspected:
    """The engine sees which steps take a new path, and picks those for the oracle."""
    row = subject.plainest(subject.own)
    if draws_otherwise_op_by_op(row):
        twin = subject.groups.get(subject.key_of(row, equal_draws=True))
        row = twin.first if twin and twin.first.is_whole else row
    steps: dict[str, list[str]] = defaultdict(list)
    for seen in filter(has_value, row.observations.values()):
        steps[seen.call].append(seen.id)
    # A racing kernel would upset the differences too.
    one_thread = {"threads": "1"} if subject.varying and not subject.repeats_when_seeded else None
    # The fetches of a trace reorder a session's ops, so it can lose a race that the script never loses.
    may_race = bool(row.run.inventory and row.run.inventory.races)
    tracer = Tracer(subject, row, one_thread, remedy=Remedy("read_before_update") if may_race else None)
    if not steps:
        return Inspected(tracer, {})
    search = Inspect([at for ids in steps.values() for at in (ids[0], ids[-1])], max(map(len, steps.values())))
    loops = (ids for ids in steps.values() if len(ids) >= thresholds.STEPS_TO_JUDGE_LEARNING)
    search.judged = [at for ids in loops for at in ids[-thresholds.JUDGED_STEPS :]]
    search.zeros = {seen.id: names for seen, names in dead_signals.candidates(row)}
    # Of each gradient call, its last phase. One step alone shows no direction.
    last_phases = {row.observations[ids[0]].key: ids for ids in steps.values() if len(ids) > 1}
    if last_phases and not row.first_non_finite and isinstance(trajectory := Training(subject).trajectory, Trajectory):
        search.descents = [at for ids in last_phases.values() for at in (ids[0], ids[-1])]
        search.held = _kept_in_bounds(trajectory)
    in_order = list(filter(has_value, row.observations.values()))
    firsts = {seen.plain_graph: seen.id for seen in reversed(in_order)}.values()
    if not subject.options.thorough:
        telling = {*search.ends, *firsts}
        search.routine = [seen.id for seen in in_order if seen.plain_graph and seen.id not in telling]
    results = tracer.examine(search, (seen.id for seen in in_order))
    python = {at: result.python for at, result in results.items() if not isinstance(result, Failed) and result.python}
    inspected = Inspected(tracer, results, python, list(_not_reproduced(in_order, tracer.op_by_op)))
    _trace_the_graph_instead(inspected)
    if may_race and not subject.group_of(row).divergence:
        reason = "the step gives another gradient when each update waits for the backward pass"
        results.update((seen.id, Failed(reason)) for seen in inspected.not_reproduced if seen.executed == "session")
    return inspected


def _kept_in_bounds(trajectory: Trajectory) -> list[str]:
    """The weights that have a constraint, or that a second line writes to, as in a projection after the update."""
    return sorted(
        weight.name
        for weight in trajectory.weights
        if weight.constrained or weight.written_twice or (weight.written_at and weight in trajectory.optimized)
    )


def draws_otherwise_op_by_op(row: Row) -> bool:
    """A graph seeds its stateful ops otherwise than eager code, and XLA has generators of its own."""
    noticed = row.run.noticed
    return STATEFUL_DRAWS in noticed or (DRAWS_IN_FUNCTIONS in noticed and "xla" in row.effective["mode"])


def _not_reproduced(steps: list[Observation], traced: dict[str, Observation]) -> Iterator[Observation]:
    """Rounding piles up as the weights train, so a distance may grow from step to step, but not jump."""
    drift = 0.0
    for seen in (seen for seen in steps if seen.id in traced and not seen.thread):
        distance = step_distance(seen, traced[seen.id])
        if distance <= max(thresholds.SAME_STEP, thresholds.NOISE_MARGIN * drift):
            drift = max(drift, distance)
        else:
            yield seen


def _trace_the_graph_instead(inspected: Inspected) -> None:
    """What the oracle said of such a step is not about the script's gradient. A trace of the graph itself is."""
    by_call: dict[str, list[str]] = defaultdict(list)
    for seen in inspected.not_reproduced:
        if seen.executed not in ("eager", "session"):  # Those are traced as they are written.
            by_call[seen.call].append(seen.id)
    ends = list(dict.fromkeys(at for ids in by_call.values() for at in (ids[0], ids[-1])))
    if not ends:
        return
    for at, result in inspected.tracer.all_compiled(Inspect(ends), ends).items():
        op_by_op = inspected.results[at]
        if isinstance(result, Failed):
            result = Failed(
                f"run eagerly the step gives another gradient, and its graph was not traced: {result.reason}"
            )
        elif not isinstance(op_by_op, Failed):
            result.value.evidence = result.value.evidence or op_by_op.value.evidence
            result.losses, result.ops, result.broadcasts = op_by_op.losses, op_by_op.ops, op_by_op.broadcasts
            result.invariants = op_by_op.invariants
            result.standing, result.stale_copies = op_by_op.standing, op_by_op.stale_copies
            result.nan_risk, result.risk_left_open = op_by_op.nan_risk, op_by_op.risk_left_open
        inspected.results[at] = result
