"""What a bisection needs of a history, and the results of a check at one point of it."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gradsleuth.bisection.answer import Kind, Point
from gradsleuth.results.findings import ScriptResult
from gradsleuth.scheduling.folder import ResultFolder


class Unusable(Exception):
    """A commit or release cannot be judged, for the reason in the message."""


@dataclass
class Setup:
    """Where and how a point is checked."""

    script: Path
    folder: Path  # In which the command is given.
    python: str | None = None
    variables: dict[str, str] = field(default_factory=os.environ.copy)  # The whole environment.


@dataclass
class Checked:
    folder: ResultFolder
    result: ScriptResult
    files: set[Path]  # Those that its runs read, or looked for.


class History(Protocol):
    kind: Kind
    points: list[Point]  # From OLD to NEW, each after its parents.
    parents: list[list[int]]

    def prepared(self, point: Point) -> AbstractContextManager[Setup]: ...
