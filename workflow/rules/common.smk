import shlex
import sys

from gradsleuth.plan import code, scheduling
from gradsleuth.plan.environments import WORKFLOW
from gradsleuth.plan.errors import InputError
from gradsleuth.report import ending

try:
    study = scheduling.study_of(workflow)
except InputError as error:
    ending.refuse(error)

folder = study.folder
jobs = scheduling.Jobs(study, workflow.resource_settings.cores or 1)


def stage(name):
    """The command for a step in our own Python. `script:` would be slower, and breaks on a space in a path."""
    script = WORKFLOW / "workflow" / "scripts" / f"{name}.py"
    return shlex.join([sys.executable, str(script)])


wildcard_constraints:
    scenario="[^/]+",
    place="[^/]+",
    shard=r"\d+",
