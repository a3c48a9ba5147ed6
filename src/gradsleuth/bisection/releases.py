"""The releases of TensorFlow in a range, and an environment for each, which uv builds in the cache."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from gradsleuth.bisection import search
from gradsleuth.bisection.answer import Kind, Package, Point
from gradsleuth.bisection.history import Setup, Unusable
from gradsleuth.config import yaml_file
from gradsleuth.config.errors import InputError
from gradsleuth.records import digest_of
from gradsleuth.scheduling import environments

_OLDEST = Version("1.15")
_OUR_PYTHON = f"3.{sys.version_info.minor}"
_PYTHONS = dict.fromkeys([_OUR_PYTHON, *(f"3.{minor}" for minor in range(14, 6, -1))])  # In the order of preference.
# What a release below each version needs in order to import, and does not say.
_UNSTATED = {"2.9": "protobuf<3.21", "2.11": "numpy<1.24", "2.18": "numpy<2"}
_BUILDS_OF_TENSORFLOW = re.compile(r"(tensorflow(-(cpu|gpu|intel|aarch64|cpu-aws|macos))?|tf-nightly(-cpu)?)[\[= ]")
_WITH_INDEXES = ("--no-header", "--no-annotate", "--emit-index-url", "--emit-find-links")
_PIN = re.compile(r"^([\w.\[\],-]+)==[^\s;]+")


class Releases:
    """Those that have a wheel for this machine. A version such as 2.15 stands for its last patch release."""

    kind: Kind = "release"

    def __init__(self, old: str, new: str, script: Path, requirements: Path | None, with_cuda: bool) -> None:
        for version in (old, new):
            if not re.fullmatch(r"\d+\.\d+(\.\d+)?", version):
                raise InputError(f"--tensorflow: '{version}' is not a version, such as 2.15 or 2.15.1.")
        if Version(old) < _OLDEST:
            raise InputError(f"--tensorflow: gradsleuth needs {_OLDEST} or later.")
        out_of_order = InputError(f"--tensorflow: {new} does not come after {old}.")
        if Version(old).release[:2] > Version(new).release[:2] or old == new:
            raise out_of_order
        self._script, self._extra = script, "[and-cuda]" * with_cuda
        try:
            self._own = _direct_requirements(requirements) if requirements else []
            self._pythons = _with_wheels(old, new, [line for line in self._own if line.startswith("--")])
        except Unusable as error:
            raise InputError(f"--tensorflow: {error}.") from None
        versions = sorted(self._pythons, key=Version)
        versions = versions[_position(old, versions) : _position(new, versions) + 1]
        if len(versions) < 2:
            raise out_of_order
        self.points = [Point(id=version, name=version) for version in versions]
        self.parents = search.in_a_row(len(versions))

    @contextlib.contextmanager
    def prepared(self, point: Point) -> Iterator[Setup]:
        folder = self._folder(point.id)
        with environments.building(folder) as is_needed:
            if is_needed:
                print(f"Building TensorFlow {point.id} in {folder}, once ...", file=sys.stderr)
                self._build(point.id, folder)
        yield Setup(self._script, Path.cwd(), str(folder / "bin" / "python"))

    def changed_packages(self, old: str, new: str) -> list[Package]:
        before, after = (json.loads((self._folder(one) / "packages.json").read_bytes()) for one in (old, new))
        names = (name for name in sorted({*before, *after} - {"tensorflow"}) if before.get(name) != after.get(name))
        return [Package(name=name, before=before.get(name), after=after.get(name)) for name in names]

    def _wanted(self, version: str) -> list[str]:
        """The user's own packages come without their pins, which were made for one release."""
        unstated = [need for below, need in _UNSTATED.items() if Version(version) < Version(below)]
        return [f"tensorflow{self._extra}=={version}", *unstated, *(_PIN.sub(r"\1", line) for line in self._own)]

    def _python(self, version: str) -> str:
        return os.path.realpath(sys.executable) if self._pythons[version] == _OUR_PYTHON else self._pythons[version]

    def _folder(self, version: str) -> Path:
        mark = digest_of(self._wanted(version), self._own, self._python(version))[:8]
        return environments.cache_folder() / f"tensorflow-{version}-{mark}"

    def _build(self, version: str, folder: Path) -> None:
        python, lock = str(folder / "bin" / "python"), folder / "requirements.txt"
        _uv(
            "venv",
            "--no-project",
            "--clear",
            "--python",
            self._python(version),
            str(folder),
            pyenv=self._pythons[version],
        )
        lock.write_text("\n".join(filter(_PIN.match, self._own)))  # uv keeps the pins in its output where it can.
        _uv("pip", "compile", "-", "--python", python, "-o", str(lock), *_WITH_INDEXES, given=self._wanted(version))
        _uv("pip", "install", "--python", python, "-r", str(lock))
        # This also leaves the bytecode of what an import needs, which halves its time.
        imported = environments.build_step(python, "-I", "-c", "import tensorflow")
        if imported.returncode:
            raise Unusable(f"TensorFlow does not import: {''.join(imported.stdout.strip().splitlines()[-1:])}")
        installed = json.loads(_uv("pip", "list", "--python", python, "--format", "json"))
        packages = {one["name"]: one["version"] for one in installed} | {"python": self._pythons[version]}
        (folder / "packages.json").write_text(json.dumps(packages))


def requirements_in(folder: Path) -> Path | None:
    if (folder / "requirements.txt").is_file():
        return folder / "requirements.txt"
    file = folder / "pyproject.toml"
    with contextlib.suppress(tomllib.TOMLDecodeError):
        if file.is_file() and tomllib.loads(yaml_file.text_of(file)).get("project", {}).get("dependencies"):
            return file
    return None


def _direct_requirements(file: Path) -> list[str]:
    """Each with a pin, and without TensorFlow itself."""
    words = "--no-deps", "--no-strip-extras", "--python", sys.executable, *_WITH_INDEXES
    lines = _uv("pip", "compile", str(file.absolute()), *words).splitlines()
    return [line for line in lines if line and not _BUILDS_OF_TENSORFLOW.match(line)]


def _with_wheels(old: str, new: str, indexes: list[str]) -> dict[str, str]:
    """Each release, with a Python for it. uv lists none, so it is asked for one more until it finds no other."""
    found: dict[str, str] = {}
    span = f"tensorflow>={old},<{Version(new).major}.{Version(new).minor + 1}"
    with tempfile.TemporaryDirectory() as project:
        # Or uv would fetch each release's metadata, for which some mirrors send the whole wheel.
        Path(project, "uv.toml").write_text('dependency-metadata = [{name = "tensorflow"}]')
        words = "--project", project, "--only-binary", ":all:", "--prerelease", "disallow", "--python", sys.executable
        for python in _PYTHONS:
            while version := _newest([*indexes, ",!=".join([span, *found])], *words, "--python-version", python):
                if version in found:
                    raise Unusable("uv's settings override the version of tensorflow")
                found[version] = python
    return found


def _newest(requirements: list[str], *words: str) -> str:
    try:
        return "".join(re.findall(r"(?m)^tensorflow==(\S+)", _uv("pip", "compile", "-", *words, given=requirements)))
    except Unusable as error:
        if "No solution found" not in str(error):
            raise
        return ""


def _position(wanted: str, versions: list[str]) -> int:
    fitting = [n for n, one in enumerate(versions) if f"{Version(one).base_version}.".startswith(f"{wanted}.")]
    if not fitting:
        others = f" These have: {', '.join(versions)}." if versions else ""
        raise InputError(f"--tensorflow: the package index has no wheel of {wanted} for this machine.{others}")
    return fitting[-1]


def _uv(*words: str, given: list[str] | None = None, pyenv: str = "") -> str:
    """pyenv offers a Python other than the current one only if its variable names it."""
    variables = os.environ | {"NO_COLOR": "1"} | ({"PYENV_VERSION": pyenv} if pyenv else {})
    text = "\n".join(given or [])
    done = environments.build_step(
        find_uv_bin(), "--quiet", *words, given=text, variables=variables, stderr=subprocess.PIPE
    )
    if done.returncode:
        raise Unusable(f"uv: {' '.join(done.stderr.split())[:600].removeprefix('error: ').rstrip('.')}")
    return done.stdout
