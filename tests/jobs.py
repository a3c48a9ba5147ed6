"""Does the runs of a study with the real worker, but without Snakemake, the diagnosis or the control runs."""

import contextlib
import subprocess
import sys
from dataclasses import dataclass

import pytest

from gradsleuth.config import yaml_file
from gradsleuth.results.stored import StoredScenario
from gradsleuth.runner import stamps
from gradsleuth.scheduling import invalidation
from gradsleuth.scheduling.snakemake_jobs import LAUNCHER
from gradsleuth.scheduling.study import LAUNCH_FOLDER, Study
from tests import machines
from tests.support import MINIMAL


@dataclass
class Done:
    runs: dict  # By variant.
    outcome: invalidation.Invalidation


@contextlib.contextmanager
def started(top, target, launch="", config="start: cold", machine=None, **variables):
    """`top` holds all: the project, the results, a home and the temporary files. Cold runs need no TensorFlow."""
    for folder in ("home", "tmp"):
        (top / folder).mkdir(exist_ok=True)
    variables |= {"HOME": str(top / "home"), "TMPDIR": str(top / "tmp"), LAUNCH_FOLDER: str(top / launch)}
    text = f"{MINIMAL}repeats: 1\ncold_control: off\nresults: '{top}/out'\nscenarios: '{top / target}'\n{config}"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (variables | {stamps.DIGESTS: ""}).items():
            patch.setenv(name, value)
        study = Study(yaml_file.parse(text, "study.yaml"))
        done = invalidation.prepare(study)
        (slug,) = study.scenarios
        plan, file = study.plan(slug), study.folder.scenario(slug) / "plan.json"
        file.write_text(plan.model_dump_json())
        if machine:
            machines.hand_over(top, machine[0])
        words = [sys.executable, LAUNCHER, "run", file, plan.runs[0].job, file.with_name("done"), "2", "1"]
        words = [*(machines.prefix(*machine) if machine else []), *words]
        with subprocess.Popen(words, cwd=top, stderr=subprocess.PIPE, start_new_session=True) as job:
            yield job, file, done


def run(top, *args, **kwargs):
    with started(top, *args, **kwargs) as (job, file, done):
        errors = job.communicate()[1]
    assert job.returncode == 0, errors.decode()
    assert list((top / "tmp").iterdir()) == []
    return Done({variant: rows[0].run for variant, rows in StoredScenario(file).rows.items()}, done)
