"""How far the runs of a script looked, and what they left out."""

from collections import Counter, defaultdict

from gradsleuth.config.axes import AXES, UNCHANGED, describe, device_kind
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import REACHED_THE_END, Gap, Run, Script, Setting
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
    listed = [gap for gap, row in gaps if gap.ours or row.run.outcome != "skipped"]
    for gap in dict.fromkeys([*(gap for gap in listed if not gap.about_the_end), *_about_the_end(rows)]):
        if gap.hides_faults:
            gradients.not_checked(gap.reason, site=gap.site)
        else:
            gradients.exempt(gap.reason, gap.site)
    used = {Place.of(row.setting) for row in rows if row.usable}
    unused = {row.run.reason for row in rows if row.run.gpu_unusable and Place.of(row.setting) not in used}
    for reason in sorted(unused):
        gpu.not_checked(f"{NO_GPU}: {reason}")
    return gradients.entries + runs.entries + (gpu.entries if unused else [])


def _about_the_end(rows: list[Row]) -> list[Gap]:
    """One run that gets to the script's end shows what comes after the training. Otherwise one says why none did."""
    plain = [row for row in rows if row.setting["mode"] == "as_written"] or rows
    if any(REACHED_THE_END in row.run.noticed for row in plain):
        return []
    return [gap for row in plain for gap in row.run.gaps if gap.about_the_end][-1:]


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
        draws = ", with the same random numbers" if equal_draws else ""
        entries.append(
            Entry(what=SETTINGS, state="checked", reason=f"{label}: {' and '.join(parts)}{draws}", place=place)
        )
    return entries


def _by_label(rows: list[Row]) -> dict[tuple[str, str, bool], list[Row]]:
    labelled: dict[tuple[str, str, bool], list[Row]] = defaultdict(list)
    for row in rows:
        if row.usable and not row.planned.watches:
            for label in _labels(row.setting):
                labelled[Place.of(row.setting).slug, label, row.planned.equal_draws].append(row)
    return labelled


def _labels(setting: Setting) -> list[str]:
    changed = describe(setting, skip=("env", "device", "seed"))
    return changed.split(", ") if changed != UNCHANGED or setting["seed"] == "none" else ["seeded"]


def _steps(rows: list[Row]) -> str:
    steps = [seen.step for row in rows for seen in row.observations.values()]
    return f"step {min(steps)}" if min(steps) == max(steps) else f"steps {min(steps)} to {max(steps)}"


def spared(stored: StoredScenario, rows: list[Row]) -> list[str]:
    """The values that a study which is not thorough had no need of."""
    done = {label for row in rows for label in _labels(row.setting)}
    done |= {f"mode={row.effective['mode']}" for row in rows}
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
        lines.append(f"Identical runs give the same gradient, bit for bit ({repeated} runs {where}).")
    results = Counter(check.result for check in subject.measures.oracle)
    if results["agrees"] and not results["disagrees"]:
        match = "matches" if results["agrees"] == 1 else "match"
        lines.append(f"{phrases.count(results['agrees'], 'gradient')} {match} finite differences in float64.")
    return lines


def scope(subjects: list[Subject], has_a_fault: bool) -> str:
    """How far the runs in the first place looked, and for a script without a fault what they showed."""
    if not subjects:
        return ""
    subject = subjects[0]
    text = f"Checked {_steps([subject.plainest(subject.own)])}"
    run = subject.watching.run if subject.watching else None
    if run and run.watched:
        is_cut = run.stopped and run.watched.route
        text += f", and watched {run.watched.steps:,} for NaN{' (all with `--until-end`)' if is_cut else ''}"
    elif any(row.run.stopped or row.run.loops_left for row in subject.own if row.is_whole):
        text += " only"
    results = {check.result for check in subject.measures.oracle}
    good = ["finite differences match"] if "agrees" in results and "disagrees" not in results else []
    if subject.repeats_as_written or subject.repeats_when_seeded:
        good.append("runs repeat exactly" if subject.repeats_as_written else "runs repeat if seeded")
    return f"{text}: {', '.join(good)}." if good and not has_a_fault else f"{text}."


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
        what = "stopped by TensorFlow" if outcome == "refused" else outcome
        lines.append(f"{which}: {phrases.count(runs, 'run')} {what}, because {reason}")
    uncompared = {(c.axis, c.reason): None for c in comparisons if c.verdict == "not_compared"}
    for axis, reason in uncompared:
        values = phrases.names(c.value for c in comparisons if (c.axis, c.reason) == (axis, reason))
        lines.append(f"{axis}={values}: not compared, because {reason}")
    return lines


def _what_was_watched(run: Run) -> str:
    steps = phrases.count(run.watched.steps if run.watched else 0, "step")
    is_cut = run.stopped and run.watched and run.watched.route
    rest = " The script has more: `--until-end` watches them all." if is_cut else ""
    return f"Watched {steps} for None, NaN, exploding gradients and new branches.{rest}"


def described(stored: StoredScenario, script: Script, rows: list[Row]) -> list[str]:
    lines = []
    usable = [row for row in rows if row.usable and not row.planned.watches]
    whole = [row for row in usable if row.is_whole]
    if whole:
        looked = f"Checked {_steps(whole)}"
        stopped = any(row.run.stopped for row in whole)
        left = dict.fromkeys(f"{site.file}:{site.line}" for row in whole for site in row.run.loops_left)
        if left:
            lines.append(f"{looked} of each loop, and left {phrases.names(left)} early for the code after it.")
        else:
            lines.append(
                looked + (", then stopped the script (`max_steps`)." if stopped else ", to the end of the script.")
            )
    if brief := [row for row in usable if not row.is_whole]:
        lines.append(f"Repeats and other settings covered {_steps(brief)}. `check --thorough` runs all steps.")
    for row in (row for row in rows if row.run.watched):
        lines.append(_what_was_watched(row.run))
    if any(seen.sampled for row in rows for seen in row.observations.values()):
        lines.append(
            "Large gradients are checked for equality in full, but distances come from a sample of their entries."
        )
    lines += [f"Left out: {what}." for what in sorted({what for row in rows for what in row.run.left_out})]
    notebook = stored.plan.notebooks.get(script.variant)
    return lines + [f"Skipped in the notebook, {line}" for line in (notebook.skipped if notebook else ())]
