import os
import shlex
import sys

from gradsleuth.scheduling import code
from gradsleuth.scheduling import snakemake_jobs
from gradsleuth.scheduling.environments import WORKFLOW
from gradsleuth.scheduling.study import LAUNCH_FOLDER
from gradsleuth.config.errors import InputError
from gradsleuth.report import chatter, ending

try:
    study = snakemake_jobs.study_of(workflow)
except InputError as error:
    ending.refuse(error)

folder = study.folder
jobs = snakemake_jobs.Jobs(study, workflow.resource_settings.cores or 1)
if LAUNCH_FOLDER not in os.environ:  # `gradsleuth check` logs it all.
    chatter.keep_in_the_log(workflow, lambda: ending.summarise_at_exit(folder))


def stage(name):
    """The command for a step in our own Python. `script:` would be slower, and breaks on a space in a path."""
    script = WORKFLOW / "workflow" / "scripts" / f"{name}.py"
    return shlex.join([sys.executable, str(script)])


wildcard_constraints:
    scenario="[^/]+",
    place="[^/]+",
    shard=r"\d+",
