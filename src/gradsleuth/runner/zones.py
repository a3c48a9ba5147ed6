"""Kinds of folder: those that hold installed code, and the few in which a run's writes are real."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Iterable

from ..records import Script

ROOT = Path("/")
SHARED_MEMORY = Path("/dev/shm")
MIRROR = "files"  # The folder in a run's scratch folder that stands in for the root, if it has a mirror.

_CACHES = ("~/.cache", "~/.config/matplotlib", "~/.keras")
_CACHES_BY_LIBRARY = {"tensorflow_datasets": "~/tensorflow_datasets", "sklearn": "~/scikit_learn_data"}
_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "HF_DATASETS_CACHE",
    "HF_HOME",
    "HF_HUB_CACHE",
    "KERAS_HOME",
    "MPLCONFIGDIR",
    "TFDS_DATA_DIR",
    "TFHUB_CACHE_DIR",
    "XDG_CACHE_HOME",
)
_CUDA_DEVICES = ("/dev/nvidiactl", "/dev/dxg")  # The second is WSL's.
_PYTHONS_OWN = (sysconfig.get_path("stdlib"), *(f"{prefix}/lib" for prefix in (sys.prefix, sys.base_prefix)))
_INSTALLED = re.compile(
    "|".join(
        [
            r".*/(site|dist)-packages(/|$)",
            *(re.escape(folder) + r"(/python\d|/lib[^/]*\.so)" for folder in _PYTHONS_OWN[1:]),
            *(re.escape(str(folder)) + "(/|$)" for folder in (_PYTHONS_OWN[0], Path(__file__).resolve().parents[1])),
        ]
    )
)


def is_installed(path: str) -> bool:
    """Whether it is Python's, a package's or ours."""
    return _INSTALLED.match(path) is not None


def within(path: Path, *folders: Path) -> bool:
    return f"{path}/".startswith(tuple(os.path.join(folder, "") for folder in folders))


def outermost(paths: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for path in sorted(paths):
        if not found or not within(path, found[-1]):
            found.append(path)
    return found


def resolved(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def own_folders(script: Script) -> list[Path]:
    """The script's folder, its working folder and the home: most of its paths start from one of them."""
    folders = map(resolved, (os.path.dirname(script.path), script.working_folder, os.path.expanduser("~")))
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def allow_list(script: Script) -> list[Path]:
    """Where writes are real."""
    if script.confine == "off":
        return [ROOT]
    return outermost([*caches(script), *map(resolved, script.writable)])


def caches(script: Script) -> list[Path]:
    """Where libraries keep downloads, which nobody wants to fetch again for each run."""
    names = [*_CACHES, *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
    names += [folder for library, folder in _CACHES_BY_LIBRARY.items() if library in script.imports]
    if "tensorflow_hub" in script.imports:
        names.append(hub_cache())
    if any(map(os.path.exists, _CUDA_DEVICES)):
        names.append("~/.nv")
    folders = [resolved(Path(script.working_folder, os.path.expanduser(name))) for name in names]
    # With `HF_HOME=.`, the whole project would pass for a cache.
    own = own_folders(script)
    return [folder for folder in folders if not any(within(one, folder) for one in own)]


def hub_cache() -> str:
    return os.environ.get("TFHUB_CACHE_DIR") or os.path.join(tempfile.gettempdir(), "tfhub_modules")
