"""Runs git, so that it only reads the user's repository."""

import functools
import os
import subprocess
from pathlib import Path


class GitError(Exception):
    pass


def git(folder: Path, *words: str, given: bytes = b"") -> str:
    # In a hook, GIT_DIR and the like are set, and would turn a command in a copy on the user's repository.
    variables = {name: value for name, value in os.environ.items() if name not in repository_variables()}
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1", "GIT_TERMINAL_PROMPT": "0"}
    settings = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false"]
    done = subprocess.run(["git", *settings, *words], cwd=folder, env=variables, input=given, capture_output=True)
    if done.returncode:
        raise GitError(" ".join(done.stderr.decode(errors="replace").split()).removeprefix("fatal: ").rstrip("."))
    return os.fsdecode(done.stdout)


def listed(folder: Path, command: str, *words: str) -> list[str]:
    return git(folder, command, "-z", *words).split("\0")[:-1]


@functools.cache
def repository_variables() -> list[str]:
    return subprocess.run(["git", "rev-parse", "--local-env-vars"], capture_output=True, text=True).stdout.split()
