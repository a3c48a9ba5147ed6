"""What an analysis of a trajectory gives."""

from dataclasses import dataclass, field

from gradsleuth.records.evidence import Evidence
from gradsleuth.records.experiments import Remedy


@dataclass
class Suspicion:
    evidence: Evidence
    message: str
    remedies: list[Remedy] = field(default_factory=list)
    waits: bool = False  # It rests on something that has not happened, which a longer run might see.
