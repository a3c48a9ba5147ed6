"""The commands and their options."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gradsleuth.plan.errors import InputError
from gradsleuth.report.ending import USAGE_ERROR

app = typer.Typer(
    help="Find out why a TensorFlow gradient is None, NaN, wrong or different on every run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command(options_metavar="[OPTIONS] [-- ARGS]")
def check(
    context: typer.Context,
    scripts: Annotated[list[str], typer.Argument(help="Scripts, notebooks or scenario folders.")],
    out: Annotated[Path | None, typer.Option(help="The result folder.", show_default="gradsleuth-results")] = None,
    config: Annotated[Path | None, typer.Option(help="A config file, as for the workflow.")] = None,
    python: Annotated[str | None, typer.Option(help="The Python whose TensorFlow runs the scripts.")] = None,
    profile: Annotated[str | None, typer.Option(help="A Snakemake profile, such as slurm.")] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="How many cores to use.", show_default="all")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="SYMPTOM[:CAUSE]", help="Silence a deliberate case.")
    ] = None,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="How many steps of each loop to observe.", show_default="50")
    ] = None,
) -> None:
    """Check the gradients of scripts. Arguments after -- go to each script.

    Exits 0 if all was checked and no fault found, 1 on a fault, 2 on a usage error,
    and 3 if no fault was found but not all was checked.
    """
    from gradsleuth.cli import checking

    options = checking.Options(scripts, context.obj, out, config, python, profile, cores, ignore or [], max_steps)
    raise typer.Exit(checking.run(options))


@app.command()
def new(
    name: Annotated[Path, typer.Argument(help="The folder to make.")],
    script: Annotated[Path, typer.Argument(help="The script or notebook to start from.")],
) -> None:
    """Make a scenario folder to edit."""
    from gradsleuth.plan import scaffold

    scaffold.create(name, script)
    print(f"Made {name}. Edit {name / 'scenario.yaml'}, then run: gradsleuth check {name}")


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(help="The earlier result folder.")],
    new: Annotated[Path, typer.Argument(help="The later result folder.")],
    out: Annotated[Path | None, typer.Option(help="The HTML page to write.", show_default="NEW/diff.html")] = None,
) -> None:
    """Compare two result folders. Exits 1 when a fault is new."""
    from gradsleuth.plan.folder import ResultFolder
    from gradsleuth.report import html, terminal
    from gradsleuth.results.diff import compare

    difference = compare(ResultFolder(old), ResultFolder(new))
    page = out or new / "diff.html"
    html.write_diff(difference, page)
    terminal.print_diff(difference, str(page))
    raise typer.Exit(int(difference.has_new_faults))


def run(words: list[str]) -> None:
    split = words.index("--") if "--" in words else len(words)
    try:
        app(words[:split], prog_name="gradsleuth", obj=words[split + 1 :])
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(USAGE_ERROR)
    except OSError as error:
        print(f"error: {error.filename or 'gradsleuth'}: {error.strerror}.", file=sys.stderr)
        sys.exit(USAGE_ERROR)
