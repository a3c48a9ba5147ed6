"""Programs for Keras 2.2.4 on a real TensorFlow 1.15, through `--python`. `test_cases.py` has the other cases."""

import json
import shutil

import pytest

from tests.support import CASES, MINIMAL, ROOT, check, command, needs, write, write_scenario

pytestmark = pytest.mark.slow

FOLDER = CASES / "training" / "keras_2_2"
EXPECTED = {case["file"].removesuffix(".py"): case for case in json.loads((FOLDER / "expected.json").read_text())}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    needs(shutil.which("conda"), "conda on the PATH")
    folder = tmp_path_factory.mktemp("keras_2_2")
    write(folder, {"env.yaml": (ROOT / "envs" / "tf-1.15.yaml").read_text() + "      - Keras==2.2.4\n"})
    made = command("conda", "env", "create", "--quiet", "--prefix", folder / "env", "--file", "env.yaml", cwd=folder)
    assert made.returncode == 0, made.stderr
    write_scenario(folder / "s", {name: (FOLDER / f"{name}.py").read_bytes() for name in EXPECTED})
    config = MINIMAL.replace("seed: none", "seed: 0") + "repeats: 1\ncold_control: off\n"
    return check(folder, "s", "--python", folder / "env" / "bin" / "python", config=config)


@pytest.mark.parametrize("name", EXPECTED)
def test_the_finding_is_on_the_line_of_the_layer_or_of_compile(results, name):
    case, faults = EXPECTED[name], results.faults(name)
    assert [fault[:2] for fault in faults] == [(symptom, case["cause"]) for symptom in case["symptoms"]]
    assert all(line in case["lines"] for _, _, line in faults)
    assert results.script(name)["reason"] is None
