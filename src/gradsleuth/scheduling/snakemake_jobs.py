"""The study as Snakemake sees it: files, threads and resources for each job."""

import functools
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from gradsleuth.config import schema, slurm
from gradsleuth.config.axes import device_kind
from gradsleuth.config.errors import InputError
from gradsleuth.runner import gpu_inventory
from gradsleuth.scheduling import environments, invalidation, receipts
from gradsleuth.scheduling.study import LAUNCH_FOLDER, Execution, Place, Study

LAUNCHER = environments.PACKAGE / "runner" / "launch.py"
_CLUSTER_RESOURCES = ("slurm_account", "slurm_partition", "slurm_extra", "gres", "gpu", "gpu_model")
_RESOURCES = ("attempt", "mem_mb", "runtime", *_CLUSTER_RESOURCES)
_MOST_SLOTS = 16
_RUNS_WORTH_A_CORE = 60
_time_limit = functools.cache(slurm.time_limit)


def study_of(workflow: Any) -> Study:
    """Read the config from its own text: Snakemake's copy has lost its lines, and `2.20` has become 2.2."""
    if LAUNCH_FOLDER in os.environ:
        tempfile.tempdir = None  # `gradsleuth check` chose one for Snakemake's start. Jobs get the usual one.
    settings = workflow.config_settings
    default = [path for path in [Path("config/config.yaml")] if path.is_file()]
    document = schema.read_layers(map(Path, settings.configfiles) if settings.configfiles else default)
    document = document.overlaid(schema.from_assignments(settings.config_args or ()))

    def execution() -> Execution:
        cluster = bool(workflow.remote_exec or workflow.non_local_exec)
        return Execution(cluster, workflow.execution_settings.retries if cluster else 0)

    study = Study(document, execution=execution)
    if {"{", "}"} & set(study.config.results):
        raise InputError(f"{document.place(('results',))}: Snakemake would take the braces in this path for wildcards.")
    uses_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
    for name, environment in study.environments.items():
        if environment.conda_file and not uses_conda:
            raise InputError(f"{document.place(('matrix', 'env'))}: conda builds '{name}', so add `--sdm conda`.")
    if workflow.is_main_process:
        if study.config.slurm.max_jobs and workflow.nodes:  # In place of the profile's `jobs`.
            workflow.register_resource("_nodes", study.config.slurm.max_jobs)
        study.count_runs()
        if workflow.output_settings.dryrun:
            study.folder.check_ours()
        else:
            study.folder.claim()
            if LAUNCH_FOLDER not in os.environ:  # `gradsleuth check` has done this.
                for line in invalidation.prepare(study).lines + unused_cards(study):
                    print(line, file=sys.stderr)
    return study


def unused_cards(study: Study) -> list[str]:
    """A note if this machine has a GPU and the study asks for none."""
    models = [] if any(place.device != "cpu" for place in study.places.values()) else gpu_inventory.installed()
    if not models:
        return []
    why = "`matrix.device` has no `gpu`" if gpu_inventory.visible() else "CUDA_VISIBLE_DEVICES hides it"
    return [f"note: this machine's GPU ({models[0].model}) is not used, because {why}."]


def require_acceptance(study: Study) -> list[str]:
    devices = (place.device for place in study.places.values())
    return slurm.require_acceptance(study.config.slurm, devices, study.document)


def outlast_a_busy_cluster(workflow: Any) -> None:
    """Call this once Snakemake has made its executor."""
    if workflow.executor_plugin.name == "slurm":
        from gradsleuth.scheduling.slurm_executor import PatientExecutor

        PatientExecutor.take_over(workflow.scheduler._executor)


class Jobs:
    """Methods that take `wildcards` are Snakemake's input and resource functions."""

    def __init__(self, study: Study, cores: int) -> None:
        self._study = study
        self._slurm = study.config.slurm
        self._cpu_places = len(study.scenarios) * sum(place.device == "cpu" for place in study.places.values())
        self._cores = cores

    def pattern(self, name: str) -> str:
        return str(self._study.folder.scenario("{scenario}") / name)

    def plans(self, wildcards: Any = None) -> list[str]:
        return [str(self._study.folder.scenario(slug) / "plan.json") for slug in self._study.scenarios]

    def finished_runs(self, wildcards: Any) -> list[str]:
        """Empty for a single local job on the CPU: the diagnosis does those runs, and saves an import of TensorFlow."""
        shards = self._study.shards(wildcards.scenario, self._place(wildcards))
        if shards == 1 and not self._on_gpu(wildcards) and not self._study.execution().cluster:
            return []
        folder = self._study.folder.scenario(wildcards.scenario)
        return [str(receipts.run_marker(folder, f"{wildcards.place}.{n}")) for n in range(shards)]

    def before_comparing(self, wildcards: Any) -> list[str]:
        """Every place's diagnosis. The first place gives the verdict, so it also waits for the others' experiments."""
        folder, (first, *others) = self._study.folder.scenario(wildcards.scenario), self._study.places
        files = [receipts.diagnosis_file(folder, place) for place in self._study.places]
        if wildcards.place == first:
            files += [receipts.comparison_file(folder, place) for place in others]
        return list(map(str, files))

    def finished_diagnoses(self, wildcards: Any = None) -> list[str]:
        outputs = [receipts.diagnosis_file]
        if len(self._study.places) > 1:
            outputs.append(receipts.comparison_file)
        folders = map(self._study.folder.scenario, self._study.scenarios)
        return [str(output(folder, place)) for folder in folders for place in self._study.places for output in outputs]

    def _place(self, wildcards: Any) -> Place:
        return self._study.places[wildcards.place]

    def _on_gpu(self, wildcards: Any) -> bool:
        return device_kind(self._place(wildcards).device) == "gpu"

    def python(self, wildcards: Any) -> str:
        """The Python under test."""
        return self._study.environments[self._place(wildcards).env].python

    def probe(self, wildcards: Any) -> str:
        """The start of the command line that runs the probe in this job's environment."""
        return shlex.join([self.python(wildcards), str(LAUNCHER)])

    def conda_file(self, wildcards: Any) -> str | None:
        file = self._study.environments[self._place(wildcards).env].conda_file
        return str(file) if file else None

    def threads(self, wildcards: Any) -> int:
        """How many runs a job does side by side.

        If there are few jobs, they divide the cores. A long job always takes several, so that it is not left for last.
        """
        if self._study.execution().cluster:
            return self._slurm.cpus
        if self._on_gpu(wildcards):
            return 1
        place = self._place(wildcards)
        runs = self._study.runs_in(wildcards.scenario, place) // self._study.shards(wildcards.scenario, place)
        return max(1, min(_MOST_SLOTS, self._cores, max(self._cores // self._cpu_places, runs // _RUNS_WORTH_A_CORE)))

    def resources(self) -> dict[str, Any]:
        def resource(name: str) -> Any:
            return lambda wildcards, attempt: self._resources(self._place(wildcards), attempt).get(name)

        # Unless the config sets these, leave them to the profile.
        optional = [name for name in ("constraint", "qos") if name in self._slurm.request("cpu")]
        return {name: resource(name) for name in (*_RESOURCES, *optional)}

    def _resources(self, place: Place, attempt: int) -> dict[str, Any]:
        """Each retry doubles the memory and the time."""
        settings, cluster = self._slurm, self._study.execution().cluster
        limit = _time_limit(settings.partition(place.device)) if cluster and attempt > 1 else None
        return {
            "attempt": attempt,
            "mem_mb": settings.mem_mb * 2 ** (attempt - 1),
            "runtime": settings.minutes(attempt, limit and max(limit, settings.runtime)),
            **(settings.request(place.device) if cluster else {}),
        }
