"""The user's code in the report: highlighted excerpts, and the differences between variants."""

import difflib
import functools
from dataclasses import dataclass

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from gradsleuth.aggregation.details import ScriptDetails
from gradsleuth.records import Site
from gradsleuth.report.unified_diff import diff_lines
from gradsleuth.results.findings import Finding

_CONTEXT = 3
_LONGEST_LINE = 400
_DIFF_LINES = 80


@dataclass
class Line:
    label: str
    code: Markup
    kind: str = ""  # blamed, added, removed or place


@functools.lru_cache(maxsize=8)
def _highlighted(text: str) -> list[Markup]:
    """The whole file is lexed, because an excerpt may start inside a string."""
    short = "\n".join(line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + " …" for line in text.split("\n"))
    return [
        Markup(line) for line in highlight(short, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)).split("\n")
    ]


def excerpt(finding: Finding, script: ScriptDetails) -> list[Line]:
    if finding.file is None or finding.line is None:
        return []
    text, offset, last = script.files.get(finding.file), 0, None
    if finding.cell and script.notebook:
        starts = [cell.first_line for cell in script.notebook.cells if cell.number >= finding.cell]
        text, offset, last = script.files[script.entry], starts[0] - 1, starts[1] - 1 if starts[1:] else None
    if text is None:
        return []
    return _around(_highlighted(text)[offset : last or len(text.rstrip("\n").split("\n"))], finding.line)


def at(site: Site | None, files: dict[str, str]) -> list[Line]:
    text = site and files.get(site.file)
    return _around(_highlighted(text)[: len(text.rstrip("\n").split("\n"))], site.line) if site and text else []


def _around(lines: list[Markup], blamed: int) -> list[Line]:
    shown = range(max(1, blamed - _CONTEXT), min(len(lines), blamed + _CONTEXT - 1) + 1)
    return [Line(str(number), lines[number - 1], "blamed" if number == blamed else "") for number in shown]


def patch(diff: str) -> list[Line]:
    return [
        Line("", Markup.escape(text), kind) if kind == "place" else Line(text[:1], _highlighted(text[1:])[0], kind)
        for kind, text in diff_lines(diff)
    ]


def difference(first: ScriptDetails, second: ScriptDetails) -> list[Line]:
    """Empty when the two are different programs, not variants of one."""
    texts = [script.files[script.entry] for script in (first, second)]
    old, new = (_highlighted(text) for text in texts)
    matcher = difflib.SequenceMatcher(None, texts[0].split("\n"), texts[1].split("\n"), autojunk=False)
    lines: list[Line] = []
    for group in matcher.get_grouped_opcodes(1):
        if lines:
            lines.append(Line("⋮", Markup()))
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                lines += [Line("", code) for code in old[old_start:old_end]]
            else:
                lines += [Line("-", code, "removed") for code in old[old_start:old_end]]
                lines += [Line("+", code, "added") for code in new[new_start:new_end]]
    return lines if len(lines) <= _DIFF_LINES and matcher.ratio() > 0.3 else []
