"""The symptoms that gradsleuth knows, from `advice.yaml`."""

from collections.abc import Mapping
from importlib import resources
from typing import Literal

import yaml
from pydantic import BaseModel


class Conditional(BaseModel):
    facts: dict[str, str]
    advice: str


class Symptom(BaseModel):
    severity: Literal["fault", "note"]
    advice: dict[str, str]
    advice_if: dict[str, list[Conditional]] = {}
    other_causes: list[str] = []
    why_no_patch: dict[str, str] = {}

    @property
    def causes(self) -> tuple[str, ...]:
        return (*(cause for cause in self.advice if cause != "default"), *self.other_causes, "unknown")

    def advice_for(self, cause: str, facts: Mapping[str, object]) -> str:
        measured = {name: str(value) for name, value in facts.items()}
        fitting = (one.advice for one in self.advice_if.get(cause, ()) if one.facts.items() <= measured.items())
        return next(fitting, self.advice.get(cause, self.advice["default"]))


_TEXT = resources.files("gradsleuth").joinpath("advice.yaml").read_text(encoding="utf-8")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
SYMPTOMS = {name: Symptom(**entry) for name, entry in yaml.load(_TEXT, _Loader).items()}
