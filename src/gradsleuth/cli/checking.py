"""`gradsleuth check`: writes a config, and runs the same workflow as `snakemake`."""

import contextlib
import importlib.util
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gradsleuth.cli import accepting, exits, output, progress
from gradsleuth.cli.exits import NOT_ALL_CHECKED
from gradsleuth.cli.options import Options
from gradsleuth.config import scenario, schema
from gradsleuth.config.errors import InputError
from gradsleuth.config.yaml_file import Document
from gradsleuth.records import secrets
from gradsleuth.records.store import write_atomically
from gradsleuth.report import ending
from gradsleuth.results import progress_log
from gradsleuth.results.findings import Findings
from gradsleuth.runner import machine, scratch
from gradsleuth.scheduling import environments, invalidation, protection, snakemake_jobs
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import LAUNCH_FOLDER, Execution, Study

# Snakemake makes a temporary folder as it starts, which a kill would leave behind. So it makes it among ours.
_SNAKEMAKE = (
    "from gradsleuth import startup; startup.collect_garbage_seldom(); "
    "import sys, tempfile; tempfile.tempdir = sys.argv.pop(1); from snakemake.cli import main; main()"
)
_SNAKEMAKES_TEMPORARY = "tmp"
_SECONDS_TO_REPORT, _PER_SCRIPT = 3.0, 0.2  # What a budget holds back.


@dataclass
class Outcome:
    study: Study
    status: int
    findings: Findings | None = None  # None if the workflow failed before it had any.


def run(options: Options, document: Document | None = None) -> int:
    """With `document`, that is the whole config."""
    if options.write_baseline:
        accepting.earlier_entries(options.write_baseline)  # A file that is no baseline is refused before any run.
    with output.text_aside(options.output_format):
        outcome = check(options, document)
        if options.write_baseline and outcome.findings:
            outcome.status = accepting.write(options.write_baseline, outcome.study, outcome.findings)
    if outcome.findings:
        output.write(options.output_format, outcome.study, outcome.findings, lambda one: one.severity == "fault")
    return outcome.status


def check(options: Options, document: Document | None = None) -> Outcome:
    os.environ[LAUNCH_FOLDER] = str(Path.cwd())
    if "PYTHONPATH" in os.environ:  # The workflow runs in another folder.
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep)))
    profile = find_profile(options.profile) if options.profile else None
    on_cluster = is_for_a_cluster(options)
    study = Study(document or options.document(on_cluster))
    total = study.count_runs()
    variants = [variant for one in study.scenarios.values() for variant in one.file.variants.values()]
    args = secrets.seal_arguments(options.args)
    if args and not any(variant.args == args for variant in variants):
        raise InputError("arguments after -- are for bare scripts. A scenario gives its own in scenario.yaml.")
    folder = study.folder
    command = _snakemake(study, profile, on_cluster, options.cores)
    warnings = snakemake_jobs.require_acceptance(study) if on_cluster else protection.require(study)
    folder.claim()
    for line in invalidation.prepare(study, options.fresh).lines:
        print(line, flush=True)
    for line in warnings + snakemake_jobs.unused_cards(study):
        print(line, file=sys.stderr)
    write_atomically(folder.data / "config.yaml", _portable(study))
    scratch.remove(folder.data / _SNAKEMAKES_TEMPORARY)
    (folder.data / _SNAKEMAKES_TEMPORARY).mkdir(exist_ok=True)
    for slug in study.scenarios:
        scratch.remove(folder.scenario(slug) / progress_log.FOLDER)
    reserve = _SECONDS_TO_REPORT + _PER_SCRIPT * len(variants)
    deadline = exits.STARTED + (study.config.budget or math.inf) - reserve
    log = folder.data / "snakemake.log"
    with log.open("wb") as said:
        workflow = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=said, stderr=said, preexec_fn=_end_with_us
        )
        interrupted = False
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            in_time = progress.follow(workflow, study, total, deadline)
        except KeyboardInterrupt:
            in_time, interrupted = False, True
        signal.signal(signal.SIGINT, before)  # A second Ctrl-C ends the command at once.
    if in_time:
        scratch.sweep()
        return _conclude(study, workflow.returncode, log)
    _stop(workflow, on_cluster)
    outcome = _conclude_early(study, on_cluster, "Ctrl-C" if interrupted else "`--budget`")
    scratch.sweep()
    if interrupted:
        sys.stdout.flush()
        exits.interrupted()
    return outcome


def is_for_a_cluster(options: Options) -> bool:
    return bool(options.profile and _submits_jobs(find_profile(options.profile)))


def find_profile(name: str) -> Path:
    settings = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"), "snakemake")
    for folder in (Path(name), Path("profiles", name), environments.WORKFLOW / "profiles" / name, settings / name):
        if any(folder.glob("config*.yaml")) or any(folder.glob("profile*.yaml")):
            return folder.absolute()
    raise InputError(f"--profile: no Snakemake profile '{name}'. Give `slurm`, or a folder with a config.yaml.")


def _submits_jobs(profile: Path) -> bool:
    settings = schema.read_layers(sorted(profile.glob("*.yaml"))[:1]).data
    executor = settings.get("executor", "local")
    if executor == "slurm" and not importlib.util.find_spec("snakemake_executor_plugin_slurm"):
        raise InputError("--profile: SLURM needs gradsleuth's extra `slurm`: pip install '.[slurm]' in the clone.")
    if executor == "slurm" and not shutil.which("sbatch"):
        raise InputError("--profile: SLURM's `sbatch` is not on the PATH. Run this on a submit host.")
    return bool(executor != "local")


def _portable(study: Study) -> str:
    """The config as seen from inside the result folder, where Snakemake runs."""
    paths = scenario.locate(study.config.scenarios, "check")
    own = {"scenarios": [str(path) for path in paths], "results": ".."}  # Wherever the folder is moved.
    return yaml.safe_dump(from_anywhere(study.config) | own, sort_keys=False)


def from_anywhere(config: schema.Config) -> dict[str, Any]:
    """The config's values, with secrets sealed. Only `scenarios` and `results` still depend on the current folder."""
    envs = [environments.absolute(e) if environments.is_path(e) else e for e in config.axes["env"]]
    return config.model_dump() | {
        "slurm": config.slurm.model_dump(exclude_unset=True),
        "args": secrets.seal_arguments(config.args),
        "matrix": config.axes | {"env": envs},
        "writable": [environments.absolute(one) for one in config.writable],
        "baseline": config.baseline and environments.absolute(config.baseline),
    }


def _snakemake(study: Study, profile: Path | None, on_cluster: bool, cores: int | None) -> list[str]:
    data = study.folder.data.resolve()
    command = [sys.executable, "-c", _SNAKEMAKE, str(data / _SNAKEMAKES_TEMPORARY)]
    command += ["--snakefile", str(environments.WORKFLOW / "Snakefile")]
    command += ["--directory", str(data), "--configfile", str(data / "config.yaml")]
    command += ["--workflow-profile", str(environments.WORKFLOW / "profiles" / "default")]
    command += ["--profile", str(profile) if profile else "none"]
    if not on_cluster:
        command += ["--cores", str(cores or machine.usable_cores())]
    elif cores:
        command += ["--local-cores", str(cores)]
    if any(environment.conda_file for environment in study.environments.values()):
        if not shutil.which("conda"):
            raise InputError("matrix.env: conda builds these environments, and it is not on the PATH.")
        cache = environments.cache_folder() / "conda"
        command += ["--conda-prefix", os.environ.get("SNAKEMAKE_CONDA_PREFIX", str(cache)), "--sdm", "conda"]
    return command


def _end_with_us() -> None:
    machine.end_with_parent(signal.SIGKILL)  # Or it would go on writing after our lock has gone.


def _stop(workflow: "subprocess.Popen[bytes]", on_cluster: bool) -> None:
    """Local jobs end with Snakemake. Those on a cluster it has to cancel."""
    if on_cluster:
        workflow.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            workflow.wait(30)
    workflow.kill()
    workflow.wait()


def _conclude_early(study: Study, on_cluster: bool, by: str) -> Outcome:
    """The verdict so far, from the runs and answers that are stored."""
    from gradsleuth.report import terminal

    plans = {slug: study.folder.scenario(slug) / "plan.json" for slug in study.scenarios}
    for slug, file in plans.items():
        if not file.exists():
            write_atomically(file, study.plan(slug, Execution(on_cluster)).model_dump_json())
    reason = f"{by} stopped the check first; the same command goes on from here"
    ending.report_what_finished(study.folder, list(map(str, plans.values())), reason)
    if not study.folder.report.exists():
        return Outcome(study, NOT_ALL_CHECKED)
    findings = terminal.print_summary(study.folder, brief=False)
    return Outcome(study, findings.exit_code, findings)


def _conclude(study: Study, status: int, log: Path) -> Outcome:
    from gradsleuth.report import terminal

    folder = study.folder
    fresh = status == 0 or (
        folder.findings.exists() and folder.findings.stat().st_mtime >= (folder.data / "config.yaml").stat().st_mtime
    )
    if status:
        print(f"Part of the workflow failed; the same command does what is missing. See {log}", file=sys.stderr)
        for line in _job_errors(folder) or _refusals(log) or _last_words(log):
            print(f"  {line}", file=sys.stderr)
    if not fresh:
        return Outcome(study, NOT_ALL_CHECKED)
    findings = terminal.print_summary(folder, brief=False)
    return Outcome(study, findings.exit_code or (NOT_ALL_CHECKED if status else 0), findings)


def _refusals(log: Path) -> list[str]:
    """What the first look at the cluster could not foresee, such as a retry with too much memory."""
    messages = re.findall(
        r"(?s)SLURM sbatch failed\. The error message was '(.*?)'\.\n", log.read_text(errors="replace")
    )
    return [f"SLURM refused a job: {' '.join(text.split())}. See `slurm` in the config." for text in set(messages)]


def _last_words(log: Path) -> list[str]:
    """Without the frames of a traceback."""
    lines = log.read_text(errors="replace").splitlines()[-5:]
    return [line for line in lines if line and not line.startswith(("Traceback", " "))]


def _job_errors(folder: ResultFolder) -> list[str]:
    if shutil.disk_usage(folder.data).free < 1_000_000:  # Then the logs could not be written either.
        return [f"No space left on the device that holds {folder.root}."]
    lines = (
        line
        for log in folder.data.glob("scenarios/*/logs/*.log")
        for line in log.read_text(errors="replace").splitlines()
    )
    return sorted({line for line in lines if line.startswith("gradsleuth: ")})[:5]
