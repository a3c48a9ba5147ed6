"""The config: every key, its default, and where values come from."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gradsleuth.config import yaml_file
from gradsleuth.config.axes import AXES
from gradsleuth.config.fields import Arguments, AxisNames, AxisValues, Ignores, Symptoms, Texts
from gradsleuth.config.slurm import Slurm
from gradsleuth.config.yaml_file import Document, Section
from gradsleuth.records import Limits

DEFAULT_MATRIX = {name: [axis.untouched] for name, axis in AXES.items()} | {
    "seed": ["0", "1", "none"],
    "device": ["cpu", "gpu"],
    "mode": ["as_written", "eager", "graph", "xla", "session"],
    "determinism": ["off", "on"],
    "threads": ["default", "1", "4"],
}


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_switch(value: Any) -> Any:
    """For a key that takes `on` and `off` beside other words. TOML spells them `true` and `false`."""
    word = str(value).strip().lower().replace("-", "_")
    return {"true": "on", "yes": "on", "false": "off", "no": "off"}.get(word, word)


class Config(Section):
    scenarios: Texts = Field(default=["scenarios/*"], min_length=1)
    results: str = Field(default="results", min_length=1)
    matrix: AxisValues = AxisValues()
    cross: AxisNames = ["seed", "device", "mode", "determinism"]
    repeats: int = Field(default=2, ge=1)
    thorough: bool = True
    start: Annotated[Literal["fork", "cold"], BeforeValidator(_lower)] = "fork"
    cold_control: Annotated[Literal["auto", "on", "off"], BeforeValidator(_as_switch)] = "auto"
    timeout: float = Field(default=300, gt=0, allow_inf_nan=False)
    max_steps: int = Field(default=50, ge=1)
    first_step: int = Field(default=1, ge=1)
    watch: float = Field(default=5, gt=0, allow_inf_nan=False)
    until_end: bool = False
    budget: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    args: Arguments = []
    workdir: Annotated[Literal["command", "script"], BeforeValidator(_lower)] = "command"
    writable: Texts = []
    confine: Annotated[Literal["on", "where_possible", "off"], BeforeValidator(_as_switch)] = "on"
    network: bool = False
    ignore: Ignores = []
    fail_on: Ignores = []
    baseline: str = ""
    only: Symptoms = []
    patches: bool = True
    allow_unseeded: bool = False
    max_log_bytes: int = Field(default=64_000, ge=1000)
    max_tensor_bytes: int = Field(default=32_000_000, ge=0)
    runs_per_job: int = Field(default=500, ge=1)
    slurm: Slurm = Slurm()

    @property
    def axes(self) -> dict[str, list[str]]:
        return DEFAULT_MATRIX | self.matrix.given()

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.first_step, self.max_steps, self.max_log_bytes, self.max_tensor_bytes)


def read_layers(files: Iterable[Path], below: Document | None = None) -> Document:
    document = below or Document()
    for path in files:
        document = document.overlaid(yaml_file.read(path))
    return document


def from_assignments(assignments: Iterable[str]) -> Document:
    """Read `--config KEY=VALUE ...` from its own text, before Snakemake makes numbers of it."""
    document = Document()
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        structured = text.lstrip().startswith(("[", "{", "'", '"'))
        *parents, last = key.split(".")
        value: Any = None if text and yaml_file.is_null(text, (*parents, last)) else text
        if structured:
            value = yaml_file.parse(f"{json.dumps(last)}: {text}", f"--config {key}").data[last]
        data: dict[str, Any] = {last: value}
        for parent in reversed(parents):
            data = {parent: data}
        document = document.overlaid(Document(data, {(*parents, last): "--config"}))
    return document


def from_values(values: Mapping[str, Any], source: str) -> Document:
    return Document(dict(values), {(key,): source for key in values})
