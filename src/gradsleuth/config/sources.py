"""Finds what a script depends on, without running it."""

import ast
import hashlib
import importlib.util
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gradsleuth.config.errors import InputError
from gradsleuth.config.yaml_file import decode

# Reading more than this on every start would take longer than most studies.
_LARGEST_HASHED_INPUT = 64_000_000


@dataclass
class Sources:
    files: dict[str, str] = field(default_factory=dict)  # By path from the script's folder.
    libraries: set[str] = field(default_factory=set)


def read_source(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    try:
        return importlib.util.decode_source(raw)
    except (SyntaxError, UnicodeDecodeError):
        return decode(raw).replace("\r\n", "\n")


def scan(folder: Path, entry: str, text: str) -> Sources:
    """Follow the script's imports through the modules and packages beside it, or beside its target if it is a link."""
    beside = (folder / entry).resolve().parent
    prefix = os.path.relpath(beside, folder.resolve())
    sources = Sources({entry: text})
    pending = [(entry, text)]
    while pending:
        name, code = pending.pop()
        for node in _nodes(code):
            for module in _imported(node, name):
                found = list(_files_of(beside, module))
                if not found and module:
                    sources.libraries.add(module[0])
                for file in found:
                    if (key := os.path.normpath(os.path.join(prefix, file))) not in sources.files:
                        sources.files[key] = read_source(beside / file)
                        pending.append((file, sources.files[key]))
    return sources


def scan_module(folder: Path, module: str) -> tuple[str, Sources]:
    """With the file that `python -m` runs, which is empty unless it is in the folder."""
    sources = scan(folder, "-m", f"import {module}.__main__")
    del sources.files["-m"]
    stem = module.replace(".", "/")
    return next((file for file in (f"{stem}/__main__.py", f"{stem}.py") if file in sources.files), ""), sources


def _nodes(text: str) -> Iterator[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield from ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return  # The run reports it, in the words of the Python under test.


def depends_on_hashes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id in ("set", "frozenset", "hash")
    return isinstance(node, ast.Set | ast.SetComp)


def _imported(node: ast.AST, importer: str) -> list[list[str]]:
    if isinstance(node, ast.Import):
        return [alias.name.split(".") for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        package = importer.split("/")[: -node.level] if node.level else []
        base = package + (node.module.split(".") if node.module else [])
        return [[*base, alias.name] for alias in node.names]
    return []


def _files_of(folder: Path, module: list[str]) -> Iterator[str]:
    for depth in range(1, len(module) + 1):
        stem = "/".join(module[:depth])
        yield from (file for file in (f"{stem}.py", f"{stem}/__init__.py") if (folder / file).is_file())


def fingerprint(path: Path) -> str:
    """Changes when a file, or anything in a folder, changes."""
    digest = hashlib.sha256()
    budget = _LARGEST_HASHED_INPUT
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file() and "__pycache__" not in file.parts:
            status = file.stat()
            budget -= status.st_size
            digest.update(f"{file.relative_to(path)!r} {status.st_size}".encode())
            digest.update(file.read_bytes() if budget >= 0 else str(status.st_mtime_ns).encode())
    return digest.hexdigest()[:16]
