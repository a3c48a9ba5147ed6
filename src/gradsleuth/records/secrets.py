"""Keeps secrets out of everything that is stored or shown.

A script needs its real source and arguments, so those are *sealed*: each secret becomes a numbered placeholder,
and its value goes into one environment variable, which the jobs inherit. Only the run itself *reveals* them.
All other text is *masked*, which cannot be undone.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
import urllib.parse
from typing import Any, Callable, Iterable, TypeVar

from . import Script, secret_search
from .secret_search import Span

MASK = "***"
SEALED = "GRADSLEUTH_SEALED"  # The values of the placeholders, as a JSON list.
FORMATS = "GRADSLEUTH_FORMATS"  # The patterns of well-known tokens, from `config/token_formats.py`.

_PLACEHOLDER = re.compile(r"\*\*\*gradsleuth-secret-(\d+)\*\*\*")
T = TypeVar("T")


def _listed(variable: str) -> list[str]:
    return list(json.loads(os.environ.get(variable, "[]")))


class Masker:
    """Finds secrets by their name or format, and wherever a known value occurs.

    It knows the values of the environment's secret variables, and `known`: by default, all that have been sealed.
    """

    def __init__(self, known: Iterable[str] | None = None) -> None:
        self._formats = _listed(FORMATS)
        values = {*(_listed(SEALED) if known is None else known), *secret_search.in_environment()}
        self._known = {spelling for value in values for spelling in _spellings(value)}

    def spans(self, text: str, is_output: bool = False) -> list[Span]:
        spans = list(secret_search.in_text(text, self._formats, is_output))
        for value in self._known | {text[start:end] for start, end in spans}:
            if value in text:
                spans += [match.span() for match in re.finditer(_pattern_of(value, is_output), text)]
        return spans

    def text(self, text: str, is_output: bool = False) -> str:
        text = _PLACEHOLDER.sub(MASK, text)
        return _replaced(text, self.spans(text, is_output), lambda _: MASK)

    def all_in(self, record: T) -> T:
        """Masks every string in nested lists, dicts, dataclasses and models. The last two change in place."""
        masked: dict[str, str] = {}

        def visit(part: Any) -> Any:
            if type(part) is str:
                if part not in masked:
                    masked[part] = self.text(part)
                return masked[part]
            if type(part) in (list, tuple):
                return type(part)(map(visit, part))
            if type(part) is dict:
                return {key: visit(value) for key, value in part.items()}
            if dataclasses.is_dataclass(part) or hasattr(part, "model_dump"):
                vars(part).update(visit(vars(part)))
            return part

        result: T = visit(record)
        return result


def _spellings(value: str) -> set[str]:
    """As it is, and as `repr`, JSON or a URL would print it."""
    quoted = urllib.parse.quote(value, safe="", errors="replace")
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], quoted}


def _pattern_of(value: str, is_output: bool) -> str:
    """A password such as `train` or `1234` must not take parts of names and numbers with it."""
    if len(value) >= 16 or (len(value) >= 8 and not re.fullmatch(r"[A-Za-z_]+|[\d.]+", value)):
        return re.escape(value)
    if is_output:
        return rf"(?<![\w.]){re.escape(value)}(?!\w|\.\w)"
    return rf"""(?<=["']){re.escape(value)}(?=["'])"""


def _replaced(text: str, spans: Iterable[Span], stand_in: Callable[[str], str]) -> str:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    parts, done = [], 0
    for start, end in merged:
        lines = text[start:end].split("\n")  # Line numbers must hold.
        parts += [text[done:start], "\n".join(stand_in(line) if line else "" for line in lines)]
        done = end
    return "".join(parts) + text[done:]


def mask(text: str, is_output: bool = False) -> str:
    return Masker().text(text, is_output)


def _placeholder_for(value: str) -> str:
    values = _listed(SEALED)
    if value not in values:
        values.append(value)
        os.environ[SEALED] = json.dumps(values)
    return f"***gradsleuth-secret-{values.index(value)}***"


def sealed(script: Script) -> Script:
    """Its arguments are sealed already. The outcome depends on no other script, so every process gets the same."""
    known = [reveal(placeholder[0]) for word in script.args for placeholder in _PLACEHOLDER.finditer(word)]
    masker = Masker(known)
    spans = {name: masker.spans(text) for name, text in script.files.items()}
    files = {name: _replaced(text, spans[name], _placeholder_for) for name, text in script.files.items()}
    return dataclasses.replace(script, files=files)


def seal_arguments(args: list[str]) -> list[str]:
    """Arguments that are sealed already stay as they are."""
    named = set(secret_search.in_arguments(args))
    masker = Masker(named)
    words = []
    for word in args:
        spans = [] if _PLACEHOLDER.search(word) else masker.spans(word, is_output=True)
        spans += [(len(word) - len(value), len(word)) for value in named if word.endswith(value)]
        words.append(_replaced(word, spans, _placeholder_for))
    return words


def reveal(text: str) -> str:
    def value_of(placeholder: Any) -> str:
        values, number = _listed(SEALED), int(placeholder[1])
        if number >= len(values):
            raise LookupError(f"a secret of the script is missing: this job did not inherit the variable {SEALED}")
        return values[number]

    return _PLACEHOLDER.sub(value_of, text)


def revealed(script: Script) -> Script:
    files = {name: reveal(text) for name, text in script.files.items()}
    return dataclasses.replace(script, args=[reveal(word) for word in script.args], files=files)
