"""`--output-format`: what goes to the standard output."""

import contextlib
import enum
import io
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradsleuth.results.findings import Finding, Findings
    from gradsleuth.scheduling.study import Study


class Format(enum.StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"
    SARIF = "sarif"
    JUNIT = "junit"


def text_aside(format: Format) -> contextlib.AbstractContextManager[object]:
    """Beside another format, the text goes to the standard error. There GitHub would obey a script's text."""
    return contextlib.redirect_stdout({Format.TEXT: sys.stdout, Format.GITHUB: io.StringIO()}.get(format, sys.stderr))


def write(format: Format, study: "Study", findings: "Findings", fails: "Callable[[Finding], bool]") -> None:
    from gradsleuth.report.formats import github, items, junit, sarif

    if format == Format.JSON:
        sys.stdout.buffer.write(study.folder.findings.read_bytes())
    elif format != Format.TEXT:
        verdict = items.collect(study, findings, fails)
        writers = {Format.GITHUB: github.annotations, Format.SARIF: sarif.document, Format.JUNIT: junit.document}
        sys.stdout.write(writers[format](verdict))
        if format == Format.GITHUB and (file := os.environ.get("GITHUB_STEP_SUMMARY")):
            with open(file, "a", encoding="utf-8", errors="backslashreplace") as summary:
                summary.write(github.step_summary(verdict))
