"""Tells the user, before the first run, what this machine cannot confine. On a cluster, each node judges for itself."""

from gradsleuth.config.errors import InputError
from gradsleuth.runner.sandbox import abilities
from gradsleuth.scheduling.study import Study


def require(study: Study) -> list[str]:
    """For a study that runs on this machine. Raises if it must not start here, and otherwise gives the warnings."""
    refusal = abilities.why_not_to_start(study.config.confine, study.config.network)
    if refusal:
        raise InputError(refusal)
    return [f"warning: left out: {what}." for what in abilities.left_out(study.config.confine, study.config.network)]
