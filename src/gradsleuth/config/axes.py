"""The axes of the matrix. Values are canonical strings, whatever way they were spelled."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from gradsleuth.config.errors import suggestion
from gradsleuth.records import Setting

UNCHANGED = "script unchanged"
_SPELLINGS = {
    **dict.fromkeys(("true", "yes"), "on"),
    **dict.fromkeys(("false", "no"), "off"),
    **dict.fromkeys(("null", "~", ""), "none"),
}


@dataclass(frozen=True)
class Axis:
    name: str
    untouched: str  # The value that leaves a script as it was written.
    parse: Callable[[str], str]
    only_on: str | None = None  # The kind of device that the axis has an effect on.


def _word(text: str) -> str:
    word = re.sub(r"(?<=[a-z])[- ](?=[a-z])", "_", text.strip().lower())
    return _SPELLINGS.get(word, word)


def _one_of(*values: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        word = _word(text)
        if word == "none" and "default" in values:
            return "default"
        if word not in values:
            raise ValueError(f"'{text}' is not a valid value. {suggestion(word, values)}")
        return word

    return parse


def _integer_or(word: str, lowest: int, highest: int) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if _word(text) in (word, "none"):
            return word
        if not re.fullmatch(r"[0-9]{1,12}", text.strip()) or not lowest <= int(text) <= highest:
            raise ValueError(f"'{text}' is neither '{word}' nor an integer from {lowest} to {highest}.")
        return str(int(text))

    return parse


def _device(text: str) -> str:
    kind, colon, model = (part.strip() for part in text.partition(":"))
    if kind.lower() == "gpu" and re.fullmatch(r"[\w.-]+", model):
        return f"gpu:{model}"
    if colon or kind.lower() not in ("cpu", "gpu"):
        raise ValueError(f"'{text}' is not a device. Valid: cpu, gpu, gpu:<model>.")
    return kind.lower()


def _environment(text: str) -> str:
    name = text.strip()
    version = re.fullmatch(r"(?:tf-?|tensorflow-?)?(\d+\.\d+(?:-\w+)?)", name.lower())
    if version:
        return f"tf-{version.group(1)}"
    return "current" if name.lower() == "current" else name


AXES = {
    axis.name: axis
    for axis in (
        Axis("env", "current", _environment),
        Axis("device", "cpu", _device),
        Axis("seed", "none", _integer_or("none", 0, 2**32 - 1)),
        Axis("mode", "as_written", _one_of("as_written", "eager", "graph", "xla", "session")),
        Axis("determinism", "off", _one_of("off", "on", "cudnn")),
        Axis("threads", "default", _integer_or("default", 1, 1024)),
        Axis("onednn", "default", _one_of("default", "on", "off"), only_on="cpu"),
        Axis("tf32", "default", _one_of("default", "on", "off"), only_on="gpu"),
    )
}


def device_kind(device: str) -> str:
    return device.partition(":")[0]


def changes_of(setting: Setting) -> Setting:
    """The values that differ from running the script as it is, apart from its place and seed."""
    return {
        name: value
        for name, value in setting.items()
        if name not in ("env", "device", "seed") and value != AXES[name].untouched
    }


def describe(setting: Setting, skip: tuple[str, ...] = ()) -> str:
    """The parts of a setting that differ from running the script as it is."""
    changed = [
        f"{name}={value}" for name, value in setting.items() if name not in skip and value != AXES[name].untouched
    ]
    return ", ".join(changed) or UNCHANGED
