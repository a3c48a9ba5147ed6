"""Reads the YAML files that users write.

Every scalar stays text, so `2.20` and `off` keep their meaning until a model says what they are.
Each key remembers its line for error messages.
"""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from gradsleuth.config.errors import InputError, suggestion

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000

_HINTS = {"\t": " Indent with spaces, not tabs.", "```": " Remove the Markdown fence."}
_NULLS = ("~", "null", "Null", "NULL")
_SECTIONS_OF_AXES = ("matrix", "when")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
KeyPath = tuple[str | int, ...]

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns that an empty file could not be decoded.


class _UnknownKey(ValueError):
    def __init__(self, key: str, valid: list[str]) -> None:
        super().__init__(f"unknown key. {suggestion(key, valid)}")
        self.key = key


class Section(BaseModel):
    """A mapping in a user's file. A key without a value keeps its default."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise _UnknownKey(key, list(cls.model_fields))
        return {key: value for key, value in data.items() if value is not None}


SectionT = TypeVar("SectionT", bound=Section)


@dataclass
class Document:
    """Config values that are not yet validated, and where each came from.

    Files, flags and defaults each give one, and are laid over one another. So an error in the merged values can still
    name its file and line, or its flag.
    """

    data: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, str] = field(default_factory=dict)

    def overlaid(self, other: "Document") -> "Document":
        return Document(_merge(self.data, other.data), self.places | other.places)

    def place(self, path: KeyPath) -> str:
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, "config")

    def validate(self, model: type[SectionT]) -> SectionT:
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            raise InputError("\n".join(self._explain(problem) for problem in error.errors()[:10])) from None

    def _explain(self, problem: Any) -> str:
        path, cause = tuple(problem["loc"]), problem.get("ctx", {}).get("error")
        if isinstance(cause, _UnknownKey):
            path += (cause.key,)
        if cause is not None:
            message = str(cause)
        elif problem["type"] == "missing":
            message = "this key is required."
        elif problem["type"] in ("model_type", "dict_type"):
            message = "expected `key: value` lines here."
        else:
            message = f"{problem['msg']}, not {str(problem['input'])[:60]!r}."
        keys = ".".join(part for part in path if isinstance(part, str))
        return f"{self.place(path)}: {keys}: {message}" if keys else f"{self.place(path)}: {message}"


def _merge(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        if isinstance(value, dict) and isinstance(below.get(key), dict):
            merged[key] = _merge(below[key], value)
        elif value is not None or key not in below:
            merged[key] = value
    return merged


def is_null(text: str, path: KeyPath) -> bool:
    """In a list the word stands for itself, and for an axis it means `none`."""
    is_word = bool(path) and (isinstance(path[-1], int) or (len(path) > 1 and path[-2] in _SECTIONS_OF_AXES))
    return not text or (text in _NULLS and not is_word)


def decode(raw: bytes) -> str:
    """Text as editors save it: UTF-8 with or without a BOM, UTF-16 with one, or Windows-1252."""
    from bs4 import UnicodeDammit  # Slow to import, and most jobs read no YAML.

    # It takes the first that fits, and Latin-1 always does. Detectors that guess misread short UTF-8 files.
    return UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""


def read(path: Path) -> Document:
    return parse(text_of(path), str(path))


def text_of(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes.")
    # Text copied from a web page brings no-break spaces with it.
    return decode(raw).replace("\N{NO-BREAK SPACE}", " ")


def parse(text: str, name: str) -> Document:
    try:
        _check_depth(text, name)
        root = yaml.compose(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        culprit = "".join(text.splitlines()[line : line + 1])
        hint = next((advice for mark, advice in _HINTS.items() if mark in culprit), "")
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{name}:{line + 1}: not valid YAML: {problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not valid YAML: {' '.join(str(error).split())}") from None
    builder = _Builder(name)
    data = None if root is None else builder.build(root, ())
    if not isinstance(data, dict | None):
        raise InputError(f"{name}:1: expected `key: value` lines.")
    return Document(data or {}, {(): name} | builder.places)


def _check_depth(text: str, name: str) -> None:
    """The event parser does not recurse, so it can refuse what would overflow the composer."""
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{name}:{line}: nested deeper than {MAX_DEPTH} levels.")


class _Builder:
    """Turns YAML's nodes into dicts, lists and text, and notes the line of each key."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.places: dict[KeyPath, str] = {}
        self.values = 0

    def _at(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def build(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise InputError(f"{self._at(node)}: more than {MAX_VALUES:,} values once aliases are expanded.")
        if depth > MAX_DEPTH:
            raise InputError(f"{self._at(node)}: nested deeper than {MAX_DEPTH} levels once aliases are expanded.")
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and is_null(node.value, path) else node.value
        if isinstance(node, yaml.SequenceNode):
            self.places.update({(*path, i): self._at(item) for i, item in enumerate(node.value)})
            return [self.build(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        return self._mapping(node, path, depth)

    def _mapping(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"{self._at(key_node)}: a key must be a plain word.")
            key = key_node.value
            if key == "<<" and isinstance(value_node, yaml.MappingNode):
                inherited |= self.build(value_node, path, depth + 1)
                continue
            if key in own:
                raise InputError(f"{self._at(key_node)}: duplicate key '{key}', first at {self.places[*path, key]}.")
            self.places[*path, key] = self._at(key_node)
            own[key] = self.build(value_node, (*path, key), depth + 1)
        return inherited | own
