"""Where two stored runs part. Nothing can be run again, so it goes by their samples and their first traces."""

import itertools

import numpy as np

from gradsleuth import thresholds
from gradsleuth.diagnosis.compare import account, pairing
from gradsleuth.diagnosis.compare.pairing import Seen, Stream
from gradsleuth.diagnosis.compare.walk import Moved, Walk
from gradsleuth.records import Observation
from gradsleuth.records.course import UPDATED, USED, VIEWS, Part, Take
from gradsleuth.records.evidence import Trace
from gradsleuth.results.distance import Lookup
from gradsleuth.results.findings import Agreement
from gradsleuth.results.rows import Row

Stored = tuple[Row, Lookup, dict[str, Trace]]
_NOTHING = np.zeros(0)


def explain(old: Stored, new: Stored, reference: str) -> Agreement | None:
    """None unless they part while their weights are still equal."""
    found: list[tuple[Moved, Walk]] = []
    for ours, theirs in pairing.pair_streams(_streams(*old[:2]), _streams(*new[:2])):
        steps = pairing.twins_of(ours, theirs, pairing.match(ours[0], theirs[0]))
        walk = Walk(steps, thresholds.EQUAL_WEIGHTS)
        together = list(itertools.takewhile(walk.distances.__contains__, steps))
        found += [(m, walk) for m in walk.moves if m.twins in together and m.relative > thresholds.OP_DIFFERS][:1]
    if not found:
        return None
    moved, walk = min(found, key=lambda pair: pair[0].twins.new.take.opening)
    if moved.what == "update" and moved.relative > thresholds.UNRELATED and not moved.factor:
        moved = Moved("weights", walk.steps[walk.steps.index(moved.twins) + 1], moved.match, moved.relative)
    traces = old[2].get(moved.twins.old.take.at), new[2].get(moved.twins.new.take.at)
    parting = account.parting_of(moved, (traces[0], traces[1]) if traces[0] and traces[1] else None)
    agreement = Agreement(reference=reference, verdict="parts", parting=parting)
    if parting.new.op is None:
        agreement.remarks.append("This is from stored runs. `gradsleuth compare` runs both, and finds the line.")
    return account.with_distances(agreement, walk)


def _streams(row: Row, values: Lookup) -> list[Stream]:
    """As far as the weights were kept. A weight's next value stands for its update."""
    ran = (seen for seen in row.observations.values() if not seen.built_only)
    kept = itertools.takewhile(lambda seen: values(seen.weights) is not None, ran)
    streams = pairing.streams_of([_seen(number, seen, values) for number, seen in enumerate(kept)])
    for before, after in (pair for stream in streams for pair in itertools.pairwise(stream)):
        if [part.shape for part in before.take.parts] == [part.shape for part in after.take.parts]:
            before.samples[UPDATED :: len(VIEWS)] = after.samples[USED :: len(VIEWS)]
    return streams


def _seen(number: int, seen: Observation, values: Lookup) -> Seen:
    gradients, parts, samples = iter(values(seen.digest) or ()), [], []
    for index, (source, weight) in enumerate(zip(seen.gradients, values(seen.weights) or (), strict=True)):
        norm = source.norm if source.digest else None
        parts.append(Part(source.name, source.shape, source.dtype, norm, index, set_at=seen.site, updated_at=seen.site))
        samples += [weight, weight, next(gradients, _NOTHING) if source.digest else _NOTHING, _NOTHING, weight]
    take = Take(seen.id, number, seen.site, parts, loss=seen.target, after_leaving=seen.after_leaving is not None)
    return Seen(take, samples)
