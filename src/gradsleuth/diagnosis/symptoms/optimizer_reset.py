"""An optimizer that loses its state again and again, while the same weights train on."""

from collections.abc import Iterator

from gradsleuth.diagnosis.subject import Subject
from gradsleuth.diagnosis.training import Follower
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.results.ledger import Ledger


def find(subject: Subject, ledger: Ledger) -> Iterator[Diagnosed]:
    follower = Follower(subject)
    for suspicion in follower.suspicions("optimizer_reset", ledger):
        evidence = suspicion.evidence
        cures = [follower.trial(remedy, evidence.at).cure() for remedy in suspicion.remedies if not evidence.deliberate]
        # An optimizer that lasts for some steps may be a warm restart. It is a fault if it does harm.
        evidence.deliberate |= evidence.cause == "in_a_loop" and not any(cure.worked for cure in cures)
        yield follower.finding(suspicion, cures)
