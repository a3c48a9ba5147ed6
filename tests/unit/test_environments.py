"""Which Python `current` stands for."""

import os
import sys
import venv
from unittest import mock

import pytest

from gradsleuth.scheduling import environments
from tests.support import write


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    """The choice looks for the package and does not import it, so an empty one will do."""
    top = tmp_path_factory.mktemp("environments")
    for name, file in {"first": "__init__.py", "second": "__init__.py", "uninstalled": "leftover.txt"}.items():
        venv.create(top / name, symlinks=True)
        write(next(top.glob(f"{name}/lib/*/site-packages")), {f"tensorflow/{file}": ""})
    return top


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"VIRTUAL_ENV": "first", "CONDA_PREFIX": "second"}, "first"),
        ({"VIRTUAL_ENV": "uninstalled", "CONDA_PREFIX": "second"}, "second"),
        ({"VIRTUAL_ENV": "deleted", "PATH": "first/bin"}, None),
    ],
)
def test_the_active_environment_comes_first_and_jobs_keep_the_choice(prefixes, variables, chosen):
    expected = str(prefixes / chosen / "bin" / "python") if chosen else sys.executable
    with mock.patch.dict(os.environ, {name: str(prefixes / value) for name, value in variables.items()}, clear=True):
        assert environments.resolve("current", "test").python == expected
        os.environ["VIRTUAL_ENV"] = str(prefixes / "second")
        assert environments.resolve("current", "test").python == expected
