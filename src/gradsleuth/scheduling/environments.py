"""Resolves a value of the `env` axis to the Python that runs the probe."""

import contextlib
import fcntl
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from gradsleuth.config.errors import InputError, suggestion
from gradsleuth.config.sources import fingerprint
from gradsleuth.records import digest_of
from gradsleuth.runner import machine

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the workflow inside the package; a checkout has it at the top.
WORKFLOW = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
CURRENT_PYTHON = "GRADSLEUTH_CURRENT_PYTHON"

_PINNED = "tf-2.22"
_HINT = "To use your own TensorFlow, activate its environment or give --python."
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
    """A Python under test. With `conda_file`, Snakemake builds it and puts its `python` on the job's PATH."""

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


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gradsleuth").absolute()


def has_module(python: str, name: str) -> bool:
    """A mere folder of that name, as pip leaves one behind, is no TensorFlow."""
    found = "spec and spec.origin" if name == "tensorflow" else "spec"
    program = f"import importlib.util, sys; spec = importlib.util.find_spec(sys.argv[1]); sys.exit(not ({found}))"
    try:
        return subprocess.run([python, "-c", program, name], cwd="/", capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.SubprocessError):
        return False


def current_python() -> str:
    """The first Python with TensorFlow: the active environment's, our own, the one on the PATH, or one that we build.

    The choice passes to the jobs, in which another environment may be active.
    """
    if CURRENT_PYTHON not in os.environ:
        prefixes = filter(None, (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")))
        active = [sys.executable if _is_our_prefix(prefix) else f"{prefix}/bin/python" for prefix in prefixes]
        on_path = filter(None, (shutil.which("python"), shutil.which("python3")))
        candidates = dict.fromkeys(map(absolute, [*active, sys.executable, *on_path]))
        python = next((one for one in candidates if has_module(one, "tensorflow")), None)
        if python is None:
            python = _pinned_python()
        elif python != sys.executable:
            print(f"Scripts run in {python}.", file=sys.stderr)
        os.environ[CURRENT_PYTHON] = python
    return os.environ[CURRENT_PYTHON]


def _is_our_prefix(prefix: str) -> bool:
    return os.path.realpath(prefix) == os.path.realpath(sys.prefix)


def _pinned_python() -> str:
    """A virtual environment in the cache, with the packages of a shipped conda file. It is built once."""
    conda_file = yaml.safe_load((WORKFLOW / "envs" / f"{_PINNED}.yaml").read_bytes())
    pins = conda_file["dependencies"][-1]["pip"]
    folder = cache_folder() / f"{_PINNED}-{digest_of(pins, os.path.realpath(sys.executable))[:8]}"
    python = str(folder / "bin" / "python")
    steps = (
        (sys.executable, "-m", "venv", "--clear", str(folder)),
        (python, "-I", "-m", "pip", "install", "--quiet", "--no-input", *pins),
    )
    try:
        with building(folder) as is_needed:
            if is_needed:
                print(f"No TensorFlow was found. Building {folder}, once: about 2 GB ...", file=sys.stderr)
                for step in (build_step(*command) for command in steps):
                    if step.returncode:
                        said = "\n".join(step.stdout.strip().splitlines()[-5:])
                        raise InputError(f"No TensorFlow was found, and building {_PINNED} failed. {_HINT}\n{said}")
    except OSError as error:
        raise InputError(f"No TensorFlow was found, and {folder} cannot be built: {error.strerror}. {_HINT}") from None
    print(f"Scripts run in gradsleuth's own {_PINNED}, on the CPU and without your packages. {_HINT}", file=sys.stderr)
    return python


@contextlib.contextmanager
def building(folder: Path) -> Iterator[bool]:
    """Tells whether the environment has yet to be built, and keeps other commands out until it is."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_needed = not (folder / "finished").exists()
        yield is_needed
        if is_needed:
            (folder / "finished").touch()


def build_step(
    *command: str, given: str = "", variables: dict[str, str] | None = None, stderr: int = subprocess.STDOUT
) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        input=given,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        errors="replace",
        preexec_fn=lambda: machine.end_with_parent(signal.SIGKILL),  # Or it would go on after our lock has gone.
    )


def resolve(name: str, where: str) -> Environment:
    if name == "current":
        return Environment(current_python())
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
