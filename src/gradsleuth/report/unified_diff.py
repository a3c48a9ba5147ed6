"""A patch's diff, as the page and the terminal show it."""

import re
from collections.abc import Iterator

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line's kind (`added`, `removed`, `place` or none) and text. A `place` stands for the headers of a hunk."""
    file, old, new = "", 0, 0  # The hunk's remaining lines, since one of code may look like a header.
    for line in (line.rstrip("\r") for line in diff.split("\n")):
        if (old or new) and not line.startswith("\\"):
            old, new = old - (line[:1] != "+"), new - (line[:1] != "-")
            yield {"+": "added", "-": "removed"}.get(line[:1], ""), line
        elif line.startswith("+++ "):
            file = line[4:].partition("\t")[0].removeprefix("b/")
        elif hunk := _HUNK.match(line):
            old, new = int(hunk[2] or 1), int(hunk[3] or 1)
            yield "place", f"{file}, from line {hunk[1]}:"
