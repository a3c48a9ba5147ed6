"""The `slurm` section of the config, what a job asks for, and whether SLURM would take it."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from typing import Any, Self

from pydantic import Field, model_validator

from gradsleuth.config.errors import InputError
from gradsleuth.config.yaml_file import Document, Section

# Snakemake's SLURM plugin refuses these options under `extra`, so they are passed as resources.
_PASSED_AS_RESOURCES = {"constraint": "-C", "qos": "-q"}
# It sets these itself, from the config keys beside them.
_KEY_OF_OPTION = {
    "--account": "slurm.account",
    "--partition": "slurm.cpu_partition",
    "--time": "slurm.runtime",
    "--mem": "slurm.mem_mb",
    "--mem-per-cpu": "slurm.mem_mb",
    "--cpus-per-task": "slurm.cpus",
    "--gres": "slurm.gres",
    "--gpus": "matrix.device",
}
_TEMPORARY_REFUSAL = re.compile(r"not available now|down, drained|busy|temporarily|unable to contact", re.IGNORECASE)
# Such as QOSMaxSubmitJobPerUserLimit, AssocGrpSubmitJobsLimit and MaxSubmitJobsPerAccount.
SUBMIT_LIMIT = r"\b\w*(?:Max|Grp)SubmitJob\w*"


class Slurm(Section):
    account: str = ""
    cpu_partition: str = ""
    gpu_partition: str = ""
    gres: str = ""
    constraint: str = ""
    qos: str = ""
    cpus: int = Field(default=2, ge=1)
    mem_mb: int = Field(default=4000, ge=1)
    runtime: int = Field(default=30, ge=1)
    max_runtime: int | None = Field(default=None, ge=1)
    max_jobs: int | None = Field(default=None, ge=1)
    extra: str = ""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.max_runtime and "runtime" in self.model_fields_set and self.runtime > self.max_runtime:
            raise ValueError(f"runtime ({self.runtime}) is above max_runtime ({self.max_runtime}).")
        try:
            given = _split(self.extra)[0]
        except ValueError as error:
            raise ValueError(f"extra: {str(error).lower()}.") from None
        for name, value in given.items():
            if getattr(self, name) not in ("", value):
                raise ValueError(f"{name} is given twice, as a key and under extra. Keep one.")
        return self

    def partition(self, device: str) -> str:
        return self.cpu_partition if device == "cpu" else self.gpu_partition

    def gres_for(self, model: str) -> str:
        return self.gres.replace("{model}", model).replace("::", ":")

    def minutes(self, attempt: int, partitions_limit: int | None = None) -> int:
        """Each retry doubles the time. Past its partition's limit, a job would be queued for ever."""
        return int(min(filter(None, (self.runtime * 2 ** (attempt - 1), self.max_runtime, partitions_limit))))

    def request(self, device: str) -> dict[str, Any]:
        """Snakemake's resources for a job on this device, apart from memory and time."""
        moved, extra = _split(self.extra)
        wanted: dict[str, Any] = {"slurm_account": self.account, "slurm_partition": self.partition(device)}
        wanted |= {"constraint": self.constraint, "qos": self.qos} | moved
        kind, _, model = device.partition(":")
        gres = self.gres_for(model)
        # The plugin takes no hyphen in a GPU's type, so such a one goes by an option that it leaves to us.
        if kind == "gpu" and gres.startswith("gpu:") and "-" in gres:
            extra += " " + shlex.quote(f"--gpus-per-node={gres.removeprefix('gpu:')}")
        elif kind == "gpu" and gres:
            wanted["gres"] = gres
        elif "-" in model:
            extra += f" -G {model}:1"
        elif kind == "gpu":
            wanted |= {"gpu": 1, "gpu_model": model}
        return {name: value for name, value in (wanted | {"slurm_extra": extra.strip()}).items() if value}


def _split(extra: str) -> tuple[dict[str, str], str]:
    """The constraint and QOS among these options, and the others."""
    words, moved, rest = iter(shlex.split(extra)), {}, []
    for word in words:
        for name, short in _PASSED_AS_RESOURCES.items():
            if given := re.fullmatch(f"--{name}(?:=(.*))?|{short}(.*)", word):
                moved[name] = given[1] or given[2] or next(words, "")
                break
        else:
            rest.append(word)
    return moved, shlex.join(rest) if moved else extra


def _ask(*command: str) -> "subprocess.CompletedProcess[str] | None":
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None


def time_limit(partition: str) -> int | None:
    """In minutes, of the default partition if none is named."""
    listing = _ask("sinfo", "--noheader", "--format=%P %l")
    limits = []
    for name, days, clock in re.findall(r"(?m)^(\S+) (?:(\d+)-)?([\d:]+)$", listing.stdout if listing else ""):
        if name.rstrip("*") in partition.split(",") or (not partition and name.endswith("*")):
            hours, minutes, _ = map(int, ["0", "0", *clock.split(":")][-3:])
            limits.append((int(days or 0) * 24 + hours) * 60 + minutes)
    return max(limits, default=None)


def _options(slurm: Slurm, device: str) -> list[tuple[str, list[str]]]:
    """The options of `sbatch`, each with the config key that it comes from, the most basic first."""
    moved, extra = _split(slurm.extra)
    model = device.partition(":")[2]
    gres = slurm.gres_for(model)
    values = [
        ("slurm.account", "--account", slurm.account),
        (f"slurm.{device[:3]}_partition", "--partition", slurm.partition(device)),
        ("slurm.runtime", "--time", slurm.minutes(1)),
        ("slurm.cpus", "--cpus-per-task", slurm.cpus),
        ("slurm.mem_mb", "--mem", slurm.mem_mb),
    ]
    for name in _PASSED_AS_RESOURCES:
        if name in moved:
            values.append(("slurm.extra", f"--{name}", moved[name]))
        else:
            values.append((f"slurm.{name}", f"--{name}", getattr(slurm, name)))
    if device != "cpu":
        values.append(("slurm.gres", "--gres", gres) if gres else ("matrix.device", "--gpus", f"{model}:1".lstrip(":")))
    options = [(key, [f"{option}={value}"]) for key, option, value in values if value]
    if extra:
        options.append(("slurm.extra", shlex.split(os.path.expandvars(extra))))
    return options


def _refusal(options: list[tuple[str, list[str]]]) -> str:
    answer = _ask("sbatch", "--test-only", *(word for _, words in options for word in words), "--wrap=true")
    if answer is None or not answer.returncode or _TEMPORARY_REFUSAL.search(answer.stderr):
        return ""
    return " ".join(answer.stderr.split())


def require_acceptance(slurm: Slurm, devices: Iterable[str], document: Document) -> list[str]:
    """Tries each kind of job with `sbatch --test-only`, and drops options until it passes, to name the key at fault.

    A job that is refused even without options is no error here, because the profile may add the missing ones. Nor is
    a limit on submitted jobs, which gets a note.
    """

    def refuse(key: str, why: str) -> InputError:
        return InputError(f"{document.place(tuple(key.split('.')))}: {why} Change `{key}`.")

    for word in shlex.split(slurm.extra):
        if key := _KEY_OF_OPTION.get(word.partition("=")[0]):
            raise refuse("slurm.extra", f"Snakemake gives {word.partition('=')[0]} itself, from `{key}`.")
    for device in dict.fromkeys(devices):
        limit, options = time_limit(slurm.partition(device)), _options(slurm, device)
        if limit and slurm.minutes(1) > limit and not any("--qos" in words[0] for _, words in options):
            raise refuse("slurm.runtime", f"the partition allows {limit} minutes, so SLURM would never start the job.")
        message = _refusal(options)
        if full := re.search(SUBMIT_LIMIT, message):
            return [f"note: SLURM takes no more of your jobs now ({full[0]}). They are submitted when it does."]
        while message and options:
            key, words = options.pop()
            earlier = _refusal(options)
            if not earlier:
                raise refuse(key, f'SLURM refuses a {device} job with {shlex.join(words)}: "{message}".')
            message = earlier
    return []
