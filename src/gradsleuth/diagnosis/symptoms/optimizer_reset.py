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
        # A v1 graph builds an optimizer's state into each update, so there it cannot be kept from outside.
        in_a_session = any(seen.executed == "session" for seen in follower.row.observations.values())
        remedies = [] if evidence.deliberate or in_a_session else suspicion.remedies
        cures = [follower.trial(remedy, evidence.at).cure() for remedy in remedies]
        # An optimizer that lasts for some steps may be a warm restart. It is a fault if it does harm.
        evidence.deliberate |= evidence.cause == "in_a_loop" and not any(cure.worked for cure in cures)
        yield follower.finding(suspicion, cures)
