"""A layer or a teacher in inference mode, while its own weights are being trained."""

from collections.abc import Iterator

from gradsleuth.analysis import idle_parts
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Training
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    training = Training(subject)
    for analysis in (idle_parts.layers_in_inference_mode, idle_parts.updated_teachers):
        yield from map(training.finding, training.suspicions(analysis, ledger))
