"""NaN or Inf in a loss, a gradient, a weight or an optimizer's state."""

from collections.abc import Iterator

from gradsleuth.analysis import finite
from gradsleuth.analysis.finite import BadUpdate
from gradsleuth.diagnosis import shortcuts, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.training import Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import NUMERICS_CHECK, Observation, Site
from gradsleuth.records.evidence import Evidence, Found
from gradsleuth.records.experiments import Failed, FindBadWrite, FindNonFinite, Lost, Remedy, Rerun
from gradsleuth.results import phrases
from gradsleuth.results.findings import Cure
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row

_NO_CHECKS = Remedy("no_numerics_checks")


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    training = Training(subject)
    trajectory = training.trajectory
    if isinstance(trajectory, Failed):
        ledger.not_checked(f"the weights after each update could not be read ({trajectory.reason})")
    else:
        ledger.checked()  # Every step and every update counts its bad entries.
    subject.measures.learning = list(training.learning())
    update = None if isinstance(trajectory, Failed) else finite.first_bad_update(trajectory)
    showing = [row for row in subject.own_and_watching if row.first_non_finite]
    step = training.row.first_non_finite
    stopped = [row for row in subject.own_and_watching if _failed_check(row)]
    watching = subject.watching
    late = finite.first_bad_update(subject.trajectory_of(watching)) if watching and watching.run.inventory else None
    if update and (step is None or step.time > update.step.time):
        yield _in_an_update(subject, training.row, update)
    elif showing:
        row = subject.plainest(showing)
        if watching in showing and _after_a_shortcut(row) and not _after_a_shortcut(watching):
            row = watching
        yield _in_a_step(subject, row, showing)
    elif stopped:
        yield _at_the_scripts_check(subject, stopped)
    elif watching and late:
        yield _in_an_update(subject, watching, late)
    else:
        yield from _only_in_our_modes([row for row in subject.rows if row.first_non_finite])


def _after_a_shortcut(row: Row) -> bool:
    return row.first_non_finite is not None and row.first_non_finite.after_leaving is not None


def _failed_check(row: Row) -> Observation | None:
    return next((seen for seen in row.observations.values() if seen.api == NUMERICS_CHECK), None)


def _origin(found: Found | Failed, seen: Observation, site: Site | None) -> Evidence:
    if not isinstance(found, Failed) and found.evidence:
        return found.evidence[0]
    why = (
        f"It could not be traced ({found.reason})"
        if isinstance(found, Failed)
        else "It did not appear again when traced"
    )
    return Evidence("non_finite", "unknown", f"{why}, so its origin is unknown.", seen.id, site=site)


def _in_a_step(subject: Subject, row: Row, showing: list[Row]) -> Diagnosed:
    seen = row.first_non_finite
    assert seen is not None
    compiled = seen.executed.rpartition("+")[2]
    search = FindNonFinite(compiled if compiled in ("graph", "xla") else "")
    evidence = _origin(
        Tracer(subject, row).one(search, seen.id, shows=lambda found: bool(found.evidence)), seen, seen.site
    )
    evidence.facts |= {"loss_scaled": seen.loss_scaled}
    sources = [gradient.name for gradient in seen.gradients if gradient.non_finite]
    where = f"the gradient of {phrases.names(sources)}" if sources else "the loss"
    message = f"NaN or Inf in {where}" + (f", from step {seen.step}" if seen.step > 1 else "")
    tried = (_modes_tried(subject, twin) for twin in showing if evidence.cause == "compiler")
    everywhere = [other for other in subject.rows if other.first_non_finite]
    finding = wording.finding(evidence, message, everywhere, sources=sources, cures=next(filter(None, tried), []))
    return shortcuts.confirmed(finding, subject, row, seen, lambda whole: whole.first_non_finite)


def _in_an_update(subject: Subject, row: Row, update: BadUpdate) -> Diagnosed:
    seen = update.step
    found = Found() if update.late else Tracer(subject, row).again(FindBadWrite(), seen.id)
    if isinstance(found, Failed) or not found.evidence:
        detail = "The loss and the gradient are finite, and this update is not."
        if update.late:
            detail = "The observed steps were finite. Raise --max-steps to find the op that made it."
        found = Found([Evidence("non_finite", "update", detail, seen.id, site=update.site or seen.site)])
    evidence = found.evidence[0]
    when = f"an update after step {seen.step}" if update.late else f"the update of step {seen.step}"
    rows = [other for other in subject.rows if any(one.non_finite or one.bad_state for one in other.run.updates)]
    finding = wording.finding(
        evidence, f"{when} writes NaN or Inf into {update.what}", rows or [row], sources=update.names
    )
    return shortcuts.confirmed(finding, subject, row, seen, lambda whole: any(u.non_finite for u in whole.run.updates))


def _at_the_scripts_check(subject: Subject, stopped: list[Row]) -> Diagnosed:
    """Without the check, the bad value goes on to a loss or a gradient, from where it can be traced."""
    row = subject.plainest(stopped)
    check = _failed_check(row)
    assert check is not None
    answer = subject.ask(row, Rerun(), pin_entropy=True, remedy=_NO_CHECKS)
    seen = None if isinstance(answer, Lost) else finite.first_bad_step(answer.observations)
    found = Tracer(subject, row).again(FindNonFinite(), seen.id, remedy=_NO_CHECKS) if seen else None
    detail = "Without the check, it reaches neither the loss nor the gradient of an observed step."
    if isinstance(answer, Lost):
        detail = f"The script could not be run without the check ({answer.reason})."
    evidence = (
        _origin(found, check, check.site) if found else Evidence("non_finite", "unknown", detail, site=check.site)
    )
    evidence.at, evidence.related = check.id, list(filter(None, [check.site]))
    when = f", at step {seen.step}" if seen else ""
    line = f" on line {check.site.line}" if check.site else ""
    return wording.finding(evidence, f"the script's own check{line} finds NaN or Inf{when}", stopped)


def _modes_tried(subject: Subject, row: Row) -> list[Cure]:
    cures = []
    for mode, setting in (("eager", "without tf.function"), ("graph", "without XLA")):
        group = subject.groups.get(subject.key_of(row, {"mode": mode}))
        if group and (mode == "eager" or "xla" in row.effective["mode"]):
            finite = sum(other.first_non_finite is None for other in group.rows)
            cures.append(
                Cure(
                    setting=setting,
                    result=f"{finite} of {len(group.rows)} runs are finite",
                    worked=finite == len(group.rows),
                )
            )
    return cures


def _only_in_our_modes(rows: list[Row]) -> Iterator[Diagnosed]:
    """If the runs are comparable this is also a mismatch, which then replaces the note."""
    if rows:
        modes = phrases.names(row.setting["mode"] for row in rows)
        detail = "In the script's own execution mode the gradient is finite. This one may draw other random numbers."
        evidence = Evidence("non_finite", "imposed_mode", detail, meant=True)
        yield wording.finding(evidence, f"NaN or Inf only with mode={modes}", rows)
