"""How many planted faults are located, and whether any gets an all-clear."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import mutants
from benchmarks.measuring import AS_WRITTEN, Result, check

_SEEDS = 5


def is_located(mutant: mutants.Mutant, script: dict[str, Any]) -> bool:
    first = next((finding for finding in script["findings"] if finding["severity"] == "fault"), None)
    return bool(first and first["symptom"] == mutant.symptom and first["line"] in mutant.planted_lines)


def is_all_clear(script: dict[str, Any]) -> bool:
    return script["status"] == "checked" and all(finding["severity"] != "fault" for finding in script["findings"])


def mutation(folder: Path) -> Iterator[Result]:
    faulty = [
        mutants.make(s, style, fault) for s in range(_SEEDS) for style in mutants.STYLES for fault in mutants.FAULTS
    ]
    healthy = [mutants.make(seed, style, None) for seed in range(3) for style in mutants.STYLES]
    scenario = folder / "mutants"
    scenario.mkdir()
    for mutant in faulty + healthy:
        (scenario / f"{mutant.name}.py").write_text(mutant.text)
    variants = {mutant.name: {"script": f"{mutant.name}.py"} for mutant in faulty + healthy}
    (scenario / "scenario.yaml").write_text(json.dumps({"format": 1, "variants": variants}))
    check(folder, scenario, {"matrix": AS_WRITTEN, "repeats": 1, "cold_control": "off"})
    scripts = {one["variant"]: one for one in json.loads((folder / "out" / "findings.json").read_text())["scripts"]}
    missed = [mutant.name for mutant in faulty if not is_located(mutant, scripts[mutant.name])]
    cleared = sum(is_all_clear(scripts[mutant.name]) for mutant in faulty)
    doubted = [mutant.name for mutant in healthy if not is_all_clear(scripts[mutant.name])]
    if missed or doubted:
        print("Not as planted:", *missed, *doubted, file=sys.stderr)
    located, clean = len(faulty) - len(missed), len(healthy) - len(doubted)
    share = located / len(faulty)
    yield Result(
        "planted faults located", f"{located}", f"of {len(faulty)}", f"{share:.3f}", "at least 0.95", share >= 0.95
    )
    yield Result("those that end `checked` with no fault", f"{cleared}", "", "", "none", not cleared)
    yield Result(
        "healthy scripts that are `checked` and clean", f"{clean}", f"of {len(healthy)}", "", "all", not doubted
    )
