"""Scenarios: `scenario.yaml`, bare scripts, and finding them."""

import glob
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator

from gradsleuth.config import token_formats, yaml_file
from gradsleuth.config.axes import AXES
from gradsleuth.config.errors import InputError, suggestion
from gradsleuth.config.fields import Arguments, AxisValues, Ignores, Symptoms, Texts
from gradsleuth.config.yaml_file import Section
from gradsleuth.records import secrets

FILE_NAME = "scenario.yaml"
SCRIPT_SUFFIXES = (".py", ".ipynb")
MODULE = "-m "  # A module goes by a path of this name, in the folder from which it is run.


class Expectation(Section):
    when: AxisValues = AxisValues()
    present: Symptoms = []
    absent: Symptoms = []


class Variant(Section):
    script: str
    args: Arguments = []
    env: Annotated[str, AfterValidator(lambda name: name and AXES["env"].parse(name))] = ""
    inputs: Texts = []
    ignore: Ignores = []
    expect: Annotated[list[Expectation], BeforeValidator(lambda v: [v] if isinstance(v, dict) else v)] = []


class ScenarioFile(Section):
    format: int
    title: str = ""
    source: str = ""
    story: str = ""
    reference: str = ""
    workdir: Literal["script", "command"] = "script"
    survey: bool = False  # `gradsleuth survey` wrote it.
    variants: dict[str, Variant] = Field(min_length=1)

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if value != 1:
            raise ValueError(f"this version of gradsleuth reads format 1, not {value}.")
        return value

    @field_validator("variants", mode="before")
    @classmethod
    def _script_named_after_variant(cls, variants: Any) -> Any:
        if not isinstance(variants, dict):
            return variants
        given = {name: {"script": v} if isinstance(v, str) else v or {} for name, v in variants.items()}
        return {name: {"script": f"{name}.py"} | v if isinstance(v, dict) else v for name, v in given.items()}


class Scenario(BaseModel):
    name: str
    folder: Path
    file: ScenarioFile


def discover(patterns: list[str], args: list[str], where: str) -> list[Scenario]:
    """Load the folders, scripts and globs. Bare scripts get `args`. Secrets in arguments come back sealed."""
    token_formats.publish()
    paths = locate(patterns, where)
    for text in (*map(str, paths), *args):
        if os.fsencode(text).decode("utf-8", "replace") != text:
            raise InputError(f"{where}: {os.fsencode(text)!r} is not UTF-8, so it cannot be put in the results.")
    args = secrets.seal_arguments(args)
    return [
        _load_folder(name, path) if path.is_dir() else _load_script(name, path, args)
        for name, path in zip(_distinct_names(paths), paths, strict=True)
    ]


def locate(patterns: list[str], where: str) -> list[Path]:
    return list(dict.fromkeys(path for pattern in patterns for path in _expand(pattern, where)))


def _expand(pattern: str, where: str) -> list[Path]:
    given = Path(os.path.abspath(os.path.expanduser(pattern)))
    if given.exists() or given.name.startswith(MODULE):
        return [given.parent if given.name == FILE_NAME else given]
    matches = [Path(os.path.abspath(match)) for match in sorted(glob.glob(os.path.expanduser(pattern)))]
    found = [path for path in matches if path.suffix in SCRIPT_SUFFIXES or (path / FILE_NAME).is_file()]
    if not found:
        raise InputError(f"{where}: no script or scenario folder at '{pattern}'.")
    return found


def _distinct_names(paths: list[Path]) -> list[str]:
    """Name each by its last part, and by as many more as tell it from the others."""
    parts = [(path.with_suffix("") if path.is_file() else path).parts[1:] for path in paths]
    while len(counts := Counter(parts)) < len(parts):  # These keep their suffix. The paths themselves all differ.
        parts = [path.parts[1:] if counts[one] > 1 else one for one, path in zip(parts, paths, strict=True)]
    depths = [1] * len(paths)
    while True:
        names = ["/".join(one[-depth:]) for one, depth in zip(parts, depths, strict=True)]
        shared = Counter(names)
        if len(shared) == len(names):
            return names
        depths = [depth + (shared[name] > 1) for depth, name in zip(depths, names, strict=True)]


def _load_script(name: str, path: Path, args: list[str]) -> Scenario:
    variant = path.stem
    if path.name.startswith(MODULE):
        name = variant = path.name.removeprefix(MODULE)
    elif path.suffix.lower() not in (*SCRIPT_SUFFIXES, ".pyw", ""):
        raise InputError(f"{path}: expected a Python script, a notebook or a scenario folder.")
    file = ScenarioFile(format=1, workdir="command", variants={variant: Variant(script=path.name, args=args)})
    return Scenario(name=name, folder=path.parent, file=file)


def _load_folder(name: str, folder: Path) -> Scenario:
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder}: no {FILE_NAME} here. Name a script in it, or run `gradsleuth new`.")
    document = yaml_file.read(folder / FILE_NAME)
    file = document.validate(ScenarioFile)
    if file.reference not in ("", *file.variants):
        hint = suggestion(file.reference, file.variants)
        raise InputError(f"{document.place(('reference',))}: reference: no variant '{file.reference}'. {hint}")
    for variant_name, variant in file.variants.items():
        key = ("variants", variant_name)
        if not (folder / variant.script).is_file():
            raise InputError(f"{document.place((*key, 'script'))}: no script '{variant.script}' in {folder}.")
        for index, pattern in enumerate(variant.inputs):
            if not input_files(folder, pattern):
                raise InputError(f"{document.place((*key, 'inputs', index))}: no input '{pattern}' in {folder}.")
    return Scenario(name=name, folder=folder, file=_without_secrets(file))


def _without_secrets(file: ScenarioFile) -> ScenarioFile:
    variants = {
        name: variant.model_copy(update={"args": secrets.seal_arguments(variant.args)})
        for name, variant in file.variants.items()
    }
    texts = {key: secrets.mask(getattr(file, key)) for key in ("title", "source", "story")}
    return file.model_copy(update={"variants": variants, **texts})


def input_files(folder: Path, pattern: str) -> list[Path]:
    if (folder / pattern).exists():
        return [folder / pattern]
    return [folder / match for match in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]
