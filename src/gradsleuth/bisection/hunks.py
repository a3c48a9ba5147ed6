"""The hunks of a commit."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from gradsleuth.bisection.answer import Hunk
from gradsleuth.bisection.git import git, listed

_LINES_SHOWN, _LONGEST_LINE = 60, 400


@dataclass
class Edit:
    """A hunk, or the whole change of a file that has no lines."""

    file: str
    header: str
    body: str

    def changes(self, line: int, sign: str) -> bool:
        """Whether it adds (+) or removes (-) the line that has this number on that side."""
        start = re.match(rf"@@[^@]*? \{sign}(\d+)", self.body)
        own = [text for text in self.body.split("\n")[1:] if text.startswith((" ", sign))]
        return bool(start and 0 <= line - int(start[1]) < len(own) and own[line - int(start[1])].startswith(sign))

    @property
    def is_of_a_submodule(self) -> bool:
        return "Subproject commit " in self.body and " 160000\n" in self.header

    @property
    def shown(self) -> Hunk:
        lines = self.body.encode(errors="replace").decode().split("\n")[:-1]
        more = [f" ... and {len(lines) - _LINES_SHOWN} more lines"] if lines[_LINES_SHOWN:] else []
        return Hunk(file=self.file, text="\n".join(line[:_LONGEST_LINE] for line in lines[:_LINES_SHOWN] + more))


def changed_files(root: Path, old: str, new: str) -> list[str]:
    return listed(root, "diff-tree", "-r", "--name-only", old, new)


def between(root: Path, old: str, new: str, files: list[str]) -> list[Edit]:
    edits = []
    for file in files:
        header, *bodies = re.split(r"(?m)^(?=@@ )", git(root, "diff-tree", "-p", "--binary", old, new, "--", file))
        edits += [Edit(file, header, body) for body in bodies or [""]]
    return edits


def patch_of(edits: list[Edit]) -> str:
    by_file = groupby(edits, lambda edit: edit.header)
    return "".join(header + "".join(edit.body for edit in its_own) for header, its_own in by_file)
