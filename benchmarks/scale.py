"""How the steps on the submit host grow with the study."""

import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.measuring import AS_WRITTEN, BIAS, ROOT, Cost, Result, check, measure, tool
from gradsleuth.config.yaml_file import Document
from gradsleuth.records import arrays, digest_of, store, to_json
from gradsleuth.results.stored import StoredScenario
from gradsleuth.scheduling.study import Study

_MATRIX = AS_WRITTEN | {"mode": ["as_written", "eager", "graph", "xla", "session"], "determinism": ["off", "on"]}


def inflated(real: Path, folder: Path, runs: int) -> Path:
    """A result folder of that many runs: copies of real ones, with other gradients for each seed."""
    source = StoredScenario(real / "gradsleuth-data" / "scenarios" / BIAS.stem / "plan.json")
    records = {(row.setting["mode"], row.setting["determinism"]): row.run for row in source.rows[BIAS.stem]}
    matrix = _MATRIX | {"seed": [str(seed) for seed in range(runs // 20)]}
    study = Study(Document({"scenarios": str(BIAS), "results": str(folder), "matrix": matrix}))
    plan, place = study.plan(BIAS.stem), study.folder.scenario(BIAS.stem)
    store.write_atomically(place / "plan.json", plan.model_dump_json())
    writer, written = store.ShardWriter(place / "shards", "runs"), set()
    with (place / "shards" / "0.tensors").open("wb") as blobs:
        for planned in plan.runs:
            record = json.loads(to_json(records[planned.setting["mode"], planned.setting["determinism"]]))
            for seen in record["observations"]:
                values, seen["digest"] = (
                    source.values(seen["digest"]),
                    digest_of(seen["digest"], planned.setting["seed"]),
                )
                if seen["digest"] not in written:
                    written.add(seen["digest"])
                    store.write_blob(blobs, seen["digest"], arrays.pack(values or []))
            writer.add_record(to_json(record | {"key": planned.key}))
    return place / "plan.json"


def _aggregate_and_report(folder: Path, plan: Path) -> Cost:
    scripts = ROOT / "workflow" / "scripts"
    place = plan.parent / "jobs" / "current_cpu"
    diagnose = [sys.executable, scripts / "diagnose.py", "within", plan, place.name, sys.executable]
    measure(*diagnose, place / "diagnosis.json", 2, 1, cwd=folder)
    both = 'printf "%s\\0" "$1" | "$0" "$2/aggregate.py" "$3" && "$0" "$2/report.py" "$3"'
    return measure("bash", "-c", both, sys.executable, plan, scripts, folder, cwd=folder)


def aggregation(folder: Path) -> Iterator[Result]:
    check(folder, BIAS, {"matrix": _MATRIX, "repeats": 1})
    small, large = (
        _aggregate_and_report(folder / str(n), inflated(folder / "out", folder / str(n), n)) for n in (2000, 20_000)
    )
    ratio = large.seconds / small.seconds
    yield Result(
        "aggregation and report, 20,000 runs",
        f"{large.seconds:.1f} s",
        f"2,000 runs: {small.seconds:.1f} s",
        f"{ratio:.1f}",
        "at most 11",
        ratio <= 11,
    )
    ratio = large.megabytes / small.megabytes
    met = ratio <= 11 and large.megabytes < 2000
    yield Result(
        "their peak memory",
        f"{large.megabytes:.0f} MB",
        f"2,000 runs: {small.megabytes:.0f} MB",
        f"{ratio:.1f}",
        "at most 11, under 2 GB",
        met,
    )
    report = folder / "20000" / "report.html"
    size = report.stat().st_size / 1e6
    yield Result("that report", f"{size:.1f} MB", "", "", "under 15 MB", size < 15)
    yield from _in_a_browser(report)


def _in_a_browser(report: Path) -> Iterator[Result]:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        print("Chromium is not on the PATH, so the report was not timed in a browser.", file=sys.stderr)
        return
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()

        def seconds(act: Callable[[], object], shown: str) -> float:
            started = time.perf_counter()
            act()
            page.wait_for_function("text => document.querySelector('#count').textContent.includes(text)", arg=shown)
            return time.perf_counter() - started

        opening = seconds(lambda: page.goto(report.as_uri()), "of 200")
        sorting = seconds(page.get_by_role("button", name="digest").click, "of 200")
        filtering = seconds(lambda: page.get_by_label("search").fill("xla"), "of 4000")
    met = max(opening, sorting, filtering) < 2
    times = f"{opening:.1f} s, {sorting:.1f} s, {filtering:.1f} s"
    yield Result("opening, sorting and filtering it in Chromium", times, "", "", "each under 2 s", met)


def planning(folder: Path) -> Iterator[Result]:
    for number in range(1000):
        scenario = folder / "scenarios" / f"s{number}"
        scenario.mkdir(parents=True)
        (scenario / "reported.py").write_text(f"# {number}\n{BIAS.read_text()}")
        (scenario / "scenario.yaml").write_text("format: 1\nvariants: {reported: reported.py}\n")
    (folder / "study.yaml").write_text(json.dumps({"matrix": _MATRIX | {"seed": ["none", *range(49)]}}))
    words = ["--snakefile", ROOT / "Snakefile", "--configfile", "study.yaml", "--dry-run", "--cores", "all"]
    cost = measure(tool("snakemake"), *words, cwd=folder)
    jobs = re.findall(r"^run +(\d+)", cost.output, re.MULTILINE)[-1]
    yield Result(
        "dry run of 1,000 scenarios, 1,001,000 runs",
        f"{cost.seconds:.0f} s, {jobs} jobs of runs",
        "",
        "",
        "under 60 s",
        cost.seconds < 60,
    )
