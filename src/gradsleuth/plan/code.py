"""Digests of our own code, so that an edit to it redoes the work that depends on it, and no more."""

import functools

from gradsleuth.plan import sources
from gradsleuth.plan.environments import PACKAGE
from gradsleuth.probe.records import digest_of

# The parts of the probe that only an experiment uses.
_EXPERIMENTS = ("engine", "experiments", "thresholds.py", "records/evidence.py", "worker/server.py")


@functools.cache
def digest(*parts: str) -> str:
    return digest_of([sources.fingerprint(PACKAGE / part) for part in parts])


@functools.cache
def recording() -> str:
    """What a stored run depends on."""
    probe = PACKAGE / "probe"
    files = (path for path in sorted(probe.rglob("*.py")) if not str(path.relative_to(probe)).startswith(_EXPERIMENTS))
    return digest_of([sources.fingerprint(path) for path in files])


def experiments() -> str:
    """What a stored answer depends on."""
    return digest("probe")


def diagnosis() -> str:
    return digest("probe", "results", "diagnosis")
