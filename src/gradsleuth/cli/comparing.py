"""`gradsleuth compare`: writes a scenario of two variants, and checks it."""

import os
import shlex
from pathlib import Path
from typing import Any

from gradsleuth.cli import checking, output, written
from gradsleuth.cli.exits import NOT_ALL_CHECKED
from gradsleuth.cli.options import Options, find_python
from gradsleuth.config import scenario
from gradsleuth.config.errors import InputError
from gradsleuth.records import secrets
from gradsleuth.scheduling import environments

# The two are compared as written. `check` is for the other settings.
_DEFAULTS: dict[str, Any] = {
    "results": "gradsleuth-results",
    "matrix": {
        "seed": ["0"],
        "device": ["cpu"],
        "mode": ["as_written"],
        "determinism": ["off"],
        "threads": ["default"],
    },
    "thorough": False,
    "cold_control": False,
    "allow_unseeded": True,
    "ignore": ["gpu_risk", "run_to_run:unseeded"],
}
_EXIT_CODES = {"agrees": 0, "parts": 1, "not_compared": NOT_ALL_CHECKED}


def run(old: str, new: str, pythons: list[str], options: Options) -> int:
    if len(pythons) > 2:
        raise InputError("--python: give one for both sides, or one for each.")
    variants = {"old": _variant(old, "OLD"), "new": _variant(new, "NEW")}
    envs = list(dict.fromkeys(map(find_python, pythons)))
    if len(envs) == 2:
        variants["old"]["env"], variants["new"]["env"] = envs
    given = {"matrix": {"env": envs}, "cross": ["env"]} if envs else {}
    title = f"{_shown(new, variants['new'])} against {_shown(old, variants['old'])}"
    content = {"title": title, "reference": "old", "workdir": "command", "variants": variants}
    document = written.study("compare", options, _DEFAULTS, given, content, {})
    with output.text_aside(options.output_format):
        outcome = checking.check(options, document)
    if not outcome.findings:
        return NOT_ALL_CHECKED
    output.write(options.output_format, outcome.study, outcome.findings, lambda finding: finding.is_a_difference)
    agreement = outcome.findings.scripts[-1].agreement
    return _EXIT_CODES[agreement.verdict] if agreement else NOT_ALL_CHECKED


def _variant(side: str, name: str) -> dict[str, Any]:
    try:
        script, *args = [side] if os.path.isfile(side) else shlex.split(side) or [""]
    except ValueError as error:
        raise InputError(f"{name}: {str(error).lower()}.") from None
    path = Path(environments.absolute(script))
    if not path.is_file():
        raise InputError(f"{name}: no script at '{script}'.")
    scenario.discover([str(path)], args, name)  # It refuses what is no script.
    return {"script": str(path), "args": secrets.seal_arguments(args)}


def _shown(side: str, variant: dict[str, Any]) -> str:
    """The side as it was typed, unless it holds a secret, which its quotes could hide from the mask."""
    masked = [secrets.mask(word) for word in variant["args"]]
    return side if masked == variant["args"] else " ".join([shlex.split(side)[0], *masked])
