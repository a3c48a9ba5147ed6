"""Writes each edit that held as a unified diff of the user's files, byte for byte as they are on disk."""

import difflib
import io
import json
import os
import re
import shlex
import tokenize
from pathlib import Path

from gradsleuth.aggregation.verdict import Verdict
from gradsleuth.config.notebook import Notebook
from gradsleuth.config.yaml_file import decode
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Script, secrets
from gradsleuth.records.store import write_atomically
from gradsleuth.scheduling.folder import PATCH_FILES, ResultFolder

_CONTEXTS = (3, 1, 0)  # Fewer lines around a change, where those hold a secret.


class _Unwritable(Exception):
    """Its text says why."""


def remove_earlier(folder: ResultFolder) -> None:
    for file in folder.patches.glob(PATCH_FILES):
        file.unlink()


def write(folder: ResultFolder, verdict: Verdict, notebook: Notebook | None) -> None:
    for finding in verdict.findings:
        if finding.fix:
            try:
                _write(folder, finding, verdict.script, notebook)
            except _Unwritable as reason:
                finding.why_no_patch = f"No patch file was written, because {reason}. Make the edit by hand."


def _write(folder: ResultFolder, finding: Diagnosed, script: Script, notebook: Notebook | None) -> None:
    assert finding.fix
    here = Path(script.launch_folder or os.getcwd()).resolve()
    texts = {
        name: (secrets.reveal(script.files[name]), secrets.reveal(new)) for name, new in finding.patched_files.items()
    }
    in_cells = {script.entry: notebook} if notebook else {}
    # `patch` refuses to write through a link, or above its folder.
    paths = {
        name: (Path(script.path) if name in in_cells else Path(script.path).parent / name).resolve() for name in texts
    }
    root = (
        here
        if all(path.is_relative_to(here) for path in paths.values())
        else Path(os.path.commonpath([path.parent for path in paths.values()]))
    )
    names = {name: str(path.relative_to(root)) for name, path in paths.items()}
    finding.fix.diff = "".join(
        _to_read(names[name], script.files[name], new, in_cells.get(name))
        for name, new in finding.patched_files.items()
    )
    versions = {
        names[name]: _notebook_versions(path, *texts[name], in_cells[name])
        if name in in_cells
        else _versions(path, *texts[name])
        for name, path in paths.items()
    }
    diffs = (b"".join(_unified(name, *pair, lines) for name, pair in versions.items()) for lines in _CONTEXTS)
    diff = next((diff for diff in diffs if secrets.mask(text := diff.decode("latin-1")) == text), None)
    if diff is None:
        raise _Unwritable("a line that it changes holds a secret")
    file = folder.patches / f"{finding.id}.patch"
    write_atomically(file, diff)
    finding.patch = str(file.relative_to(folder.root))
    shown = file.resolve().relative_to(here) if file.resolve().is_relative_to(here) else file.resolve()
    elsewhere = "" if root == here else f" -d {shlex.quote(str(root))}"
    finding.fix.command = f"patch -p1{elsewhere} < {shlex.quote(str(shown))}"


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _Unwritable(f"{path.name} cannot be read ({error.strerror})") from None


def _versions(path: Path, old: str, new: str) -> tuple[bytes, bytes]:
    """A line that stays keeps its bytes. A new one gets the file's encoding and line ending."""
    raw = _bytes_of(path)
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
        lines = io.StringIO(raw.decode(encoding), newline="").readlines()
        if [line.rstrip("\r\n") for line in lines] != old.removesuffix("\n").split("\n"):
            raise _Unwritable(f"{path.name} has changed since it was checked")
        return raw, "".join(_changed(lines, old, new, "\r\n" if lines[0].endswith("\r\n") else "\n")).encode(encoding)
    except (SyntaxError, UnicodeError):
        raise _Unwritable(f"{path.name} is not in an encoding that Python reads") from None


def _changed(lines: list[str], old: str, new: str, ending: str) -> list[str]:
    """`lines`, with the changes that lead from `old` to `new`."""
    olds, news, result = _lines(old), _lines(new), []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, olds, news, autojunk=False).get_opcodes():
        result += (
            lines[start:end] if tag == "equal" else [line.replace("\n", ending) for line in news[new_start:new_end]]
        )
    return result


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _cells(old: str, new: str, notebook: Notebook) -> dict[int, tuple[str, str]]:
    """The Python of each cell that changes, before and after. Lines put between two cells join the first."""
    olds, news = _lines(old), _lines(new)
    before: dict[int, str] = {}
    after: dict[int, str] = {}

    def cell_of(index: int) -> int:
        return notebook.locate(max(index + 1, notebook.cells[0].first_line))[0]

    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, olds, news, autojunk=False).get_opcodes():
        for index in range(max(start, notebook.cells[0].first_line - 1), end):
            before[cell_of(index)] = before.get(cell_of(index), "") + olds[index]
            after[cell_of(index)] = after.get(cell_of(index), "") + (olds[index] if tag == "equal" else "")
        if tag != "equal":
            cell = cell_of(start - (tag == "insert"))
            after[cell] = after.get(cell, "") + "".join(news[new_start:new_end])
    return {cell: (text, after[cell]) for cell, text in before.items() if text != after[cell]}


def _notebook_versions(path: Path, old: str, new: str, notebook: Notebook) -> tuple[bytes, bytes]:
    """Only the `source` of a changed cell is written anew, so that the rest keeps its layout."""
    raw = _bytes_of(path)
    text = raw.decode("utf-8", "surrogateescape")
    starts = [match.end() for match in re.finditer(r'(?<!\\)"source":\s*', text)]
    cells = json.loads(decode(raw)).get("cells", [])
    if len(starts) != len(cells):
        raise _Unwritable(f"the cells of {path.name} are stored in an unusual way")
    for number, (before, after) in sorted(_cells(old, new, notebook).items(), reverse=True):
        start = starts[number - 1]
        source, end = json.JSONDecoder().raw_decode(text, start)
        lines = _lines("".join(source) + "\n")
        if len(lines) != len(_lines(before)):
            raise _Unwritable(f"{path.name} has changed since it was checked")
        edited = "".join(_changed(lines, before, after, "\n")).removesuffix("\n")
        text = text[:start] + _json_like(text[start:end], edited) + text[end:]
    return raw, text.encode("utf-8", "surrogateescape")


def _json_like(model: str, source: str) -> str:
    """A cell's source as one string or as a list of lines, laid out as `model` is."""
    if not model.startswith("["):
        return json.dumps(source, ensure_ascii=False)
    inside = model[1:-1]
    opening, closing = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
    items = (json.dumps(line, ensure_ascii=False) for line in _lines(source))
    return f"[{opening}{(',' + (opening or ' ')).join(items)}{closing}]"


def _to_read(name: str, old: str, new: str, notebook: Notebook | None) -> str:
    parts = (
        {f"{name}, cell {cell}": pair for cell, pair in _cells(old, new, notebook).items()}
        if notebook
        else {name: (old, new)}
    )
    lines: list[str] = []
    for label, (before, after) in parts.items():
        lines += difflib.unified_diff(before.splitlines(), after.splitlines(), label, label, n=1, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def _unified(name: str, old: bytes, new: bytes, context: int) -> bytes:
    """The tab ends a name with a space in it."""
    before, after = (os.fsencode(f"{side}/{name}" + "\t" * (" " in name)) for side in "ab")
    olds, news = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    lines = difflib.diff_bytes(difflib.unified_diff, olds, news, before, after, n=context)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
