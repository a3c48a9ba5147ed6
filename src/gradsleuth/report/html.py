"""The templates, and the page of `gradsleuth diff`. Everything is escaped unless it is marked as ours."""

import re
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from gradsleuth.aggregation.diff import Diff
from gradsleuth.config.errors import InputError
from gradsleuth.records.store import write_atomically
from gradsleuth.report import labels, source
from gradsleuth.results import phrases, summary
from gradsleuth.scheduling.study import slug_of

_OURS = '<meta name="generator" content="gradsleuth">'


def _asset(name: str) -> Markup:
    return Markup(resources.files("gradsleuth.report").joinpath("templates", name).read_text(encoding="utf-8"))


def _prose(text: str) -> Markup:
    """Text in which `backticks` mark code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return Markup.escape(text)
    return Markup("").join(Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts))


def _breakable(name: str) -> Markup:
    """A long name may wrap after a slash or an underscore."""
    return Markup("<wbr>").join(re.split(r"(?<=[/_])", name))


def _number(value: float | None) -> str:
    return "∞" if value is None or value == float("inf") else f"{value:.3g}"


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradsleuth.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        labels=labels, asset=_asset, generator=Markup(_OURS), source=source, summary=summary, slug=slug_of
    )
    environment.filters.update(
        prose=_prose, number=_number, count=phrases.count, size=phrases.size, steps=phrases.steps, breakable=_breakable
    )
    return environment.get_template(template).render(**values)


def write_diff(diff: Diff, target: Path) -> None:
    if target.exists() and _OURS.encode() not in target.read_bytes()[:1000]:
        raise InputError(f"{target}: this is not ours, and would be overwritten. Choose another file with --out.")
    from gradsleuth.report import figures  # It takes a second to load.

    write_atomically(target, render("diff.html", diff=diff, figure_of=figures.of_agreement))
