"""What the report shows beyond the findings. Unlike `findings.json`, this file's shape may change."""

import datetime
import itertools
import linecache
import statistics
from collections import defaultdict
from pathlib import Path

from gradsleuth.aggregation import grid, training_curves
from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.config import axes
from gradsleuth.config.notebook import Notebook
from gradsleuth.records import Observation
from gradsleuth.results import distance
from gradsleuth.results.findings import ResultModel, Surveyed, VariantDistance
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling.study import slug_of

_SEEDS_SHOWN = 500
_REPEATS_SHOWN = 50
_PROVENANCE = (
    "host",
    "slurm_job",
    "cpu_model",
    "gpu_model",
    "driver",
    "cuda",
    "cudnn",
    "python",
    "tensorflow",
    "keras",
    "tf_keras",
    "numpy",
    "flags",
    "script_digest",
    "probe_digest",
)


class Failure(ResultModel):
    setting: str
    outcome: str
    reason: str
    output: str


class Timing(ResultModel):
    setting: str
    first: float
    steady: float | None
    staged: bool


class ScriptDetails(ResultModel):
    variant: str
    entry: str
    files: dict[str, str]
    notebook: Notebook | None
    cells: list[grid.Cell]
    failures: list[Failure]
    output: str
    provenance: dict[str, list[str]]
    spread: dict[str, list[float]]  # By setting: the distance of each repeat from the first.
    norms_by_seed: dict[str, float]
    norms_by_source: dict[str, float]
    timings: list[Timing]
    training: training_curves.TrainingCurves | None = None


class ScenarioDetails(ResultModel):
    name: str
    slug: str
    title: str
    source: str
    story: str
    reference: str
    date: datetime.date | None  # Of its latest run.
    scripts: list[ScriptDetails]


class Details(ResultModel):
    scenarios: list[ScenarioDetails]
    surveyed: list[Surveyed] = []


def provenance_of(row: Row) -> dict[str, str]:
    return {name: row.run.provenance.get(name, "") for name in _PROVENANCE}


def of_scenario(stored: StoredScenario, verdicts: list[Verdict]) -> ScenarioDetails:
    scenario = stored.plan.scenario
    scripts = [_of_script(stored, verdict) for verdict in verdicts]
    file = scenario.file
    return ScenarioDetails(
        name=scenario.name,
        slug=slug_of(scenario.name),
        title=file.title,
        source=file.source,
        story=file.story,
        reference=file.reference,
        date=max(
            (datetime.date.fromtimestamp(s.stat().st_mtime) for s in stored.shards.glob("*.runs.jsonl")), default=None
        ),
        scripts=scripts,
    )


def _of_script(stored: StoredScenario, verdict: Verdict) -> ScriptDetails:
    rows = verdict.rows
    failed = {
        (r.run.outcome, r.run.reason): r for r in reversed(rows) if r.run.outcome in ("error", "timeout", "crashed")
    }
    provenance = {
        name: list(dict.fromkeys(filter(None, (row.run.provenance.get(name) for row in rows))))[:12]
        for name in _PROVENANCE
    }
    provenance["flags"] = list(dict.fromkeys(flag for flags in provenance["flags"] for flag in flags.split()))
    main = _main_gradient(verdict)
    return ScriptDetails(
        variant=verdict.script.variant,
        entry=verdict.script.entry,
        files=_blamed_files(verdict) | verdict.script.files,
        notebook=stored.plan.notebooks.get(verdict.script.variant),
        cells=grid.cells_of(verdict),
        failures=[
            Failure(
                setting=axes.describe(row.setting),
                outcome=row.run.outcome,
                reason=row.run.reason,
                output=row.run.output,
            )
            for row in list(failed.values())[-3:]
        ],
        output=next((row.run.output for row in rows if row.run.outcome == "ok" and row.run.output), "")[-4000:],
        provenance={name: values for name, values in provenance.items() if values},
        spread=_spread(stored, verdict),
        norms_by_seed=_norms_by_seed(verdict, main) if main else {},
        norms_by_source={g.name: g.norm for g in main.gradients if g.digest and not g.non_finite} if main else {},
        timings=_timings(verdict),
        training=training_curves.of(verdict, stored.values),
    )


def _blamed_files(verdict: Verdict) -> dict[str, str]:
    """The text of each file that a finding names. The script may not import it, as with a test runner."""
    folder, names = Path(verdict.script.path).parent, {found.site.file for found in verdict.findings if found.site}
    return {name: text for name in sorted(names) if (text := "".join(linecache.getlines(str(folder / name))))}


def _main_gradient(verdict: Verdict) -> Observation | None:
    """The first step of the last gradient call: with nested tapes, the outer one."""
    if not verdict.subjects:
        return None
    observations = verdict.subjects[0].plainest(verdict.subjects[0].own).observations.values()
    last_call = next(reversed(observations)).call
    return next(seen for seen in observations if seen.call == last_call)


def _norms_by_seed(verdict: Verdict, main: Observation) -> dict[str, float]:
    subject = verdict.subjects[0]
    norms: dict[str, float] = {}
    needs_ours = subject.repeats_when_seeded and not subject.repeats_as_written  # Or its own seed would seem to fail.
    seeded = (row for row in subject.own if row.setting["seed"] != "none" and needs_ours)
    for row in sorted(seeded, key=subject.plainness):
        seen = row.observations.get(main.id)
        if seen and not seen.built_only and all(g.digest and not g.non_finite for g in seen.gradients):
            norms.setdefault(row.setting["seed"], sum(gradient.norm**2 for gradient in seen.gradients) ** 0.5)
    return dict(itertools.islice(norms.items(), _SEEDS_SHOWN))


def _spread(stored: StoredScenario, verdict: Verdict) -> dict[str, list[float]]:
    spread: dict[str, list[float]] = defaultdict(list)
    for subject in verdict.subjects:
        for group in (group for group in subject.groups.values() if not group.first.planned.equal_draws):
            seen = group.divergence.at if group.divergence else None
            seeded = {"seed": "none" if group.first.setting["seed"] == "none" else "integer"}
            label = axes.describe(group.first.setting | seeded)
            if len(spread[label]) >= _REPEATS_SHOWN:
                continue
            for row in group.rows[1:]:
                twin = row.observations.get(seen.id) if seen else None
                gap = distance.between(seen, twin, stored.values, stored.values) if seen and twin else None
                spread[label].append(min(gap.relative, 2.0) if gap else 0.0)
    return {label: gaps for label, gaps in spread.items() if gaps}


def _timings(verdict: Verdict) -> list[Timing]:
    if not verdict.subjects:
        return []
    by_setting: dict[str, list[Row]] = defaultdict(list)
    for row in verdict.subjects[0].rows:
        label = axes.describe(row.setting, skip=("seed", "env", "device"))
        if not (row.planned.cold or row.planned.watches) and "," not in label and row.run.outcome == "ok":
            by_setting[label].append(row)
    timings = []
    for label, rows in by_setting.items():
        runs = [[seen for seen in row.observations.values() if not seen.built_only] for row in rows[:_REPEATS_SHOWN]]
        runs = [[seen for seen in run if seen.call == run[0].call] for run in runs if run]
        staged = [seen.staged_seconds for run in runs for seen in run if seen.staged_seconds is not None]
        steady = staged or [
            later.seconds - earlier.seconds for run in runs for earlier, later in itertools.pairwise(run)
        ]
        if runs:
            first = statistics.median(run[0].seconds for run in runs)
            timings.append(
                Timing(
                    setting=label,
                    first=first,
                    steady=statistics.median(steady) if steady else None,
                    staged=bool(staged),
                )
            )
    return timings


def distances_between_variants(stored: StoredScenario, verdicts: list[Verdict]) -> None:
    """Where two variants differentiate at the very same weights, note how far apart they come out."""
    mains = [(verdict, _main_gradient(verdict)) for verdict in verdicts[:20]]
    for (verdict, ours), (other, theirs) in itertools.permutations(mains, 2):
        seeded_alike = len({side.subjects[0].repeats_as_written for side in (verdict, other) if side.subjects}) == 1
        if ours and theirs and seeded_alike and ours.weights and ours.weights == theirs.weights:
            gap = distance.between(ours, theirs, stored.values, stored.values)
            if gap and gap.relative < float("inf") and any(gradient.digest for gradient in ours.gradients):
                verdict.result.variant_distances.append(
                    VariantDistance(variant=other.script.variant, relative=gap.relative)
                )
