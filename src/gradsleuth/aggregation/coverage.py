"""How far the runs of a script looked, and what they left out."""

from collections import Counter, defaultdict

from gradsleuth.config.axes import AXES, describe, device_kind
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Script, Setting
from gradsleuth.results import phrases
from gradsleuth.results.findings import NO_GPU, Comparison
from gradsleuth.results.ledger import GPU, GRADIENTS, RUNS, SETTINGS, Entry, Ledger
from gradsleuth.results.rows import Row
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling.study import Place

_REASONS_SHOWN = 5


def ledger_of_runs(rows: list[Row]) -> list[Entry]:
    gradients, runs, gpu = Ledger(GRADIENTS), Ledger(RUNS), Ledger(GPU)
    troubles = Counter(
        (row.run.outcome, row.run.reason) for row in rows if row.run.outcome not in ("ok", "skipped", "refused")
    )
    for (outcome, reason), count in troubles.most_common(_REASONS_SHOWN):
        runs.not_checked(f"{outcome} in {phrases.count(count, 'run')}: {reason.rstrip('.')}")
    if any(row.usable for row in rows):
        gradients.checked()
    elif any(row.run.outcome == "ok" for row in rows):
        gradients.not_checked("the script computed no gradient in the steps that were observed")
    elif troubles:
        gradients.not_applicable("no run got as far as a gradient")
    else:
        gradients.not_checked(f"{rows[0].run.outcome}: {rows[0].run.reason}")
    if not troubles:
        runs.checked()
    # What a skipped run could not observe does not matter, unless that is why it was skipped.
    own = {row for row in rows if row.setting["mode"] == "as_written" and row.is_whole} or set(rows)
    gaps = ((gap, row) for row in rows for gap in row.run.gaps if row in own or not gap.as_written_only)
    for gap in dict.fromkeys(gap for gap, row in gaps if gap.ours or row.run.outcome != "skipped"):
        if gap.hides_faults:
            gradients.not_checked(gap.reason, site=gap.site)
        else:
            gradients.exempt(gap.reason, gap.site)
    used = {Place.of(row.setting) for row in rows if row.usable}
    unused = {row.run.reason for row in rows if row.run.gpu_unusable and Place.of(row.setting) not in used}
    for reason in sorted(unused):
        gpu.not_checked(f"{NO_GPU}: {reason}")
    return gradients.entries + runs.entries + (gpu.entries if unused else [])


def ledger_of_settings(rows: list[Row]) -> list[Entry]:
    """What the runs of each value of an axis covered."""
    entries = []
    for (place, label, equal_draws), alike in _by_label(rows).items():
        whole = [row for row in alike if row.is_whole]
        parts = [
            f"{_steps(side)} in {phrases.count(len(side), 'run')}"
            for side in (whole, [row for row in alike if not row.is_whole])
            if side
        ]
        draws = ", at equal draws" if equal_draws else ""
        entries.append(
            Entry(what=SETTINGS, state="checked", reason=f"{label}: {' and '.join(parts)}{draws}", place=place)
        )
    return entries


def _by_label(rows: list[Row]) -> dict[tuple[str, str, bool], list[Row]]:
    labelled: dict[tuple[str, str, bool], list[Row]] = defaultdict(list)
    for row in rows:
        if row.usable and not row.planned.until_end:
            for label in _labels(row.setting):
                labelled[Place.of(row.setting).slug, label, row.planned.equal_draws].append(row)
    return labelled


def _labels(setting: Setting) -> list[str]:
    changed = describe(setting, skip=("env", "device", "seed"))
    return changed.split(", ") if changed != "as written" or setting["seed"] == "none" else ["seeded"]


def _steps(rows: list[Row]) -> str:
    steps = [seen.step for row in rows for seen in row.observations.values()]
    return f"step {min(steps)}" if min(steps) == max(steps) else f"steps {min(steps)} to {max(steps)}"


def spared(stored: StoredScenario, rows: list[Row]) -> list[str]:
    """The values that a study which is not thorough had no need of."""
    done = {label for row in rows for label in _labels(row.setting)}
    envs = {row.setting["env"] for row in rows}
    settings = (setting for setting in stored.plan.effort.settings if setting["env"] in envs)
    left = dict.fromkeys(label for setting in settings for label in _labels(setting) if label not in done)
    return [f"{', '.join(left)}: not run without `--thorough`"] if left and any(row.usable for row in rows) else []


def all_well(subject: Subject) -> list[str]:
    """What the runs and the oracle showed, where they found nothing."""
    lines, plainest = [], subject.plainest(subject.own)
    where = f"on the {device_kind(subject.place.device).upper()} with TensorFlow {plainest.tf_version}"
    own = {subject.group_of(row) for row in subject.own}
    repeated = sum(len(group.rows) for group in own if group.rows[1:])
    if repeated and not subject.varying:
        lines.append(f"Each setting that was repeated as written gave the same bits: {repeated} runs {where}.")
    results = Counter(check.result for check in subject.measures.oracle)
    if results["agrees"] and not results["disagrees"]:
        lines.append(f"Float64 differences agree with {phrases.count(results['agrees'], 'gradient')} {where}.")
    return lines


def not_tested(rows: list[Row], comparisons: list[Comparison]) -> list[str]:
    left = Counter((row.run.outcome, row.run.reason) for row in rows if row.run.outcome in ("skipped", "refused"))
    lines = []
    for (outcome, reason), runs in left.most_common(12):
        settings = [row.setting for row in rows if (row.run.outcome, row.run.reason) == (outcome, reason)]
        common = {axis: dict.fromkeys(setting[axis] for setting in settings) for axis in settings[0]}
        ran = [row.setting for row in rows if row.usable]
        telling = {
            axis: values for axis, values in common.items() if any(setting[axis] not in values for setting in ran)
        }
        changed = {axis: values for axis, values in telling.items() if list(values) != [AXES[axis].untouched]}
        telling = changed or telling
        which = ", ".join(f"{axis}={'/'.join(list(values)[:4])}" for axis, values in telling.items()) or "some settings"
        lines.append(f"{which}: {phrases.count(runs, 'run')} {outcome}, because {reason}")
    uncompared = {(c.axis, c.reason): None for c in comparisons if c.verdict == "not_compared"}
    for axis, reason in uncompared:
        values = phrases.names(c.value for c in comparisons if (c.axis, c.reason) == (axis, reason))
        lines.append(f"{axis}={values}: not compared, because {reason}")
    return lines


def described(stored: StoredScenario, script: Script, rows: list[Row]) -> list[str]:
    lines, watched = [], [row.run.watched.steps for row in rows if row.run.watched]
    usable = [row for row in rows if row.usable and not row.planned.until_end]
    whole = [row for row in usable if row.is_whole]
    if whole:
        looked = f"Observed gradient {_steps(whole)}"
        stopped = any(row.run.stopped for row in whole)
        left = dict.fromkeys(f"{site.file}:{site.line}" for row in whole for site in row.run.loops_left)
        if left:
            lines.append(f"{looked} of each loop, and left {phrases.names(left)} early for the code after it.")
        else:
            lines.append(
                looked + (", then stopped the script (`max_steps`)." if stopped else ", to the end of the script.")
            )
    if brief := [row for row in usable if not row.is_whole]:
        lines.append(f"Repeats and other settings covered {_steps(brief)}. `check --thorough` runs them whole.")
    if watched:
        lines.append(f"Watched {phrases.count(max(watched), 'step')} for None, NaN and explosion.")
    if any(seen.sampled for row in rows for seen in row.observations.values()):
        lines.append(
            "Distances of large gradients come from an even sample of their entries. Digests cover all of them."
        )
    lines += [f"Left out: {what}." for what in sorted({what for row in rows for what in row.run.left_out})]
    notebook = stored.plan.notebooks.get(script.variant)
    return lines + [f"Skipped in the notebook, {line}" for line in (notebook.skipped if notebook else ())]
