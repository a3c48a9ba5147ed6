"""What an analysis of a trajectory gives."""

from dataclasses import dataclass, field

from gradsleuth.analysis.trajectory import StepSample
from gradsleuth.records import Site
from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Remedy
from gradsleuth.records.trajectory import Weight


@dataclass
class Suspicion:
    evidence: Evidence
    message: str
    remedies: list[Remedy] = field(default_factory=list)
    waits: bool = False  # It rests on something that has not happened, which a longer run might see.


def of_an_update(
    cause: str, message: str, detail: str, step: StepSample, site: Site | None, of: list[Weight]
) -> Suspicion:
    evidence = Evidence("misapplied_gradient", cause, detail, step.id, site=site or step.seen.site)
    evidence.sources, evidence.related = [weight.name for weight in of], list(filter(None, [step.seen.site]))
    return Suspicion(evidence, message)
