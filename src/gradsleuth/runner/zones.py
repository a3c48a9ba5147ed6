"""Which folders a run must leave as they are, and which it may really write to."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import sys
import sysconfig
import tempfile
from collections import deque
from pathlib import Path
from typing import Dict, Iterable, Iterator

from ..records import Script
from .stamps import entries_of, is_users_folder

# Whether each folder is protected. The innermost one that holds a path decides.
Zones = Dict[Path, bool]

PARENTS = 2  # So that `../data` and `../../data` are covered.
_FOLDERS_SEARCHED_FOR_LINKS = 200
_ENTRIES_SEARCHED_FOR_LINKS = 2000
_MOST_LINKS = 32
_CACHE_VARIABLES = ("HF_HOME", "KERAS_HOME", "MPLCONFIGDIR", "TFDS_DATA_DIR", "TFHUB_CACHE_DIR", "XDG_CACHE_HOME")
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


def within(path: Path, folder: Path) -> bool:
    return path.parts[: len(folder.parts)] == folder.parts


def is_protected(path: Path, zones: Zones) -> bool:
    return next((zones[folder] for folder in (path, *path.parents) if folder in zones), False)


def of_script(script: Script) -> Zones:
    folder = Path(script.path).parent
    protected = _project(script.path, script.launch_folder) + _linked(folder, script.launch_folder)
    protected += [zone for entry in sys.path for zone in of_import_path(entry)]
    return {
        **dict.fromkeys(caches(script), False),
        **dict.fromkeys(protected, True),
        **{_real(path): False for path in script.writable},
        folder: True,
    }


def of_import_path(entry: str) -> list[Path]:
    folder = _real(entry)
    if is_installed(os.path.abspath(entry)) or is_installed(str(folder)) or not folder.is_dir():
        return []
    return _worth_protecting([folder, *git_root(folder)])


def caches(script: Script) -> list[Path]:
    """Where libraries keep downloads, which nobody wants to fetch again for each run."""
    folders = ["~/.cache", "~/.config/matplotlib", "~/.keras", *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
    folders += ["~/tensorflow_datasets"] * ("tensorflow_datasets" in script.imports)
    folders += [hub_cache()] * ("tensorflow_hub" in script.imports)
    folders += ["~/.nv"] * os.path.exists("/dev/nvidiactl")
    return [_real(Path(script.path).parent / os.path.expanduser(folder)) for folder in folders]


def hub_cache() -> str:
    return os.environ.get("TFHUB_CACHE_DIR") or os.path.join(tempfile.gettempdir(), "tfhub_modules")


def git_root(folder: Path) -> list[Path]:
    return [one for one in (folder, *folder.parents) if os.path.exists(one / ".git")][:1]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _worth_protecting(folders: Iterable[Path]) -> list[Path]:
    """Not the root, nor the folder of everybody's homes."""
    above_home = _real(os.path.expanduser("~")).parents
    return [folder for folder in folders if folder.parent != folder and folder not in above_home]


def _project(path: str, launch_folder: str | None) -> list[Path]:
    folders = {Path(path).parent, _real(path).parent}
    above = [parent for folder in folders for parent in list(folder.parents)[:PARENTS]]
    folders |= {_real(launch_folder)} if launch_folder else set()
    return _worth_protecting([*folders, *above, *(root for folder in folders for root in git_root(folder))])


@functools.lru_cache(maxsize=None)
def _linked(folder: Path, launch_folder: str | None) -> list[Path]:
    """Where the project's links lead, as `data` often does to another disk."""
    tops = [folder, *git_root(folder), *([Path(launch_folder)] if launch_folder else [])]
    links = itertools.chain(_links_below(tops), _links_in(list(folder.parents)[:1]))
    targets = (target if os.path.isdir(target) else target.parent for target in map(_real, links))
    outside = (one for one in targets if not any(within(one, top) for top in tops) and not is_installed(str(one)))
    return _worth_protecting(one for one in dict.fromkeys(outside) if os.access(one, os.W_OK))[:_MOST_LINKS]


def _links_in(folders: list[Path]) -> Iterator[str]:
    for folder in _worth_protecting(folders):
        entries = entries_of(folder, _ENTRIES_SEARCHED_FOR_LINKS)
        yield from (entry.path for entry in entries if entry.is_symlink() and not entry.name.startswith("."))


def _links_below(tops: list[Path]) -> Iterator[str]:
    pending = deque(map(str, dict.fromkeys(_worth_protecting(tops))))
    for _ in range(_FOLDERS_SEARCHED_FOR_LINKS):
        for entry in entries_of(pending.popleft(), _ENTRIES_SEARCHED_FOR_LINKS) if pending else ():
            with contextlib.suppress(OSError):
                if entry.is_symlink():
                    yield entry.path
                elif len(pending) < _FOLDERS_SEARCHED_FOR_LINKS and is_users_folder(entry):
                    pending.append(entry.path)
