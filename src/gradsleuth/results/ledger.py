"""What was checked and what was not. A script's status, and so the exit code, follow from this alone."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel

from gradsleuth.records import Site, key_of

Status = Literal["checked", "partly_checked", "not_checked"]
State = Literal["not_checked", "not_applicable", "checked", "found"]
_STRENGTH: tuple[State, ...] = ("not_checked", "not_applicable", "checked", "found")

# What an entry can be about, beside a symptom.
RUNS = "runs"
GRADIENTS = "gradients"
GPU = "gpu"
SETTINGS = "settings"


class Entry(BaseModel):
    what: str
    state: State
    reason: str = ""
    place: str = ""
    call: str = ""
    file: str | None = None
    line: int | None = None


class Ledger:
    """One check of one script in one place. Each gradient call starts as not checked.

    Methods take the ids of observations or the keys of calls. Without any, they speak of every call.
    """

    def __init__(self, what: str, place: str = "", calls: Mapping[str, Site | None] | None = None) -> None:
        self._what, self._place, self._sites = what, place, calls or {"": None}
        self._calls = {call: self._entry("not_checked", f"nothing looked for {what}", call) for call in self._sites}
        self._unanswered = set(self._sites)
        self._remarks: list[Entry] = []

    def _entry(self, state: State, reason: str, call: str, site: Site | None = None) -> Entry:
        site = site or self._sites.get(call)
        file, line = (site.file, site.line) if site else (None, None)
        return Entry(what=self._what, state=state, reason=reason, place=self._place, call=call, file=file, line=line)

    def _keys(self, at: Iterable[str]) -> list[str]:
        named = list(filter(None, at))
        return (
            list(dict.fromkeys(key for key in map(key_of, named) if key in self._sites)) if named else list(self._sites)
        )

    def _settle(self, state: State, reason: str, at: Iterable[str]) -> None:
        for call in self._keys(at):
            self._unanswered.discard(call)
            if _STRENGTH.index(state) > _STRENGTH.index(self._calls[call].state):
                self._calls[call] = self._entry(state, reason, call)

    def checked(self, *at: str) -> None:
        self._settle("checked", "", at)

    def found(self, *at: str) -> None:
        self._settle("found", "", at)

    def not_applicable(self, reason: str, *at: str) -> None:
        self._settle("not_applicable", reason, at)

    def exempt(self, reason: str, site: Site | None) -> None:
        """A part to which the check does not apply, which leaves the rest as it is."""
        self._remarks.append(self._entry("not_applicable", reason, "", site))

    def not_checked(self, reason: str, *at: str, site: Site | None = None) -> None:
        """No later success takes this back."""
        self._unanswered -= set(self._keys(at))
        self._remarks += [
            self._entry("not_checked", reason, call, site) for call in (self._keys(at) if any(at) else []) or [""]
        ]

    @property
    def entries(self) -> list[Entry]:
        own = (entry for call, entry in self._calls.items() if entry.state != "not_checked" or call in self._unanswered)
        return [*own, *{entry.model_dump_json(): entry for entry in self._remarks}.values()]


def status_of(entries: list[Entry]) -> Status:
    if not any(entry.what == GRADIENTS and entry.state == "checked" for entry in entries):
        return "not_checked"
    return "partly_checked" if any(entry.state == "not_checked" for entry in entries) else "checked"
