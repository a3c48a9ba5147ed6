"""GitHub's workflow commands, which annotate a pull request, and the summary of the step."""

import re

from gradsleuth.report.formats.items import Item, Verdict

_COMMANDS = {"failure": "error", "gap": "error", "warning": "warning", "note": "notice", "accepted": "notice"}
_LABELS = {"failure": "**fails**", "gap": "**not checked**", "warning": "fault"}
_ROWS, _LONGEST_CELL = 100, 300  # GitHub drops a summary of more than 1 MiB.


def annotations(verdict: Verdict) -> str:
    """GitHub shows only the first ten of each level, so the most important come first."""
    lines = []
    for item in _worst_first(verdict):
        title = f"gradsleuth: {item.rule}" + " (in the baseline)" * (item.kind == "accepted")
        properties = {"file": item.path, "line": item.line, "title": title}
        listed = ",".join(f"{name}={_escaped(str(value), ':,')}" for name, value in properties.items() if value)
        lines.append(f"::{_COMMANDS[item.kind]} {listed}::{_escaped(item.text)}\n")
    return "".join(lines)


def step_summary(verdict: Verdict) -> str:
    items = _worst_first(verdict)
    lines = [f"### gradsleuth: {_as_text(verdict.headline)}", ""]
    if items:
        lines += ["| verdict | where | what | tried patch |", "|---|---|---|---|"]
        for item in items[:_ROWS]:
            patch = (item.finding and item.finding.patch) or ""
            cells = [_LABELS.get(item.kind, item.kind), *map(_as_text, (item.place, item.message, patch))]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    more = f", with {len(items) - _ROWS} more" if items[_ROWS:] else ""
    return "\n".join([*lines, f"The whole report is {_as_text(verdict.report)}{more}.", ""])


def _worst_first(verdict: Verdict) -> list[Item]:
    return [item for kind in _COMMANDS for item in verdict.items if item.kind == kind]


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda mark: f"%{ord(mark[0]):02X}", text)


def _as_text(text: str) -> str:
    """In Markdown, a backslash makes any punctuation plain."""
    line = " ".join(text.split())
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", line[:_LONGEST_CELL] + "…" * (len(line) > _LONGEST_CELL))
