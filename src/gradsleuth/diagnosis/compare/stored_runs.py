"""Where the runs of two studies first differ. Nothing is run again: it goes by their samples and traces."""

import dataclasses
import itertools

from gradsleuth import thresholds
from gradsleuth.analysis.trajectory import Lookup
from gradsleuth.diagnosis.compare import explanation, pairing
from gradsleuth.diagnosis.compare.comparator import Comparator, Difference
from gradsleuth.diagnosis.compare.pairing import Stream
from gradsleuth.diagnosis.compare.steps import of_observation
from gradsleuth.records.evidence import Trace
from gradsleuth.results.findings import Agreement
from gradsleuth.results.rows import Row

Stored = tuple[Row, Lookup, dict[str, Trace]]


def explain(old: Stored, new: Stored, reference: str) -> Agreement | None:
    """None unless they part while their weights are still equal."""
    found: list[tuple[Difference, Comparator]] = []
    for ours, theirs in pairing.pair_streams(_streams(*old[:2]), _streams(*new[:2])):
        steps = pairing.step_pairs(ours, theirs, pairing.match(ours[0], theirs[0]))
        compared = Comparator(steps, thresholds.EQUAL_WEIGHTS)
        together = list(itertools.takewhile(compared.distances.__contains__, steps))
        found += [
            (m, compared) for m in compared.differences if m.pair in together and m.relative > thresholds.OP_DIFFERS
        ][:1]
    if not found:
        return None
    difference, compared = min(found, key=lambda pair: pair[0].pair.new.seen.forward_pass)
    if difference.what == "update" and difference.relative > thresholds.UNRELATED and not difference.factor:
        difference = Difference(
            "weights", compared.steps[compared.steps.index(difference.pair) + 1], difference.match, difference.relative
        )
    traces = old[2].get(difference.pair.old.seen.id), new[2].get(difference.pair.new.seen.id)
    parting = explanation.parting_of(difference, (traces[0], traces[1]) if traces[0] and traces[1] else None)
    agreement = Agreement(reference=reference, verdict="parts", parting=parting)
    if parting.new.op is None:
        agreement.remarks.append("This is from stored runs. `gradsleuth compare` runs both, and finds the line.")
    return explanation.with_distances(agreement, compared)


def _streams(row: Row, values: Lookup) -> list[Stream]:
    """As far as the weights were kept. A weight's next value stands for its update."""
    ran = (seen for seen in row.observations.values() if not seen.built_only)
    kept = itertools.takewhile(lambda seen: values(seen.weights) is not None, ran)
    numbered = (dataclasses.replace(seen, forward_pass=number) for number, seen in enumerate(kept))
    streams = pairing.streams_of([of_observation(seen, values) for seen in numbered])
    for before, after in (pair for stream in streams for pair in itertools.pairwise(stream)):
        if [part.shape for part in before.sources] == [part.shape for part in after.sources]:
            for part, later in zip(before.sources, after.sources, strict=True):
                part.samples["updated"] = later.samples["used"]
    return streams
