"""`gradsleuth bisect`: checks a script at some points of a history, each in a result folder of its own."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator
from pathlib import Path

from gradsleuth.bisection import releases
from gradsleuth.bisection.bisector import Bisector
from gradsleuth.bisection.commits import Commits
from gradsleuth.bisection.history import Checked, History, Setup, Unusable
from gradsleuth.cli import checking
from gradsleuth.cli.options import Options
from gradsleuth.config import scenario, token_formats
from gradsleuth.config.axes import device_kind
from gradsleuth.config.errors import InputError
from gradsleuth.config.schema import Config
from gradsleuth.config.yaml_file import Document
from gradsleuth.records import secrets
from gradsleuth.records.store import write_atomically
from gradsleuth.report import bisect
from gradsleuth.runner import stamps
from gradsleuth.runner.reads import reuse
from gradsleuth.scheduling import environments
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import Study

_NOT_FOUND = 3


def run(git: str | None, tensorflow: str | None, requirements: Path | None, options: Options) -> int:
    if (git is None) == (tensorflow is None):
        raise InputError("give either --git OLD..NEW or --tensorflow OLD..NEW.")
    if tensorflow is not None and options.python:
        raise InputError("--python: with --tensorflow, each release gets a Python of its own.")
    if git is not None and requirements:
        raise InputError("--requirements is for --tensorflow. With --git, all commits run in one environment.")
    token_formats.publish()
    folder = ResultFolder(Path(os.path.expanduser(options.out or "gradsleuth-bisect")))
    if options.profile:
        options.profile = str(checking.find_profile(options.profile))
    document = options.document(checking.is_for_a_cluster(options))
    if tensorflow is not None and ("matrix", "device") not in document.places:
        document = document.overlaid(Document({"matrix": {"device": ["cpu"]}}))  # CUDA adds gigabytes to each release.
    config = document.validate(Config)
    script, *others = scenario.locate(config.scenarios, "bisect")
    if others or script.is_dir():
        raise InputError("bisect: name one script or notebook, or a module after -m.")
    scenario.discover([str(script)], config.args, "bisect")  # It refuses what is no script.
    history: History
    if git is not None:
        old, new = _ends(git, "--git")
        python = environments.resolve(config.axes["env"][0], document.place(("matrix", "env"))).python
        history = Commits(old, new or "HEAD", script, python, folder.checkouts)
    else:
        if requirements and not requirements.is_file():
            raise InputError(f"--requirements: no file at '{requirements}'.")
        with_cuda = any(device_kind(device) == "gpu" for device in config.axes["device"])
        own = requirements or releases.requirements_in(Path.cwd())
        history = releases.Releases(*_ends(str(tensorflow), "--tensorflow"), script, own, with_cuda)
    folder.claim_for_a_bisection()
    # A baseline would hide the fault, and a budget is for one check.
    values = checking.from_anywhere(config) | {"patches": False, "baseline": "", "budget": None}
    checker = _Checker(options, Document(values, document.places), folder.data.absolute() / "checks")
    name = os.path.relpath(script)
    answer = Bisector(history, name, checker.check, bisect.print_point).run()
    for point in answer.checked:
        point.report = point.report and os.path.relpath(point.report, folder.root)
    secrets.Masker().all_in(answer)
    write_atomically(folder.bisection, answer.model_dump_json(indent=1) + "\n")
    write_atomically(folder.report, bisect.page(answer))
    bisect.print_answer(answer, folder.report)
    return 0 if answer.first else _NOT_FOUND


def _ends(text: str, flag: str) -> tuple[str, str]:
    old, dots, new = (part.strip() for part in text.partition(".."))
    if not (old and dots) or new.startswith("."):
        raise InputError(f"{flag}: expected OLD..NEW, with two dots, and not '{text}'.")
    return old, new


@dataclasses.dataclass
class _Checker:
    """Every point is checked under the config that the user has today."""

    options: Options
    document: Document
    folder: Path
    has_run: bool = False

    def check(self, setup: Setup, name: str) -> Checked:
        own = {"scenarios": [str(setup.script)], "results": str(self.folder / name)}
        document = self.document.overlaid(Document(own | ({"matrix": {"env": [setup.python]}} if setup.python else {})))
        with _as_if_given_in(setup), contextlib.redirect_stdout(io.StringIO()):
            try:
                outcome = checking.check(self.options, document)
            except InputError as error:
                if not self.has_run:  # Then the fault is in the command, and not in this point.
                    raise
                raise Unusable(str(error).rstrip(".")) from None
            self.has_run = True
            if not outcome.findings:
                raise Unusable("the workflow failed")
            return Checked(outcome.study.folder, outcome.findings.scripts[0], set(_files_read(outcome.study)))


@contextlib.contextmanager
def _as_if_given_in(setup: Setup) -> Iterator[None]:
    """A check also leaves variables of its own, which must not reach the next."""
    before = os.environ.copy()
    try:
        os.environ.clear()
        os.environ.update(setup.variables | {"PWD": str(setup.folder)})
        with contextlib.chdir(setup.folder):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _files_read(study: Study) -> Iterator[Path]:
    (slug,) = study.scenarios
    (script,) = study.scripts(slug)
    yield Path(script.path)
    yield from (Path(os.path.normpath(Path(script.path).parent / file)) for file in script.files)
    for _, reads in reuse.stored_reads(study.folder.scenario(slug), script.revision):
        for kind, name, _ in reads or []:
            if kind == stamps.TREE:  # The kernel did not tell which of these.
                yield from Path(name).rglob("*")
            elif kind != stamps.VARIABLE:
                yield Path(name)
