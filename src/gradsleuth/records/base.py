"""What every record is made of: its JSON form, its digests and the user's source lines."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

CallKey = str  # A gradient call in the user's code: a digest of its line and of the shapes of its sources.
CallId = str  # KEY[.PART][#PHASE][/THREAD]: one loop's or thread's use of that call.
StepId = str  # CALL_ID@STEP
BlobKey = str  # The digest under which arrays are stored beside the records.

_TAG = "__record__"
_KINDS: dict[str, type] = {}


class Record:
    """A dataclass that comes back from `to_tagged` as its own class, with no schema on the reading side."""

    def __init_subclass__(cls) -> None:
        assert cls.__name__ not in _KINDS, f"two records are named {cls.__name__}"
        _KINDS[cls.__name__] = cls


def digest_of(*parts: Any) -> str:
    """A short digest of JSON-able values."""
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:16]


def to_json(record: Any) -> str:
    return json.dumps(record, default=vars, separators=(",", ":"))


def to_tagged(record: Any) -> str:
    return json.dumps(record, default=lambda part: {**vars(part), _TAG: type(part).__name__}, separators=(",", ":"))


def from_tagged(text: bytes) -> Any:
    return json.loads(text, object_hook=lambda fields: _KINDS[fields.pop(_TAG)](**fields) if _TAG in fields else fields)


def key_of(identity: StepId | CallId) -> CallKey:
    return re.split(r"[.#/@]", identity)[0]


@dataclass(frozen=True)
class Site(Record):
    file: str
    line: int
    layer: str | None = None
