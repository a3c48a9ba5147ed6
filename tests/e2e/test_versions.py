"""The reports on a real TensorFlow 1.15, built by conda, beside the current one."""

import json
import shutil

import pytest

from tests.support import (
    CASES,
    MINIMAL,
    NO_CONTROL,
    ROOT,
    SNAKEMAKE,
    Results,
    check,
    command,
    needs,
    write,
    write_scenario,
)

GONE = "import tensorflow as tf\ntf.config.experimental.enable_op_determinism()\n"
REPORTS = ("nested_tapes", "reinitialised_weights")
KERAS_2_2 = CASES / "training" / "keras_2_2"
EXPECTED = {case["file"].removesuffix(".py"): case for case in json.loads((KERAS_2_2 / "expected.json").read_text())}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    needs(shutil.which("conda"), "conda on the PATH")
    folder = tmp_path_factory.mktemp("versions")
    eager = (CASES / "reported" / "c19.py").read_text().replace("\n\n", "\ntf.compat.v1.enable_eager_execution()\n", 1)
    reports = {name: (ROOT / "scenarios" / name / "reported.py").read_text() for name in REPORTS}
    write_scenario(folder / "s", {"gone": GONE, "c19": eager, **reports})
    matrix = "{env: [1.15, current], seed: [0, none], device: cpu, mode: [as_written, session, xla], threads: default}"
    config = f"scenarios: {folder}/s\nresults: {folder}/out\nmatrix: {matrix}\ncross: [env, seed]\npatches: off\n"
    write(folder, {"study.yaml": config})
    process = command(SNAKEMAKE, "--cores", "all", "--sdm", "conda", "--configfile", folder / "study.yaml", cwd=ROOT)
    assert process.returncode == 0, process.stderr
    return Results(folder / "out", process)


@pytest.fixture(scope="module")
def on_keras_2_2(results, tmp_path_factory):
    """Through `--python`, in a virtual environment on top of the one that Snakemake has built."""
    folder, wanted = tmp_path_factory.mktemp("keras_2_2"), (ROOT / "envs" / "tf-1.15.yaml").read_text()
    built = next(file for file in (ROOT / ".snakemake" / "conda").glob("*.yaml") if file.read_text() == wanted)
    python = folder / "env" / "bin" / "python"
    for words in (
        (built.with_suffix("") / "bin" / "python", "-m", "venv", "--system-site-packages", "--without-pip", "env"),
        (python, "-m", "pip", "install", "Keras==2.2.4"),
    ):
        step = command(*words, cwd=folder)
        assert step.returncode == 0, step.stderr
    write_scenario(folder / "s", {name: (KERAS_2_2 / f"{name}.py").read_bytes() for name in EXPECTED})
    config = MINIMAL.replace("seed: none", "seed: 0") + "repeats: 1\n" + NO_CONTROL
    return check(folder, "s", "--python", python, config=config)


def timeline(results, variant):
    return {version["env"]: version["faults"] for version in results.script(variant)["timeline"]}


def test_the_old_version_really_ran(results):
    rows = results.rows("c19", env="tf-1.15", outcome="ok")
    assert (set(rows.tf_version), {version[:3] for version in rows.python}) == ({"1.15.0"}, {"3.7"})
    assert set(rows.effective_mode) == {"eager", "session"}


def test_faults_are_diagnosed_on_each_version(results):
    assert timeline(results, "nested_tapes") == {env: {"none_gradient": ""} for env in ("tf-1.15", "current")}
    assert [cause for _, cause, _ in results.faults("nested_tapes")] == ["weight_copy"]
    assert all("wrong_gradient" in faults for faults in timeline(results, "c19").values())


def test_the_timeline_says_between_which_versions_a_fault_changed(results):
    variant = "reinitialised_weights"
    resets = {env: faults["weights_reset"] for env, faults in timeline(results, variant).items()}
    assert resets == {"tf-1.15": "gradients change after each reset", "current": "gradients repeat after each reset"}
    (change,) = results.script(variant)["version_changes"]
    assert "between 1.15.0 and 2." in change and "between 1.15.0 and 2." in (results.folder / "report.html").read_text()
    assert not results.findings(variant, symptom="mismatch")


def test_what_a_version_lacks_is_skipped_and_a_missing_api_is_an_error(results):
    assert set(results.rows("c19", mode="xla").reason) == {"TensorFlow 1.15 has no jit_compile"}
    assert set(results.rows("c19", determinism="on").reason) == {"TensorFlow 1.15 has no determinism switch"}
    assert all(
        "enable_op_determinism" in reason for reason in results.rows("gone", env="tf-1.15", outcome="error").reason
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_on_keras_2_2_the_finding_is_on_the_line_of_the_layer_or_of_compile(on_keras_2_2, name):
    case, faults = EXPECTED[name], on_keras_2_2.faults(name)
    assert [fault[:2] for fault in faults] == [(symptom, case["cause"]) for symptom in case["symptoms"]]
    assert all(line in case["lines"] for _, _, line in faults)
    assert on_keras_2_2.script(name)["reason"] is None
