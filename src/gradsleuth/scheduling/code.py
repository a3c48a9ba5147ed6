"""Digests of our own code, so that an edit to it redoes the work that depends on it, and no more."""

import functools

from gradsleuth.config import sources
from gradsleuth.records import digest_of
from gradsleuth.scheduling.environments import PACKAGE

# The parts of the probe that only an experiment uses.
_EXPERIMENTS = (
    "backends/tensorflow/engine",
    "backends/tensorflow/experiments",
    "records/evidence.py",
    "runner/forks/server.py",
)
_PROBE = ("backends", "records", "runner")


@functools.cache
def digest(*parts: str) -> str:
    return digest_of([sources.fingerprint(PACKAGE / part) for part in parts])


@functools.cache
def recording() -> str:
    """What a stored run depends on."""
    probe = (path for part in _PROBE for path in sorted((PACKAGE / part).rglob("*.py")))
    files = (path for path in probe if not str(path.relative_to(PACKAGE)).startswith(_EXPERIMENTS))
    return digest_of([sources.fingerprint(path) for path in files])


def experiments() -> str:
    """What a stored answer depends on."""
    return digest(*_PROBE, "thresholds.py")


def diagnosis() -> str:
    return digest(*_PROBE, "thresholds.py", "analysis", "results", "diagnosis", "advice.yaml")
