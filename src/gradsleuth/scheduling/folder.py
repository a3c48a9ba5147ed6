"""The layout of a result folder, who owns it, and who may write to it now."""

import contextlib
import errno
import fcntl
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.config.errors import InputError
from gradsleuth.records import FORMAT
from gradsleuth.records.store import write_atomically
from gradsleuth.runner.stamps import DATA_FOLDER

PATCH_FILES = "*--*--*-??????.patch"  # Named after findings. Others in their folder are the user's.
_LOCK_HELD = "GRADSLEUTH_HOLDS_LOCK"
_STARTS_OF_FINDINGS = (b'{"format":1,"scripts":[{"scenario":', b'{"format":1,"symptoms":["none_gradient",')


@dataclass(frozen=True)
class ResultFolder:
    """The paths of a study's results.

    The user may name any folder, so only the files named here are ours, and only once `claim` has marked the folder.
    """

    root: Path

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def diff_page(self) -> Path:
        return self.root / "diff.html"

    @property
    def bisection(self) -> Path:
        return self.root / "bisect.json"

    @property
    def checkouts(self) -> Path:
        """Not under `data`, because what a run reads there is not noted."""
        return self.root / "gradsleuth-checkouts"

    @property
    def runs(self) -> Path:
        return self.root / "runs.csv"

    @property
    def survey(self) -> Path:
        return self.root / "survey.csv"

    @property
    def has_survey(self) -> bool:
        """A file of that name may also be the user's."""
        with contextlib.suppress(OSError), self.survey.open("rb") as table:
            return table.readline().startswith(b"op,input,dtype,order,env,")
        return False

    @property
    def findings(self) -> Path:
        return self.root / "findings.json"

    @property
    def reproducers(self) -> Path:
        return self.root / "reproducers"

    @property
    def patches(self) -> Path:
        return self.root / "patches"

    @property
    def data(self) -> Path:
        return self.root / DATA_FOLDER

    @property
    def details(self) -> Path:
        return self.data / "details.json"

    @property
    def _format_file(self) -> Path:
        return self.data / "format"

    def scenario(self, slug: str) -> Path:
        return self.data / "scenarios" / slug

    @property
    def _format(self) -> str | None:
        """None if the file is missing or cut."""
        text = self._format_file.read_text(errors="replace").strip() if self._format_file.is_file() else ""
        return text if text.isdigit() else None

    def _looks_ours(self) -> bool:
        """Any one of these will do, because a damaged folder lacks some."""
        if self._format_file.is_file() or any(self.data.glob("scenarios/*/plan.json")):
            return True
        with contextlib.suppress(OSError), self.findings.open("rb") as findings:
            return b"".join(findings.read(100).split()).startswith(_STARTS_OF_FINDINGS)
        return False

    def check_readable(self) -> None:
        if not self._looks_ours():
            raise InputError(f"{self.root}: not a gradsleuth result folder: {self._format_file} is missing.")
        if self._format not in (None, str(FORMAT)):
            raise InputError(
                f"{self._format_file}: format {self._format} needs a newer gradsleuth; this reads {FORMAT}."
            )

    def check_ours(self) -> None:
        taken = [path for path in (self.report, self.runs, self.findings, self.reproducers) if os.path.lexists(path)]
        if self.data.is_dir() and any(
            not entry.name.startswith((".format", "format", "lock")) for entry in self.data.iterdir()
        ):
            taken.append(self.data)
        # Asked last, because another command may have claimed the folder while we looked.
        if self._looks_ours():
            self.check_readable()
        elif taken:
            raise InputError(f"{taken[0]}: this is not ours, and would be overwritten. Choose another result folder.")

    def _hide_from_git(self, more_files: tuple[Path, ...]) -> None:
        """Names our own files only, and never changes a `.gitignore`, because the folder may be the user's."""
        ignore = self.root / ".gitignore"
        if os.path.lexists(ignore):
            return
        ours = [self.report, self.findings, self.runs, self.reproducers, self.data, *more_files]
        if self.has_survey or not self.survey.exists():
            ours.append(self.survey)
        if self._looks_ours() or not self.diff_page.exists():
            ours.append(self.diff_page)
        if not (self.root / ".git").exists():  # At the top of a repository, the user will add to this file.
            ours.append(ignore)
        names = [*(path.name for path in ours), f"{self.patches.name}/{PATCH_FILES}"]
        write_atomically(ignore, "# The results of gradsleuth.\n" + "".join(f"/{name}\n" for name in names))

    def claim_for_a_bisection(self) -> None:
        mark = self.data / "bisection"
        others = (self.findings,) if mark.exists() else (self.findings, self.bisection, self.checkouts)
        if taken := next(filter(os.path.lexists, others), None):
            raise InputError(f"{taken}: this is not from `bisect`. Choose another result folder.")
        self.claim(self.bisection)
        mark.touch()
        for stale in (self.bisection, self.report):  # An earlier answer must not pass for this one's.
            stale.unlink(missing_ok=True)

    def claim(self, *more_files: Path) -> None:
        """Make the folder ours, and keep other commands out until this process ends.

        The kernel drops the lock with the process, so nobody has to unlock after a kill.
        """
        self.check_ours()
        if os.environ.get(_LOCK_HELD) == str(self.data.resolve()):
            return  # `gradsleuth check` took it before it started Snakemake.
        try:
            self._hide_from_git(more_files)
            if self._format is None:
                write_atomically(self._format_file, f"{FORMAT}\n")
            if not (self.data / ".gitignore").exists():  # For when the one above is the user's.
                write_atomically(self.data / ".gitignore", "*\n")
            lock = os.open(self.data / "lock", os.O_RDWR | os.O_CREAT)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another command that is using {self.root} ...", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise InputError(f"{self.root}: this file system has no `flock`. Put the results on another.") from None
            raise InputError(f"{self.root}: cannot write results here: {error.strerror}.") from None
        os.environ[_LOCK_HELD] = str(self.data.resolve())
