"""Turns a notebook's code cells into one script, and remembers where each line came from."""

import json
import re
from pathlib import Path

from pydantic import BaseModel

from gradsleuth.config.errors import InputError
from gradsleuth.config.yaml_file import decode
from gradsleuth.records import secrets


class Cell(BaseModel):
    number: int  # Counted from 1 over all cells, as the notebook shows them top to bottom.
    first_line: int


class Notebook(BaseModel):
    cells: list[Cell]
    skipped: list[str]

    def locate(self, line: int) -> tuple[int, int]:
        """The cell, and the line within it, of a line of the script."""
        cell = next(cell for cell in reversed(self.cells) if cell.first_line <= line)
        return cell.number, line - cell.first_line + 1


def convert(path: Path) -> tuple[str, Notebook]:
    from gradsleuth.config import cells  # IPython is slow to import, and most studies have no notebook.

    script: list[str] = []
    notebook, session = Notebook(cells=[], skipped=[]), cells.Session()
    for number, source in _code_cells(path):
        original = re.split(r"\r\n|\r|\n", source)
        lines, skipped = session.translate(original)
        notebook.cells.append(Cell(number=number, first_line=len(script) + 1))
        notebook.skipped += [
            f"cell {number}, line {i + 1}: {secrets.Masker([]).text(original[i]).strip()[:80]}" for i in skipped
        ]
        script += lines
    if session.futures:  # Any cell may have them, but a script only at its top.
        script.insert(0, f"from __future__ import {', '.join(sorted(session.futures))}")
        for cell in notebook.cells:
            cell.first_line += 1
    return "\n".join(script) + "\n", notebook


def _code_cells(path: Path) -> list[tuple[int, str]]:
    import nbformat

    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    try:
        # Some editors write the version as 4.0.
        fields = json.loads(text, parse_float=lambda number: int(number[:-2]) if number.endswith(".0") else number)
        document = nbformat.convert(nbformat.reader.reads(json.dumps(fields)), 4)  # type: ignore[no-untyped-call]
        code = [(n, cell.get("source") or "") for n, cell in enumerate(document.cells, 1) if cell.cell_type == "code"]
        return [(number, source.encode("utf-8", "replace").decode()) for number, source in code]
    except Exception as error:  # nbformat has no one kind of error for a bad file.
        problem = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path}: not a valid notebook: {problem}") from None
