"""`gradsleuth survey`: writes a scenario with a script for each op, and checks it."""

import difflib
from typing import Any

from gradsleuth.cli import checking, written
from gradsleuth.cli.options import Options, find_python
from gradsleuth.config.errors import InputError
from gradsleuth.runner import gpu_inventory
from gradsleuth.survey import inputs


def run(ops: str | None, options: Options) -> int:
    wanted = list(inputs.by_op()) if ops is None else list(dict.fromkeys(map(_op_named, ops.strip(", ").split(","))))
    # Four threads show a race on any machine.
    matrix = {"mode": ["eager", "graph", "xla"], "determinism": ["off", "on"], "threads": ["4"]}
    matrix["device"] = ["cpu", "gpu"] if checking.is_for_a_cluster(options) or gpu_inventory.are_at_hand() else ["cpu"]
    defaults: dict[str, Any] = {"results": "gradsleuth-survey", "matrix": matrix, "cross": []}
    # Each script seeds its inputs, and repeats the calls that may race.
    given: dict[str, Any] = {"thorough": True, "cold_control": False, "repeats": 1, "matrix": {"seed": ["none"]}}
    if options.python:
        given["matrix"]["env"] = [find_python(options.python)]
    if ops is None:
        wanted.append(inputs.REGISTRY)
    variants = {op: f"{op}_gradient.py" for op in wanted}
    scenario = {"title": "TensorFlow's own gradients", "survey": True, "variants": variants}
    files = {file: inputs.script_of(op) for op, file in variants.items()}
    return checking.run(options, written.study("survey", options, defaults, given, scenario, files))


def _op_named(word: str) -> str:
    known = {op.lower(): op for op in inputs.by_op()}
    name = word.strip().lower()
    if name not in known:
        near = ", ".join(known[one] for one in difflib.get_close_matches(name, known))
        hint = f" Did you mean {near}?" if near else ""
        raise InputError(f"--ops: the survey has no inputs for '{word.strip()}'.{hint}")
    return known[name]
