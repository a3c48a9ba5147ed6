"""The commands and their options."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gradsleuth.cli.output import Format
from gradsleuth.config import token_formats
from gradsleuth.config.errors import InputError
from gradsleuth.records import secrets
from gradsleuth.report.ending import USAGE_ERROR

app = typer.Typer(
    help="Find out why a TensorFlow gradient is None, NaN, wrong or different on every run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[Path | None, typer.Option(help="A config file, as for the workflow.")]
Profile = Annotated[str | None, typer.Option(help="A Snakemake profile, such as slurm.")]
Cores = Annotated[int | None, typer.Option(min=1, help="How many cores to use.", show_default="all")]
MaxSteps = Annotated[int | None, typer.Option(min=1, help="How many steps of each loop to observe.", show_default="50")]
Budget = Annotated[str | None, typer.Option(metavar="SECONDS", help="Stop by then, and list what is left unchecked.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="SYMPTOM[:CAUSE]", help="Silence a deliberate case.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Reuse no stored run.")]
OutputFormat = Annotated[Format, typer.Option(help="What goes to the standard output.")]
Module = Annotated[str | None, typer.Option("-m", metavar="MODULE", help="Run it as `python -m` would.")]
Only = Annotated[
    list[str] | None, typer.Option(metavar="SYMPTOM", help="Look for this alone, as after a fix of your own.")
]
Unconfined = Annotated[bool, typer.Option("--unconfined", help="Let every run really write and delete files.")]
Network = Annotated[bool, typer.Option("--network", help="Let every run reach the network and local servers.")]


def _permissions(unconfined: bool, network: bool) -> dict[str, object]:
    """The config's keys for the flags that were given."""
    keys: dict[str, object] = {}
    if unconfined:
        keys["confine"] = "off"
    if network:
        keys["network"] = True
    return keys


@app.command(options_metavar="[OPTIONS] [-- ARGS]")
def check(
    context: typer.Context,
    scripts: Annotated[list[str] | None, typer.Argument(help="Scripts, notebooks or scenario folders.")] = None,
    module: Module = None,
    out: Annotated[Path | None, typer.Option(help="The result folder.", show_default="gradsleuth-results")] = None,
    config: ConfigFile = None,
    python: Annotated[str | None, typer.Option(help="The Python whose TensorFlow runs the scripts.")] = None,
    profile: Profile = None,
    cores: Cores = None,
    ignore: Ignore = None,
    max_steps: MaxSteps = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="SYMPTOM[:CAUSE]", help="Count such notes as faults.")
    ] = None,
    only: Only = None,
    allow_unseeded: Annotated[
        bool,
        typer.Option(
            "--allow-unseeded", help="A script that sets no seed is run with ours, and has no fault for that."
        ),
    ] = False,
    thorough: Annotated[bool, typer.Option("--thorough", help="Run every setting and repeat for all steps.")] = False,
    until_end: Annotated[
        bool, typer.Option("--until-end", help="Watch all later steps, however long that takes.")
    ] = False,
    budget: Budget = None,
    baseline: Annotated[str | None, typer.Option(metavar="FILE", help="Accept the faults in this file.")] = None,
    write_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the faults to this file, and do not fail on them.")
    ] = None,
    output_format: OutputFormat = Format.TEXT,
    fresh: Fresh = False,
    network: Network = False,
    unconfined: Unconfined = False,
) -> None:
    """Check the gradients of scripts. Arguments after -- go to each script.

    Exits 0 if all was checked and no fault found, 1 on a fault, 2 on a usage error,
    and 3 if no fault was found but not all was checked.
    """
    from gradsleuth.cli import checking
    from gradsleuth.cli.options import Options

    if baseline and write_baseline:
        raise InputError("--write-baseline accepts every fault, so it cannot go with --baseline.")
    keys: dict[str, object] = {"ignore": ignore, "max_steps": max_steps, "fail_on": fail_on, "budget": budget}
    keys |= {"allow_unseeded": allow_unseeded or None, "thorough": thorough or None, "until_end": until_end or None}
    keys |= {"only": only, "baseline": baseline} | _permissions(unconfined, network)
    options = Options(scripts or [], context.obj, module, out, config, python, profile, cores, fresh, keys)
    options.output_format, options.write_baseline = output_format, write_baseline
    raise typer.Exit(checking.run(options))


@app.command()
def compare(
    old: Annotated[str, typer.Argument(help="The reference: a script, or a quoted script with its arguments.")],
    new: Annotated[str, typer.Argument(help="The script that should agree with it.")],
    python: Annotated[list[str] | None, typer.Option(help="The Python for both. Give it twice for one each.")] = None,
    out: Annotated[Path | None, typer.Option(help="The result folder.", show_default="gradsleuth-results")] = None,
    config: ConfigFile = None,
    profile: Profile = None,
    cores: Cores = None,
    max_steps: MaxSteps = None,
    budget: Budget = None,
    output_format: OutputFormat = Format.TEXT,
    fresh: Fresh = False,
    network: Network = False,
    unconfined: Unconfined = False,
) -> None:
    """Name the first step and line at which two programs part.

    Exits 0 if they agree, 1 if they part, and 3 if they could not be compared.
    """
    from gradsleuth.cli import comparing
    from gradsleuth.cli.options import Options

    keys = {"max_steps": max_steps, "budget": budget} | _permissions(unconfined, network)
    options = Options([], out=out, config=config, profile=profile, cores=cores, fresh=fresh, keys=keys)
    options.output_format = output_format
    raise typer.Exit(comparing.run(old, new, python or [], options))


@app.command(options_metavar="[OPTIONS] [-- ARGS]")
def bisect(
    context: typer.Context,
    script: Annotated[str | None, typer.Argument(help="A script or a notebook.")] = None,
    git: Annotated[str | None, typer.Option(metavar="OLD..NEW", help="Search these commits.")] = None,
    tensorflow: Annotated[str | None, typer.Option(metavar="OLD..NEW", help="Search these releases.")] = None,
    module: Module = None,
    out: Annotated[Path | None, typer.Option(help="The result folder.", show_default="gradsleuth-bisect")] = None,
    config: ConfigFile = None,
    python: Annotated[str | None, typer.Option(help="With --git, the Python that runs every commit.")] = None,
    requirements: Annotated[
        Path | None,
        typer.Option(help="With --tensorflow, your packages.", show_default="requirements.txt, or pyproject.toml"),
    ] = None,
    profile: Profile = None,
    cores: Cores = None,
    ignore: Ignore = None,
    only: Only = None,
    max_steps: MaxSteps = None,
    fresh: Fresh = False,
    network: Network = False,
    unconfined: Unconfined = False,
) -> None:
    """Find the first commit or TensorFlow release at which a fault appears or goes, or else the gradients part.

    Exits 0 if it was found, and 3 if not.
    """
    from gradsleuth.cli import bisecting
    from gradsleuth.cli.options import Options

    keys = {"ignore": ignore, "only": only, "max_steps": max_steps} | _permissions(unconfined, network)
    options = Options([script] if script else [], context.obj, module, out, config, python, profile, cores, fresh, keys)
    raise typer.Exit(bisecting.run(git, tensorflow, requirements, options))


@app.command()
def survey(
    ops: Annotated[str | None, typer.Option(metavar="A,B", help="Only these ops.", show_default="all")] = None,
    out: Annotated[Path | None, typer.Option(help="The result folder.", show_default="gradsleuth-survey")] = None,
    config: ConfigFile = None,
    python: Annotated[str | None, typer.Option(help="The Python whose TensorFlow is surveyed.")] = None,
    profile: Profile = None,
    cores: Cores = None,
    unconfined: Unconfined = False,
) -> None:
    """Measure which of TensorFlow's own gradients are wrong, or do not repeat. Exits as `check` does."""
    from gradsleuth.cli import surveying
    from gradsleuth.cli.options import Options

    keys = _permissions(unconfined, network=False)
    options = Options([], out=out, config=config, python=python, profile=profile, cores=cores, keys=keys)
    raise typer.Exit(surveying.run(ops, options))


@app.command()
def new(
    name: Annotated[Path, typer.Argument(help="The folder to make.")],
    script: Annotated[Path, typer.Argument(help="The script or notebook to start from.")],
) -> None:
    """Make a scenario folder to edit."""
    from gradsleuth.config import scaffold

    scaffold.create(name, script)
    print(f"Made {name}. Edit {name / 'scenario.yaml'}, then run: gradsleuth check {name}")


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(help="The earlier result folder.")],
    new: Annotated[Path, typer.Argument(help="The later result folder.")],
    out: Annotated[Path | None, typer.Option(help="The HTML page to write.", show_default="NEW/diff.html")] = None,
) -> None:
    """Compare two result folders. Exits 1 when a fault is new."""
    from gradsleuth.aggregation import diff as studies
    from gradsleuth.report import html, terminal
    from gradsleuth.scheduling.folder import ResultFolder

    token_formats.publish()
    # Earlier releases stored secrets in clear.
    difference = secrets.Masker().all_in(studies.compare(ResultFolder(old), ResultFolder(new)))
    page = out or ResultFolder(new).diff_page
    html.write_diff(difference, page)
    terminal.print_diff(difference, str(page))
    raise typer.Exit(int(difference.has_new_faults))


def run(words: list[str]) -> None:
    split = words.index("--") if "--" in words else len(words)
    try:
        app(words[:split], prog_name="gradsleuth", obj=words[split + 1 :])
    except InputError as error:
        token_formats.publish()
        print(f"error: {secrets.mask(str(error))}", file=sys.stderr)
        sys.exit(USAGE_ERROR)
    except OSError as error:
        print(f"error: {error.filename or 'gradsleuth'}: {error.strerror}.", file=sys.stderr)
        sys.exit(USAGE_ERROR)
