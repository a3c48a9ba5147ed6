"""Notices gradients in the Python processes that a script starts afresh, which inherit none of our hooks."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator

from ....backends.tensorflow.capture.sites import Sites
from ....backends.tensorflow.hooks.events import GradientCall
from ....backends.tensorflow.hooks.patching import Hooks
from ....records import IN_ANOTHER_PROCESS, Gap, to_tagged

_JOURNAL, _FOLDER = "GRADSLEUTH_JOURNAL", "GRADSLEUTH_SCRIPT_FOLDER"


def report_to(journal: Path, folder: Path) -> None:
    """`folder` is the script's. Python imports the `sitecustomize` beside this file as it starts."""
    paths = [os.path.dirname(__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update({_JOURNAL: str(journal), _FOLDER: str(folder), "PYTHONPATH": os.pathsep.join(paths)})


def watch() -> None:
    journal, folder = os.environ[_JOURNAL], Path(os.environ[_FOLDER])
    hooks, sites, reported = Hooks(), Sites(folder, folder, folder), set()

    def taken(_: GradientCall) -> Iterator[None]:
        gap = Gap(IN_ANOTHER_PROCESS, sites.innermost())
        if gap not in reported:
            reported.add(gap)
            with open(journal, "ab", buffering=0) as entries:
                entries.write(to_tagged(gap).encode() + b"\n")
        yield

    def install(_: object) -> None:
        from ....backends.tensorflow.hooks import gradient_calls

        gradient_calls.install(hooks)

    hooks.around(GradientCall, taken)
    hooks.when_imported("tensorflow", install)
