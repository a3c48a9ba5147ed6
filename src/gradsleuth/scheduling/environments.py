"""Resolves a value of the `env` axis to the Python that runs the probe."""

import functools
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.config.errors import InputError, suggestion
from gradsleuth.config.sources import fingerprint
from gradsleuth.records import digest_of

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the workflow inside the package; a checkout has it at the top.
WORKFLOW = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]

_LIST_PACKAGES = """
import os, sys
print(sys.version_info[0] * 100 + sys.version_info[1], sys.version.split()[0])
print(ascii(sys.path[1:]))
for folder in sys.path[1:]:
    if os.path.isdir(folder):
        print(sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))))
"""


@dataclass(frozen=True)
class Environment:
    python: str
    conda_file: Path | None = None

    @functools.cached_property
    def digest(self) -> str:
        """Changes when any package is installed, removed or upgraded."""
        if self.conda_file:
            return fingerprint(self.conda_file)
        try:
            command = [self.python, "-c", _LIST_PACKAGES]
            listing = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
            version = int(listing.split()[0])
        except (OSError, ValueError, IndexError, subprocess.SubprocessError):
            raise InputError(f"{self.python}: this does not run as a Python interpreter.") from None
        if version < 307:
            raise InputError(f"{self.python}: Python 3.7 or later is needed.")
        return digest_of([line for line in listing.splitlines() if line != "[]"])


def version_of(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", text)[:2])


def is_path(name: str) -> bool:
    return os.sep in name or name.endswith((".yaml", ".yml"))


def absolute(name: str) -> str:
    """Without following links: a virtual environment's Python is a link to the one outside it."""
    return os.path.abspath(os.path.expanduser(name))


def resolve(name: str, where: str) -> Environment:
    if name == "current":
        return Environment(sys.executable)
    if is_path(name):
        path = Path(absolute(name))
        path = path / "bin" / "python" if path.is_dir() else path
        if not path.is_file():
            raise InputError(f"{where}: no Python or conda file at '{name}'.")
        return Environment("python", path) if path.suffix in (".yaml", ".yml") else Environment(str(path))
    shipped = {file.stem: file for file in sorted((WORKFLOW / "envs").glob("*.yaml"))}
    if name not in shipped:
        raise InputError(f"{where}: no environment '{name}'. {suggestion(name, ['current', *shipped])}")
    return Environment("python", shipped[name])
