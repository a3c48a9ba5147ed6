"""The defaults of `check` in `[tool.gradsleuth]` of the nearest pyproject.toml."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from gradsleuth.config import yaml_file
from gradsleuth.config.errors import InputError
from gradsleuth.config.yaml_file import Document, KeyPath
from gradsleuth.scheduling import environments

_PATHS = (("results",), ("scenarios",), ("writable",), ("baseline",))


def read(start: Path) -> Document:
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        text = yaml_file.text_of(file) if file.is_file() else ""
        if "gradsleuth" in text and (document := _section(file, text, os.path.relpath(file, start))):
            return document
        if (folder / ".git").exists():
            break
    return Document()


def _section(file: Path, text: str, name: str) -> Document | None:
    try:
        tools = tomllib.loads(text, parse_float=str).get("tool")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name}: not valid TOML: {error}.") from None
    table = tools.get("gradsleuth") if isinstance(tools, dict) else None
    if table is None:
        return None
    if not isinstance(table, dict):
        raise InputError(f"{name}: tool.gradsleuth must be a table, as in [tool.gradsleuth].")
    places: dict[KeyPath, str] = {}

    def as_config(value: Any, path: KeyPath, after: int) -> Any:
        """Scalars become text, as in YAML, and paths start from the file's folder."""
        if isinstance(value, list):
            return [as_config(item, path, after) for item in value]
        if not isinstance(value, dict):
            word = str(value).lower() if isinstance(value, bool) else str(value)
            is_path = path in _PATHS or (path == ("matrix", "env") and environments.is_path(word))
            return os.path.relpath(file.parent / os.path.expanduser(word)) if is_path and word else word
        converted = {}
        for spelled, item in value.items():
            key = spelled.replace("-", "_")
            found = re.compile(rf"^[^#\n]*?(?<![\w-]){re.escape(spelled)}[\"']?\s*[=.\]]", re.M).search(text, after)
            places[*path, key] = f"{name}:{text.count(chr(10), 0, found.start()) + 1}" if found else name
            if key in converted:
                raise InputError(f"{places[*path, key]}: duplicate key '{key}'.")
            converted[key] = as_config(item, (*path, key), found.start() if found else after)
        return converted

    return Document(as_config(table, (), text.rfind("\n", 0, max(text.find("tool.gradsleuth"), 0)) + 1), places)
