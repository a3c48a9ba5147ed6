"""A gradient that TensorFlow returns as None."""

from collections.abc import Iterator

from gradsleuth.diagnosis import trips, wording
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Observation
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Failed, FindCuts
from gradsleuth.results import phrases
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row


def _first_missing(row: Row) -> list[Observation]:
    """For each gradient call, the first step at which each set of sources has none."""
    found: dict[tuple[object, ...], Observation] = {}
    for seen in row.observations.values():
        missing = tuple(gradient.name for gradient in seen.gradients if gradient.digest is None)
        if missing:
            found.setdefault((seen.call, missing), seen)
    return list(found.values())


def _causes_in(row: Row) -> set[tuple[str, str]]:
    return {(seen.key, g.name) for seen in _first_missing(row) for g in seen.gradients if g.digest is None}


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.checked()  # Every observation shows its Nones.
    showing = [row for row in subject.own_and_watching if _first_missing(row)]
    if not showing:
        return
    row = subject.plainest(showing)
    if subject.watching in showing and _causes_in(subject.watching) > _causes_in(row):
        row = subject.watching
    tracer, missing = Tracer(subject, row), _first_missing(row)
    results = tracer.examine(FindCuts(), [seen.id for seen in missing], shows=lambda found: bool(found.cuts))
    causes: dict[tuple[object, ...], tuple[Evidence, list[str]]] = {}
    for seen in missing:
        cuts = results[seen.id]
        explained = {} if isinstance(cuts, Failed) else {e.sources[0]: e for e in trips.causes_of(cuts, tracer, ledger)}
        why = f" ({cuts.reason})" if isinstance(cuts, Failed) else ""
        detail = f"Tracing did not find where the path is cut{why}."
        for name in (gradient.name for gradient in seen.gradients if gradient.digest is None):
            evidence = explained.get(name, Evidence("none_gradient", "unknown", detail, seen.id, site=seen.site))
            site = evidence.site and (evidence.site.file, evidence.site.line)
            # Variables that are rebound line after line are one mistake.
            key = (evidence.cause, seen.call if evidence.cause == "rebound" else site, evidence.meant)
            causes.setdefault(key, (evidence, []))[1].append(name)
    everywhere = [row for row in subject.rows if _first_missing(row)]
    for evidence, sources in sorted(causes.values(), key=lambda cause: cause[0].cause in ("unused", "unknown")):
        yield wording.finding(
            evidence, f"no gradient for {phrases.names(sources)}", everywhere, sources=list(dict.fromkeys(sources))
        )
