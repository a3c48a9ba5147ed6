"""Field types that the config and scenario files share."""

import shlex
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.config.axes import AXES
from gradsleuth.config.errors import suggestion
from gradsleuth.config.yaml_file import Section


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_words(value: Any) -> Any:
    """Also takes `a, b` and `[a, b]` as text, which is what `--config` makes of a list."""
    if isinstance(value, str):
        return [word.strip(" '\"") for word in value.strip().removeprefix("[").removesuffix("]").split(",")]
    return ["none" if word is None else word for word in value] if isinstance(value, list) else value


def _without_repeats(words: list[str]) -> list[str]:
    return list(dict.fromkeys(words))


def words(parse: Callable[[str], str]) -> Any:
    item = Annotated[str, AfterValidator(parse)]
    return Annotated[list[item], BeforeValidator(_as_words), AfterValidator(_without_repeats), Field(min_length=1)]


def name_in(kind: str, valid: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        name = text.strip().lower().replace("-", "_")
        if name not in valid:
            raise ValueError(f"'{text}' is not {kind}. {suggestion(name, valid)}")
        return name

    return parse


_symptom = name_in("a symptom", tuple(SYMPTOMS))


def parse_ignore(text: str) -> str:
    word, colon, cause = text.partition(":")
    symptom = _symptom(word)
    causes = tuple(AXES) if symptom == "rounding" else SYMPTOMS[symptom].causes
    return f"{symptom}:{name_in(f'a cause of {symptom}', causes)(cause)}" if colon else symptom


def _as_arguments(value: Any) -> Any:
    """One text is split as a shell would."""
    return shlex.split(value) if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_as_list)]
Arguments = Annotated[list[str], BeforeValidator(_as_arguments)]
Symptom = Annotated[str, AfterValidator(_symptom)]
Symptoms = Annotated[list[Symptom], BeforeValidator(_as_words), AfterValidator(_without_repeats)]
Ignores = Annotated[list[Annotated[str, AfterValidator(parse_ignore)]], BeforeValidator(_as_words)]
AxisNames = Annotated[
    list[Annotated[str, AfterValidator(name_in("an axis", tuple(AXES)))]],
    BeforeValidator(_as_words),
    AfterValidator(_without_repeats),
]

_AXIS_FIELDS: dict[str, Any] = {name: (words(axis.parse) | None, None) for name, axis in AXES.items()}
_AxisValues = create_model("AxisValues", __base__=Section, **_AXIS_FIELDS)


class AxisValues(_AxisValues):  # type: ignore[valid-type,misc]
    """Values for some of the axes."""

    def given(self) -> dict[str, list[str]]:
        return {name: values for name, values in self if values}
