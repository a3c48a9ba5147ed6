"""An axis that changes the gradient: by more than rounding (`mismatch`), or only in its last bits (`rounding`)."""

import math
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.diagnosis import attribution, pairs, wording
from gradsleuth.diagnosis.attribution import Judgement
from gradsleuth.diagnosis.compare.runs import Contrast
from gradsleuth.diagnosis.pairs import Pair
from gradsleuth.diagnosis.subject import RunDistance, Subject
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import MORE_STEPS, Gradient
from gradsleuth.records.evidence import Evidence
from gradsleuth.results import distance, phrases
from gradsleuth.results.findings import Comparison, Cure
from gradsleuth.results.ledger import Ledger
from gradsleuth.results.rows import Row


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.not_applicable("there is no other setting to compare with")
    yield from _judged(pairs.within(subject), ledger)


def find_across_places(candidates: list[Pair], ledger: Ledger) -> Iterator[Diagnosed]:
    ledger.not_applicable("the devices or versions have no setting in common")
    if candidates:
        yield from _judged([candidates], ledger)


def _judged(candidates: list[list[Pair]], ledger: Ledger) -> Iterator[Diagnosed]:
    """Diagnose one pair for each value of each axis."""
    rounded: dict[str, list[tuple[Judgement, list[Row]]]] = defaultdict(list)
    for alike in candidates:
        telling = pairs.most_telling(alike)
        judgement = attribution.judge(telling)
        rows = [row for pair in alike if pair.contrast.kind == telling.contrast.kind for row in pair.rows]
        _enter(judgement, ledger)
        _measure(judgement, alike, rows)
        if _rounds(judgement):
            rounded[telling.axis].append((judgement, rows))
        elif judgement.evidence and judgement.verdict == "mismatch":
            yield _mismatch(judgement.pair, judgement.evidence, rows)
        elif judgement.evidence and judgement.verdict == "not_compared":
            yield wording.finding(judgement.evidence, "the compiled function ignores a change in Python state", rows)
    for axis, found in rounded.items():
        yield _rounding(axis, [judgement for judgement, _ in found], [row for _, rows in found for row in rows])


def _rounds(judgement: Judgement) -> bool:
    """Whether it earns a note on rounding. The sign of a zero does not, nor does what a race may have caused."""
    contrast = judgement.pair.contrast
    by_a_race = judgement.pair.racing and contrast.kind == "small"
    return judgement.verdict == "rounding" and bool(contrast.relative) and not by_a_race


def _enter(judgement: Judgement, ledger: Ledger) -> None:
    pair = judgement.pair
    if judgement.is_gap:
        ledger.not_checked(judgement.reason, pair.at.id)
    elif judgement.verdict == "not_compared":
        ledger.exempt(f"{pair.axis}={pair.value} was not compared, because {judgement.reason}", None)
    else:
        ledger.checked()


def _measure(judgement: Judgement, alike: list[Pair], rows: list[Row]) -> None:
    pair, measures = judgement.pair, judgement.pair.subjects[1].measures
    compared = judgement.verdict in ("rounding", "mismatch")
    signs_of_zeros = judgement.verdict == "rounding" and not pair.contrast.relative
    reason = "only the sign of a zero differs" if signs_of_zeros else judgement.reason
    if judgement.verdict == "identical" and any(g.digest is None for g in _gradients_of(pair.baseline)):
        reason = "the same gradients are None with both values"
    measures.comparisons.append(
        Comparison(
            axis=pair.axis,
            value=pair.value,
            baseline=pair.baseline.setting[pair.axis],
            verdict="identical" if signs_of_zeros else judgement.verdict,
            conditions=pair.conditions,
            reason=reason,
            relative=distance.finite_or_none(pair.contrast.relative) if compared else 0.0,
            op=judgement.evidence.op if judgement.evidence and not signs_of_zeros else None,
            variables=pair.contrast.variables if compared else [],
        )
    )
    for one in alike:
        for row in one.rows:
            measures.distances.setdefault(row.id, _distance_of(one.contrast))
    if judgement.verdict == "not_compared":
        measures.distances.update(dict.fromkeys(row.id for row in rows))


def _gradients_of(row: Row) -> Iterator[Gradient]:
    return (gradient for seen in row.observations.values() for gradient in seen.gradients)


def _distance_of(contrast: Contrast) -> RunDistance | None:
    absolute = max((math.inf if v.absolute is None else v.absolute for v in contrast.variables), default=0.0)
    ulp = max((math.inf if v.ulp is None else v.ulp for v in contrast.variables), default=0.0)
    return RunDistance(contrast.kind == "identical", absolute, contrast.relative, ulp) if contrast.compared else None


def _rounding(axis: str, judgements: list[Judgement], rows: list[Row]) -> Diagnosed:
    worst = max(judgement.pair.contrast.relative for judgement in judgements)
    evidence = next((j.evidence for j in judgements if j.evidence), Evidence("rounding", axis, judgements[0].reason))
    evidence.symptom, evidence.cause, evidence.facts = "rounding", axis, {"axis": axis, "relative": worst}
    values = phrases.names(judgement.pair.value for judgement in judgements)
    sides = [row for judgement in judgements for row in (judgement.pair.baseline, judgement.pair.other)]
    cut = [[seen.step for seen in row.observations.values()] for row in sides if MORE_STEPS in row.run.noticed]
    limit = f" in steps {min(map(min, cut))} to {min(map(max, cut))}" if cut else ""
    return wording.finding(evidence, f"{axis}={values} changes only the rounding{limit}, {phrases.size(worst)}", rows)


def _mismatch(pair: Pair, evidence: Evidence, rows: list[Row]) -> Diagnosed:
    relative, step = pair.contrast.relative, pair.at.step
    evidence.symptom, evidence.at = "mismatch", pair.at.id
    evidence.sources = [v.variable for v in pair.contrast.variables if not v.bitwise_equal]
    evidence.facts = {"axis": pair.axis, "value": pair.value, "relative": distance.finite_or_none(relative)}
    message = f"{pair.axis}={pair.value} changes the gradient {phrases.size(relative)}"
    return wording.finding(
        evidence, message + (f", from step {step}" if step > 1 else ""), rows, cures=_without_xla(pair)
    )


def _without_xla(pair: Pair) -> list[Cure]:
    subject = pair.subjects[0]
    graph, eager = (subject.groups.get(subject.key_of(pair.baseline, {"mode": mode})) for mode in ("graph", "eager"))
    if pair.axis != "mode" or "xla" not in pair.baseline.effective["mode"] + pair.value or not graph or not eager:
        return []
    agreeing = sum(subject.contrast(eager.first, row).kind in ("identical", "small") for row in graph.rows)
    return [
        Cure(
            setting="without XLA",
            result=f"{agreeing} of {len(graph.rows)} runs agree with eager execution",
            worked=agreeing == len(graph.rows),
        )
    ]
