"""An installed copy carries the workflow, works far from the checkout, and leaves TensorFlow as it is."""

import os
import sys
from pathlib import Path

import pytest

from gradsleuth.scheduling.environments import CURRENT_PYTHON
from tests.support import CASES, MINIMAL, NO_CONTROL, ROOT, check, command

UV = Path(sys.executable).with_name("uv")
# No environment is active. And uv compiles nothing, so each process would, unless the first may keep its bytecode.
UNSET = ("VIRTUAL_ENV", "CONDA_PREFIX", CURRENT_PYTHON, "PYTHONDONTWRITEBYTECODE")
BARE = {name: value for name, value in os.environ.items() if name not in UNSET}


def uv(*words):
    process = command(UV, *words, cwd=ROOT)
    assert process.returncode == 0, process.stderr
    return process.stdout


def environment_with(folder, requirement):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, requirement)
    return folder


def tensorflows_in(environment):
    return {line for line in uv("pip", "freeze", "--python", environment).split() if line.startswith("tensorflow")}


def check_with(environment, folder, **variables):
    variables = BARE | {"PATH": os.defpath, "XDG_CACHE_HOME": str(folder / "cache")} | variables
    config, program = MINIMAL + NO_CONTROL + "repeats: 1\n", environment / "bin" / "gradsleuth"
    return check(folder, CASES / "reported" / "c42.py", config=config, program=program, env=variables)


def assert_finds_the_fault(results, version):
    assert (results.process.returncode, results.faults("c42")) == (1, [("none_gradient", "outside_tape", 18)])
    assert set(results.runs.tf_version) == {version}
    assert str(ROOT / "workflow") not in (results.folder / "gradsleuth-data" / "snakemake.log").read_text()


def test_a_wheel_leaves_tensorflow_cpu_as_it_is_and_uses_it(tmp_path):
    environment = environment_with(tmp_path / "an env", "tensorflow-cpu==2.19.1")
    before = tensorflows_in(environment)
    uv("build", "--wheel", "--out-dir", tmp_path)
    uv("pip", "install", "--python", environment, *tmp_path.glob("*.whl"))
    assert tensorflows_in(environment) == before
    assert any(environment.glob("lib/*/site-packages/gradsleuth/bundled/scenarios/nested_tapes/scenario.yaml"))
    assert_finds_the_fault(check_with(environment, tmp_path), "2.19.1")


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """An environment of gradsleuth alone, as pipx makes it."""
    environment = environment_with(tmp_path_factory.mktemp("tool") / "env", f"git+file://{ROOT}")
    assert tensorflows_in(environment) == set()
    return environment


def test_a_tool_from_git_uses_the_active_environment(tool, tmp_path):
    results = check_with(tool, tmp_path, VIRTUAL_ENV=sys.prefix)
    assert_finds_the_fault(results, "2.22.0")
    assert f"Scripts run in {sys.prefix}" in results.process.stderr and not (tmp_path / "cache/gradsleuth").exists()


def test_slurm_names_its_extra(tool, tmp_path):
    process = command(tool / "bin" / "gradsleuth", "check", "a.py", "--profile", "slurm", cwd=tmp_path)
    assert process.returncode == 2 and "'.[slurm]'" in process.stderr


def test_a_build_that_fails_says_what_to_do(tool, tmp_path):
    process = check_with(tool, tmp_path, PIP_NO_INDEX="1").process
    assert process.returncode == 2 and "building tf-2.22 failed" in process.stderr and "--python" in process.stderr
    assert not any(tmp_path.glob("cache/gradsleuth/*/finished"))


@pytest.mark.large
def test_without_any_tensorflow_an_environment_is_built_once(tool, tmp_path):
    first = check_with(tool, tmp_path)
    assert_finds_the_fault(first, "2.22.0")
    second = check_with(tool, tmp_path)
    assert "Building" in first.process.stderr and "Building" not in second.process.stderr
    assert second.process.returncode == 1 and "gradsleuth's own tf-2.22" in second.process.stderr
