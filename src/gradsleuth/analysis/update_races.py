"""A weight that a session may overwrite while the backward pass still reads it."""

from collections.abc import Iterator

from gradsleuth.analysis.suspicion import Suspicion
from gradsleuth.analysis.trajectory import Trajectory
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Remedy


def find(trajectory: Trajectory) -> Iterator[Suspicion]:
    """It only explains runs that are seen to differ. Many graphs allow the race and never lose it."""
    for race in trajectory.inventory.races[:1]:
        weight = trajectory.weights[race.weight]
        detail = (
            f"{race.writer} overwrites {weight.name} in place, and nothing makes it wait for the "
            f"{race.reader} of the backward pass, which reads that weight."
        )
        evidence = Evidence("run_to_run", "update_race", detail, op=race.writer, site=weight.site)
        evidence.sources = [weight.name]
        yield Suspicion(evidence, "", [Remedy("resource_variables")])
