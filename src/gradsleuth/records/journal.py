"""Where a run writes down what it observes."""

from __future__ import annotations

from typing import TypeVar

from . import Ending, Noticed, Record

R = TypeVar("R", bound=Record)


class Journal:
    """This one stays in memory. A child process has one that writes to disk, and that really ends the run."""

    def __init__(self) -> None:
        self.entries: list[Record] = []
        self.blobs: dict[str, bytes] = {}
        self._noticed: set[str] = set()

    @property
    def is_ours(self) -> bool:
        """False in a process that the script forked."""
        return True

    def add(self, entry: Record) -> None:
        self.entries.append(entry)

    def notice(self, what: str) -> None:
        if what not in self._noticed:
            self._noticed.add(what)
            self.add(Noticed(what))

    def add_blob(self, key: str, blob: bytes) -> None:
        self.blobs[key] = blob

    def end(self, ending: Ending) -> None:
        self.add(ending)

    def all(self, kind: type[R]) -> list[R]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def last(self, kind: type[R]) -> R | None:
        return next(reversed(self.all(kind)), None)
