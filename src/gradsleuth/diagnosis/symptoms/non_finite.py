"""A gradient that holds NaN or Inf."""

from collections.abc import Iterator

from gradsleuth.diagnosis import shortcuts, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, FindNonFinite
from gradsleuth.results import phrases
from gradsleuth.results.findings import Cure
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.checked()  # Every observation counts its NaNs.
    showing = [row for row in subject.own if row.first_non_finite]
    everywhere = [row for row in subject.rows if row.first_non_finite]
    if not showing:
        yield from _only_in_our_modes(everywhere)
        return
    row = subject.plainest(showing)
    seen = row.first_non_finite
    assert seen is not None
    compiled = seen.executed.rpartition("+")[2]
    search = FindNonFinite(compiled if compiled in ("graph", "xla") else "")
    found = Tracer(subject, row).one(search, seen.id, shows=lambda found: bool(found.evidence))
    why = (
        f"It could not be traced ({found.reason})"
        if isinstance(found, Failed)
        else "It did not appear again when traced"
    )
    unknown = Evidence("non_finite", "unknown", f"{why}, so its origin is unknown.", seen.id, site=seen.site)
    evidence = unknown if isinstance(found, Failed) or not found.evidence else found.evidence[0]
    sources = [gradient.name for gradient in seen.gradients if gradient.non_finite]
    message = f"NaN or Inf in the gradient of {phrases.names(sources)}" + (
        f", from step {seen.step}" if seen.step > 1 else ""
    )
    tried = (_modes_tried(subject, twin) for twin in showing if evidence.cause == "compiler")
    cures = next(filter(None, tried), [])
    evidence.facts["loss_scaled"] = seen.loss_scaled
    finding = wording.finding(evidence, message, everywhere, sources=sources, cures=cures)
    yield shortcuts.confirmed(finding, subject, row, seen, lambda whole: whole.first_non_finite)


def _modes_tried(subject: Subject, row: Row) -> list[Cure]:
    cures = []
    for mode, setting in (("eager", "without tf.function"), ("graph", "without XLA")):
        group = subject.groups.get(subject.key_of(row, mode=mode))
        if group and (mode == "eager" or "xla" in row.effective["mode"]):
            finite = sum(other.first_non_finite is None for other in group.rows)
            cures.append(
                Cure(setting=setting, result=f"{finite} of {len(group.rows)} finite", worked=finite == len(group.rows))
            )
    return cures


def _only_in_our_modes(rows: list[Row]) -> Iterator[Diagnosed]:
    """If the runs are comparable this is also a mismatch, which then replaces the note."""
    if rows:
        modes = phrases.names(row.setting["mode"] for row in rows)
        detail = "As written the gradient is finite. The mode may have drawn other random numbers."
        evidence = Evidence("non_finite", "imposed_mode", detail, deliberate=True)
        yield wording.finding(evidence, f"NaN or Inf only in mode {modes}", rows)
