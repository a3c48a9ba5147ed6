"""Git repositories to bisect."""

import subprocess

from tests.support import write


def git(folder, *words):
    settings = ["-c", "user.name=A. Tester", "-c", "user.email=tester@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files, subject="Edit"):
    if not (write(folder, files) / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", *files)
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD").strip()


def state_of(folder):
    """Every file, those of git too, with its time of change."""
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*") if file.is_file()}
