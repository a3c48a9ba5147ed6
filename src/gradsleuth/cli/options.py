"""The options of `check`, and the config that they make."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradsleuth.cli import pyproject
from gradsleuth.cli.output import Format
from gradsleuth.config import scenario, schema, sources
from gradsleuth.config.errors import InputError
from gradsleuth.config.yaml_file import Document
from gradsleuth.runner import gpu_inventory
from gradsleuth.scheduling import environments

_ASK_FOR_WHOLE_RUNS = ("matrix", "cross", "repeats")


@dataclass
class Options:
    scripts: list[str]
    args: list[str] = field(default_factory=list)
    module: str | None = None
    out: Path | None = None
    config: Path | None = None
    python: str | None = None
    profile: str | None = None
    cores: int | None = None
    fresh: bool = False
    keys: dict[str, Any] = field(default_factory=dict)  # The flags that are named after a key of the config.
    output_format: Format = Format.TEXT
    write_baseline: Path | None = None

    def document(self, on_cluster: bool) -> Document:
        """The quick matrix, under pyproject.toml, under the user's config, under the command line."""
        own = schema.read_layers(filter(None, [self.config]), below=pyproject.read(Path.cwd()))
        named = any(own.data.get(key) is not None for key in _ASK_FOR_WHOLE_RUNS)
        devices = ["cpu", "gpu"] if on_cluster or gpu_inventory.are_at_hand() else ["cpu"]
        quick: dict[str, Any] = {"results": "gradsleuth-results", "matrix": {"seed": ["0", "none"], "device": devices}}
        quick["thorough"] = named
        if "gpu" in devices and not named:
            quick["matrix"]["tf32"] = ["default", "off"]
        if devices == ["cpu"] and not (self.config and (named or self.keys.get("thorough"))):
            quick["cross"] = ["seed"]
        document = Document(quick).overlaid(own)
        layers: dict[str, dict[str, Any]] = {
            "check": {"scenarios": self._scenarios(document)},
            "--out": {"results": str(self.out)} if self.out else {},
            "--python": {"matrix": {"env": [find_python(self.python)]}} if self.python else {},
            "--": {"args": self.args} if self.args else {},
            "--write-baseline": {"baseline": ""} if self.write_baseline else {},
        }
        for option, values in layers.items():
            document = document.overlaid(schema.from_values(values, option))
        return self.with_flags(document)

    def with_flags(self, document: Document) -> Document:
        for key, value in self.keys.items():
            if isinstance(value, list):  # These add to those of the config.
                listed = document.data.get(key) or []
                value = [*(listed if isinstance(listed, list) else [listed]), *value]
            if value is not None:
                document = document.overlaid(schema.from_values({key: value}, f"--{key.replace('_', '-')}"))
        return document

    def _scenarios(self, document: Document) -> list[str] | None:
        if self.module is None:
            if not self.scripts and not document.data.get("scenarios"):
                raise InputError("name a script, a notebook or a scenario folder, or a module after -m.")
            return self.scripts or None
        if self.scripts:
            raise InputError(f"-m: '{self.scripts[0]}' is one word too many. Arguments for the module go after --.")
        top = self.module.partition(".")[0]
        if not all(part.isidentifier() for part in self.module.split(".")):
            raise InputError(f"-m: '{self.module}' is not the name of a module, such as package.train.")
        matrix = document.data.get("matrix")
        is_current = not self.python and not (isinstance(matrix, dict) and matrix.get("env"))
        in_folder = sources.scan_module(Path.cwd(), self.module)[0]
        if not in_folder and is_current and not environments.has_module(environments.current_python(), top):
            raise InputError(f"-m: no module '{self.module}' to run, in this folder or in the environment.")
        return [scenario.MODULE + self.module]


def find_python(name: str) -> str:
    found = name if os.sep in name or Path(name).exists() else shutil.which(name)
    if found is None:
        raise InputError(f"--python: no Python at '{name}'.")
    return environments.absolute(found)
