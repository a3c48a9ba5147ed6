"""The baseline file: faults that a project knows of, and accepts for now."""

import json
from collections.abc import Iterable
from pathlib import Path

from gradsleuth.config import scenario, yaml_file
from gradsleuth.config.errors import InputError
from gradsleuth.config.fields import Symptom
from gradsleuth.config.yaml_file import Document, KeyPath, Section
from gradsleuth.records import Script

_FORMAT = 1


class Accepted(Section):
    """All that a fault is recognised by. It has no line number or value, so that the file seldom changes."""

    script: str
    variant: str = ""
    file: str | None = None
    symptom: Symptom
    cause: str
    code: str | None = None
    op: str | None = None
    sources: str = ""

    @property
    def owner(self) -> tuple[str, str]:
        return self.script, self.variant


class _File(Section):
    format: int
    accepted: list[Accepted]


def owner_of(script: Script, root: Path) -> tuple[str, str]:
    """The script's path from `root`, and the name of its variant where the path does not tell that."""
    path = Path(script.path)
    is_bare = script.variant in (path.stem, script.module)
    return str(path.relative_to(root) if path.is_relative_to(root) else path), "" if is_bare else script.variant


def is_gone(entry: Accepted, root: Path) -> bool:
    path = root / entry.script
    return not (path.name.startswith(scenario.MODULE) or path.exists())


def entries_for(script: Script, entries: list[Accepted], root: Path) -> list[Accepted]:
    """A script without any may be one that was renamed."""
    owner = owner_of(script, root)
    return [entry for entry in entries if entry.owner == owner] or [entry for entry in entries if is_gone(entry, root)]


def read(path: Path) -> list[Accepted]:
    text = yaml_file.text_of(path)
    try:
        data = json.loads(text) if text.strip() else {"format": _FORMAT, "accepted": []}
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: a baseline is JSON, and this is not: {error.msg}.") from None
    except RecursionError:
        data = None
    if not isinstance(data, dict) or not isinstance(data.get("accepted"), list):
        raise InputError(f"{path}: not a baseline: it has no list `accepted`. `--write-baseline` makes one.")
    places: dict[KeyPath, str] = {("accepted", n): f"{path}, entry {n + 1}" for n in range(len(data["accepted"]))}
    file = Document(data, places | {(): str(path)}).validate(_File)
    if file.format != _FORMAT:
        raise InputError(f"{path}: this version of gradsleuth reads format {_FORMAT}, not {file.format}.")
    return file.accepted


def text_of(entries: Iterable[Accepted]) -> str:
    """A line for each, in order, so that a change is easy to review and to merge."""
    lines = sorted(json.dumps(entry.model_dump(exclude_defaults=True)) for entry in entries)
    listed = ",".join(f"\n  {line}" for line in lines)
    return f'{{"format": {_FORMAT}, "accepted": [{listed}\n]}}\n'
