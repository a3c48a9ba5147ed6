"""A study whose scenario a command writes into the result folder."""

import json
import os
from pathlib import Path
from typing import Any

from gradsleuth.cli.options import Options
from gradsleuth.config import scenario, schema
from gradsleuth.config.errors import InputError
from gradsleuth.config.schema import Config
from gradsleuth.config.yaml_file import Document
from gradsleuth.records.store import write_atomically
from gradsleuth.scheduling import environments
from gradsleuth.scheduling.folder import ResultFolder

Keys = dict[str, Any]


def folder_of(document: Document) -> ResultFolder:
    return ResultFolder(Path(os.path.expanduser(document.validate(Config).results)))


def study(name: str, options: Options, defaults: Keys, given: Keys, content: Keys, files: dict[str, str]) -> Document:
    """The config: the command's defaults, under the user's file, under what the command line gives."""
    document = schema.read_layers(filter(None, [options.config]), below=schema.from_values(defaults, name))
    given = given | ({"results": str(options.out)} if options.out else {})
    document = options.with_flags(document.overlaid(schema.from_values(given, name)))
    for env in document.validate(Config).axes["env"]:  # A bad one is refused before anything is written.
        _ = environments.resolve(env, document.place(("matrix", "env"))).digest
    folder = folder_of(document)
    if content.get("survey") and folder.survey.exists() and not folder.has_survey:
        raise InputError(f"{folder.survey}: this is not ours, and would be overwritten. Choose another result folder.")
    folder.claim()
    files = files | {scenario.FILE_NAME: json.dumps({"format": 1, **content}, indent=1, ensure_ascii=False)}
    for file, text in files.items():
        path = folder.data / name / file
        if not path.is_file() or path.read_bytes() != text.encode():
            write_atomically(path, text)
    return document.overlaid(schema.from_values({"scenarios": [str(folder.data / name)]}, name))
