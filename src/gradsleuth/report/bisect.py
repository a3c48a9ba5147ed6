"""The answer of `gradsleuth bisect`, as a page and in the terminal."""

import sys
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.bisection.answer import Bisection, Point
from gradsleuth.records import secrets
from gradsleuth.report import html
from gradsleuth.report.terminal import Printer
from gradsleuth.results import phrases

_CHANGES = {"appears": "The fault appears", "goes": "The fault is gone", "parts": "The gradient first differs"}
# What the old and the new side have, as the kind of a badge and its word.
_SIDES = {
    "appears": {"old": ("checked", "✓ absent"), "new": ("fault", "✕ present")},
    "goes": {"old": ("fault", "✕ present"), "new": ("checked", "✓ absent")},
    "parts": {"old": ("identical", "= as before"), "new": ("differs", "≠ differs")},
}
_UNCHECKED_BY_NAME = 3  # A longer stretch of releases is only counted.


@dataclass
class Stop:
    """A place on the timeline: one point, or a stretch that was not checked."""

    label: str
    point: Point | None = None
    kind: str = ""
    word: str = ""


def headline(answer: Bisection) -> str:
    if not (answer.first and answer.change):
        return f"No first {answer.kind} was found"
    name = answer.point(answer.first).name
    return f"{_CHANGES[answer.change]} in {'commit' if answer.kind == 'commit' else 'TensorFlow'} {name}"


def tally(answer: Bisection) -> str:
    skipped = sum(point.side == "skipped" for point in answer.checked)
    checked = f"{len(answer.checked)} of {phrases.count(len(answer.history), answer.kind)} checked"
    return checked + (f", {skipped} of them skipped." if skipped else ".")


def timeline(answer: Bisection) -> list[Stop]:
    checked = {point.id: point for point in answer.checked}
    sides = _SIDES[answer.change] if answer.change else {}
    stops: list[Stop] = []
    between: list[str] = []
    for id in answer.history:
        if point := checked.get(id):
            if answer.kind == "release" and len(between) <= _UNCHECKED_BY_NAME:
                stops += map(Stop, between)
            elif between:
                stops.append(Stop(f"{len(between):,} more"))
            between = []
            other = ("not_checked", "? skipped") if point.side == "skipped" else ("", "checked")
            stops.append(Stop(point.name, point, *sides.get(point.side or "", other)))
        else:
            between.append(id)
    return stops


def page(answer: Bisection) -> str:
    return html.render(
        "bisect.html", answer=answer, headline=headline(answer), tally=tally(answer), stops=timeline(answer)
    )


def print_point(point: Point) -> None:
    Printer().line(secrets.mask(("skipped: " if point.side == "skipped" else "") + point.result), point.name)
    sys.stdout.flush()


def print_answer(answer: Bisection, report: Path) -> None:
    printer = Printer()
    printer.line()
    printer.line(f"{headline(answer)}. {answer.reason}".strip(), style="bold")
    if answer.first and answer.kind == "commit":
        first = answer.point(answer.first)
        printer.line(f"{first.title} ({first.author}, {first.date})", indent=2)
    elif answer.before:
        printer.line(f"The release before it is {answer.before}.", indent=2)
    for finding in answer.findings:
        if answer.change == "appears":
            printer.finding(finding, brief=False)
        else:
            printer.line(f"{finding.message} ({finding.place or 'line unknown'})", "fixed", 2)
    if answer.agreement:
        printer.agreement(answer.agreement, name=answer.point(answer.first).name)
    if answer.hunks_basis:
        printer.line(answer.hunks_basis, "cause", 2)
    for hunk in answer.hunks:
        if hunk.text:
            printer.diff(hunk.diff)
        else:
            printer.line(f"{hunk.file}, in which no line of text changes", indent=4)
    if answer.packages:
        changes = (f"{one.name} ({one.before or 'none'} to {one.after or 'none'})" for one in answer.packages)
        printer.line(f"These packages differ too: {phrases.names(changes)}.", indent=2)
    for remark in answer.remarks:
        printer.line(remark, indent=2, style="yellow")
    printer.line(tally(answer))
    printer.line(f"Report: {report}")
