"""The shape of `bisect.json`."""

from typing import Literal

from gradsleuth.bisection.search import Side
from gradsleuth.records import FORMAT
from gradsleuth.results.findings import Agreement, Finding, ResultModel

Change = Literal["appears", "goes", "parts"]
Kind = Literal["commit", "release"]


class Point(ResultModel):
    """A commit or a release, and what its check gave."""

    id: str  # The full hash, or the version.
    name: str
    title: str = ""
    author: str = ""
    date: str = ""
    side: Side | None = None
    result: str = ""
    report: str | None = None  # The path of its own, in the result folder.


class Hunk(ResultModel):
    file: str  # From the top of the repository.
    text: str  # Empty where no line of text changes.

    @property
    def diff(self) -> str:
        return f"+++ b/{self.file}\n{self.text}"


class Package(ResultModel):
    name: str
    before: str | None
    after: str | None


class Bisection(ResultModel):
    format: int = FORMAT
    kind: Kind
    script: str
    first: str | None = None
    before: str | None = None  # Its parent, or the release before it.
    change: Change | None = None
    reason: str = ""  # Why there is no `first`.
    candidates: list[str] = []  # Where there is none because of those that were skipped.
    findings: list[Finding] = []  # The faults that appear or go at `first`.
    agreement: Agreement | None = None  # Where the gradient of `first` parts from that of `before`.
    hunks: list[Hunk] = []
    hunks_basis: str = ""  # How those are known to be the cause.
    packages: list[Package] = []  # What else differs between the two environments.
    remarks: list[str] = []
    checked: list[Point] = []  # In the order of their checks.
    history: list[str]  # Every id, from OLD to NEW.

    def point(self, id: str | None) -> Point:
        return next(point for point in self.checked if point.id == id)
