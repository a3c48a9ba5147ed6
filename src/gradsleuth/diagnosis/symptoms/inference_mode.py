"""Dropout or batch normalisation in inference mode, while its own block is being trained."""

from collections.abc import Iterator

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Follower
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    follower = Follower(subject)
    return map(follower.finding, follower.suspicions("inference_mode", ledger))
