"""`gradsleuth new`: a scenario folder around a script."""

import json
import os
import shutil
from pathlib import Path

from gradsleuth.config import notebook, sources
from gradsleuth.config.errors import InputError
from gradsleuth.config.scenario import FILE_NAME

_TEMPLATE = """\
format: 1
title: {title}
source: "" # The address of the bug report, if there is one.
story: "" # What happened, in a few sentences.
variants:
  reported:
    script: {script}
    args: []
    inputs: [] # Data files whose change makes the results stale. Copy or link them into this folder.
    ignore: [] # SYMPTOM or SYMPTOM:CAUSE
    expect: [] # For example: [{{when: {{device: cpu}}, present: [none_gradient], absent: [run_to_run]}}]
  # fixed:
  #   script: fixed.py
"""


def create(folder: Path, script: Path) -> None:
    """Copies the script and the modules that it imports."""
    if folder.exists():
        raise InputError(f"{folder}: it exists already. Choose another name.")
    if not script.is_file():
        raise InputError(f"{script}: no such script.")
    text = notebook.convert(script)[0] if script.suffix.lower() == ".ipynb" else sources.read_source(script)
    for name in sources.scan(script.parent, script.name, text).files:
        source = Path(os.path.normpath(script.parent.resolve() / name))
        copy = folder / (name if name == script.name else source.relative_to(script.resolve().parent))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    title, name = (json.dumps(text, ensure_ascii=False) for text in (folder.name, script.name))
    (folder / FILE_NAME).write_text(_TEMPLATE.format(title=title, script=name), encoding="utf-8")
