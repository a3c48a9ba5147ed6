"""`gradsleuth check`: writes a config, and runs the same workflow as `snakemake`."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gradsleuth.cli import exits, progress
from gradsleuth.cli.exits import NOT_ALL_CHECKED
from gradsleuth.plan import config, environments, protection, scenario, upkeep
from gradsleuth.plan.errors import InputError
from gradsleuth.plan.folder import ResultFolder
from gradsleuth.plan.study import LAUNCH_FOLDER, Study
from gradsleuth.plan.yaml_file import Document
from gradsleuth.probe import machine, scratch
from gradsleuth.probe.store import write_atomically

# Snakemake makes a temporary folder as it starts, which a kill would leave behind. So it makes it among ours.
_SNAKEMAKE = "import sys, tempfile; tempfile.tempdir = sys.argv.pop(1); from snakemake.cli import main; main()"
_SNAKEMAKES_TEMPORARY = "tmp"


@dataclass
class Options:
    scripts: list[str]
    args: list[str]
    out: Path | None
    config: Path | None
    python: str | None
    profile: str | None
    cores: int | None
    ignore: list[str]
    max_steps: int | None = None


def run(options: Options) -> int:
    os.environ[LAUNCH_FOLDER] = str(Path.cwd())
    if "PYTHONPATH" in os.environ:  # The workflow runs in another folder.
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep)))
    profile = _find_profile(options.profile) if options.profile else None
    on_cluster = profile is not None and _submits_jobs(profile)
    study = Study(_document(options, on_cluster))
    total = study.count_runs()
    if options.args and not any(
        variant.args == options.args for one in study.scenarios.values() for variant in one.file.variants.values()
    ):
        raise InputError("arguments after -- are for bare scripts. A scenario gives its own in scenario.yaml.")
    folder = study.folder
    command = _snakemake(study, profile, on_cluster, options.cores)
    folder.claim()
    for line in upkeep.prepare(study).lines:
        print(line, flush=True)
    for line in protection.warnings(study):
        print(line, file=sys.stderr)
    write_atomically(folder.data / "config.yaml", _portable(study))
    scratch.remove(folder.data / _SNAKEMAKES_TEMPORARY)
    (folder.data / _SNAKEMAKES_TEMPORARY).mkdir(exist_ok=True)
    log = folder.data / "snakemake.log"
    with log.open("wb") as output:
        workflow = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, preexec_fn=_end_with_us
        )
        try:
            before = signal.signal(signal.SIGINT, signal.default_int_handler)
            progress.follow(workflow, study, total)
            signal.signal(signal.SIGINT, before)
        except KeyboardInterrupt:
            _stop(workflow)
            exits.interrupted()
    scratch.sweep()
    return _conclude(folder, workflow.returncode, log)


def _document(options: Options, on_cluster: bool) -> Document:
    """The quick matrix, under the user's config, under the command line."""
    devices = ["cpu", "gpu"] if on_cluster or machine.visible_cards() else ["cpu"]
    quick: dict[str, Any] = {"results": "gradsleuth-results", "matrix": {"seed": ["0", "none"], "device": devices}}
    if devices == ["cpu"] and not options.config:
        quick["cross"] = ["seed"]
    document = config.read_layers(filter(None, [options.config]), below=Document(quick))
    listed = document.data.get("ignore") or []
    layers: dict[str, dict[str, Any]] = {
        "check": {"scenarios": options.scripts},
        "--out": {"results": str(options.out)} if options.out else {},
        "--python": {"matrix": {"env": [_find_python(options.python)]}} if options.python else {},
        "--ignore": {"ignore": [*([listed] if isinstance(listed, str) else listed), *options.ignore]}
        if options.ignore
        else {},
        "--max-steps": {"max_steps": str(options.max_steps)} if options.max_steps else {},
        "--": {"args": options.args} if options.args else {},
    }
    for option, values in layers.items():
        document = document.overlaid(config.from_values(values, option))
    return document


def _find_python(name: str) -> str:
    found = name if os.sep in name or Path(name).exists() else shutil.which(name)
    if found is None:
        raise InputError(f"--python: no Python at '{name}'.")
    return environments.absolute(found)


def _find_profile(name: str) -> Path:
    settings = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"), "snakemake")
    for folder in (Path(name), Path("profiles", name), environments.WORKFLOW / "profiles" / name, settings / name):
        if any(folder.glob("config*.yaml")) or any(folder.glob("profile*.yaml")):
            return folder.absolute()
    raise InputError(f"--profile: no Snakemake profile '{name}'. Give `slurm`, or a folder with a config.yaml.")


def _submits_jobs(profile: Path) -> bool:
    settings = config.read_layers(sorted(profile.glob("*.yaml"))[:1]).data
    executor = settings.get("executor", "local")
    if executor == "slurm" and not shutil.which("sbatch"):
        raise InputError("--profile: SLURM's `sbatch` is not on the PATH. Run this on a submit host.")
    return bool(executor != "local")


def _portable(study: Study) -> str:
    """The config as seen from inside the result folder, where Snakemake runs."""
    paths = scenario.locate(study.config.scenarios, "check")
    envs = [environments.absolute(e) if environments.is_path(e) else e for e in study.config.axes["env"]]
    values = study.config.model_dump() | {
        "scenarios": [str(path) for path in paths],
        "results": "..",  # Whatever the folder is called, and wherever it is moved.
        "matrix": study.config.axes | {"env": envs},
        "writable": [environments.absolute(one) for one in study.config.writable],
    }
    return yaml.safe_dump(values, sort_keys=False)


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
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "gradsleuth", "conda")
        command += ["--conda-prefix", os.environ.get("SNAKEMAKE_CONDA_PREFIX", str(cache)), "--sdm", "conda"]
    return command


def _end_with_us() -> None:
    machine.end_with_parent(signal.SIGKILL)  # Or it would go on writing after our lock has gone.


def _stop(workflow: "subprocess.Popen[bytes]") -> None:
    try:
        workflow.send_signal(signal.SIGINT)  # Snakemake then cancels its cluster jobs.
        workflow.wait(30)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        workflow.kill()


def _conclude(folder: ResultFolder, status: int, log: Path) -> int:
    from gradsleuth.report import terminal

    fresh = status == 0 or (
        folder.findings.exists() and folder.findings.stat().st_mtime >= (folder.data / "config.yaml").stat().st_mtime
    )
    if status:
        print(f"Part of the workflow failed; the same command does what is missing. See {log}", file=sys.stderr)
        for line in _job_errors(folder) or _last_words(log):
            print(f"  {line}", file=sys.stderr)
    if not fresh:
        return NOT_ALL_CHECKED
    return terminal.print_summary(folder, brief=False).exit_code or (NOT_ALL_CHECKED if status else 0)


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
