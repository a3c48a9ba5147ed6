"""Tries each script's sandbox before the first run, to tell the user what this machine cannot protect."""

import json
import os

from gradsleuth.records import Script
from gradsleuth.runner import scratch
from gradsleuth.runner.sandbox import overlay
from gradsleuth.runner.sandbox.confinement import Sandbox
from gradsleuth.scheduling.study import Study

_MOST_TRIED = 50


def warnings(study: Study) -> list[str]:
    if study.folder.report.exists():  # It is up to date, so nothing will run.
        return []
    by_folder = {os.path.dirname(script.path): script for slug in study.scenarios for script in study.scripts(slug)}
    trials = [_trial(script) for script in list(by_folder.values())[:_MOST_TRIED]]
    read_only, unprotected = (sorted({folder for trial in trials for folder in trial[part]}) for part in (0, 1))
    lines = []
    if unprotected:
        lines.append(
            f"warning: not protected: {', '.join(unprotected)}. This machine allows neither an overlay nor Landlock "
            "there, so a script's writes by absolute path or from a subprocess can change your real files."
        )
    if read_only:
        lines.append(
            f"note: this machine allows no overlay on {', '.join(read_only)}. "
            "Writes that cannot be sent to a scratch folder are refused there."
        )
    return lines


def _trial(script: Script) -> list[list[str]]:
    """The folders that would be read-only, and those that would be unprotected."""
    overlay.is_allowed()  # Asked once for all forks.
    with scratch.folder() as folder:
        pid = os.fork()
        if pid == 0:
            try:
                sandbox = Sandbox(script, folder)
                (folder / "trial").write_text(json.dumps([sandbox.read_only, sandbox.unprotected], default=str))
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        # If there is no answer, the runs fail in the same way before the script starts, and say why.
        return json.loads((folder / "trial").read_text()) if (folder / "trial").exists() else [[], []]
