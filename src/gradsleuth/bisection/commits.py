"""The commits of a range, and a copy of the project at each."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from gradsleuth.bisection import hunks
from gradsleuth.bisection.answer import Kind, Point
from gradsleuth.bisection.git import GitError, git, listed, repository_variables
from gradsleuth.bisection.history import Setup, Unusable
from gradsleuth.config import scenario
from gradsleuth.config.errors import InputError
from gradsleuth.runner import scratch, zones
from gradsleuth.scheduling import environments

MAX_COMMITS = 20_000
# Where a Python imports from: its path, and the projects that are installed in editable mode.
_IMPORT_FOLDERS = """
import glob, json, sys
from urllib.parse import unquote, urlparse
files = [file for folder in sys.path[1:] for file in glob.glob(glob.escape(folder) + "/*.dist-info/direct_url.json")]
origins = [one for one in (json.load(open(file)) for file in files) if one.get("dir_info", {}).get("editable")]
own = [folder for folder in sys.path[1:] if not folder.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib"))]
print(json.dumps([own, [unquote(urlparse(one["url"]).path) for one in origins]]))
"""


class Commits:
    """Only those that descend from OLD count. A branch that forked before it is judged at its merge."""

    kind: Kind = "commit"

    def __init__(self, old: str, new: str, script: Path, python: str, copies: Path) -> None:
        self._script = script.parent.resolve() / script.name
        self.root = _top_of(self._script.parent, Path.cwd())
        self._copies = copies.resolve()
        self.copy = self._copies / self.root.name  # Each commit has the same path, so that its findings compare.
        start, end = self._hash_of(old), self._hash_of(new)
        lines = self._log("--no-walk", start) + self._log("--ancestry-path", f"{start}..{end}")
        if len(lines) == 1:
            raise InputError(f"--git: '{new}' does not come after '{old}'.")
        if len(lines) > MAX_COMMITS + 1:
            raise InputError(f"--git: more than the limit of {MAX_COMMITS:,} commits. Give a shorter range.")
        rows = [line.encode(errors="replace").decode().split("\0") for line in lines]
        index = {row[0]: number for number, row in enumerate(rows)}
        self.points = [Point(id=row[0], name=row[0][:8], author=row[2], date=row[3], title=row[4]) for row in rows]
        self.parents = [[index[parent] for parent in row[1].split() if parent in index] for row in rows]
        self._imports = self._import_folders(python)

    def _hash_of(self, name: str) -> str:
        try:
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except GitError:
            raise InputError(f"--git: no commit '{name}' in {self.root}. A shallow clone may lack it.") from None

    def _log(self, *words: str) -> list[str]:
        shape = ["--topo-order", "--reverse", "--date=short", "--format=%H%x00%P%x00%an%x00%ad%x00%s"]
        text = git(self.root, "rev-list", *shape, f"--max-count={MAX_COMMITS + 1}", *words, "--")
        return [line for line in text.split("\n") if "\0" in line]

    def _import_folders(self, python: str) -> list[Path]:
        """Those in the user's checkout. Through `pip install -e`, every commit would import today's code."""
        answer = subprocess.run([python, "-c", _IMPORT_FOLDERS], capture_output=True, text=True).stdout
        on_path, editable = (list(map(zones.resolved, folders)) for folders in json.loads(answer or "[[], []]"))
        own = [one for one in on_path if one.is_relative_to(self.root) and not zones.is_installed(str(one))]
        by_a_finder = (one for one in editable if not any(folder.is_relative_to(one) for folder in own))
        folders = own + [one for one in by_a_finder if one.is_relative_to(self.root)]
        return [folder for folder in folders if folder != environments.PACKAGE.parent]  # gradsleuth stays today's.

    def in_copy(self, path: Path) -> Path:
        return self.copy / path.relative_to(self.root) if path.is_relative_to(self.root) else path

    @property
    def script_folder(self) -> Path:
        return self.in_copy(self._script.parent)

    def todays_files(self, paths: set[Path]) -> list[str]:
        """Those of the paths that are tracked files of the user's own checkout."""
        return [name for name in listed(self.root, "ls-files") if self.root / name in paths]

    @contextlib.contextmanager
    def prepared(self, point: Point, edits: Sequence[hunks.Edit] = ()) -> Iterator[Setup]:
        """The copy is removed again, because it is large and its secrets are not masked."""
        scratch.remove(self._copies)
        try:
            self._copies.mkdir(parents=True)
            (self._copies / ".gitignore").write_text("*\n")
            try:
                self._clone(self.root, point.id, self.copy)
                if any(edit.is_of_a_submodule for edit in edits):
                    raise Unusable("a submodule's change cannot be applied alone")
                if edits:
                    git(self.copy, "apply", "--whitespace=nowarn", given=os.fsencode(hunks.patch_of(list(edits))))
            except GitError as error:
                raise Unusable(f"git could not make a copy: {error}") from None
            script, folder = self.in_copy(self._script), self.in_copy(Path.cwd())
            if not (script.exists() or script.name.startswith(scenario.MODULE)):
                raise Unusable(f"it has no {self._script.relative_to(self.root)}")
            folder.mkdir(parents=True, exist_ok=True)
            variables = {name: value for name, value in os.environ.items() if name not in repository_variables()}
            if self._imports:
                given = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
                folders = [*map(zones.resolved, given), *self._imports]
                variables["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(str(self.in_copy(one)) for one in folders))
            yield Setup(script, folder, variables=variables)
        finally:
            scratch.remove(self._copies)

    def _clone(self, source: Path, commit: str, target: Path) -> None:
        """It borrows the objects of `source`, and is a repository, since a script may ask git for its commit."""
        git(source, "clone", "--quiet", "--shared", "--no-checkout", str(source), str(target))
        git(target, "checkout", "--quiet", "--detach", commit)
        for entry in listed(target, "ls-tree", "-r", commit):
            about, name = entry.split("\t", 1)
            if about.startswith("160000 ") and (source / name / ".git").exists():
                self._clone(source / name, about.split()[2], target / name)
        for name in listed(source, "ls-files", "--others", "--directory"):
            self._lend(source / name, target / name)

    def _lend(self, source: Path, target: Path) -> None:
        """What git does not track, such as data, is the same for every commit."""
        leaves_the_copy = not target.parent.resolve().is_relative_to(self.copy)  # By a link that the commit has.
        if source == self._copies or source.name in ("__pycache__", ".git") or leaves_the_copy:
            return
        holds_ours = any(path.is_relative_to(source) for path in (self._script, self._copies, Path.cwd()))
        if source.is_dir() and not source.is_symlink() and (holds_ours or target.is_dir()):
            for child in source.iterdir():
                self._lend(child, target / child.name)
        elif not os.path.lexists(target):
            with contextlib.suppress(FileExistsError, NotADirectoryError):  # The commit has a file for its folder.
                target.parent.mkdir(parents=True, exist_ok=True)
                if source == self._script:  # A link would import from beside its target.
                    shutil.copyfile(source, target)
                else:
                    target.symlink_to(source)


def _top_of(*folders: Path) -> Path:
    """Of the first that is in a repository."""
    if not shutil.which("git"):
        raise InputError("--git: `git` is not on the PATH.")
    problem = None
    for folder in folders:
        try:
            return Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        except GitError as error:
            problem = problem or f"--git: {folder}: {error}."
    raise InputError(problem)
