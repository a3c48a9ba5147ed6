"""The reports on a real TensorFlow 1.15, built by conda, beside the current one."""

import shutil

import pytest

from tests.support import CASES, ROOT, SNAKEMAKE, Results, command, needs, write

GONE = "import tensorflow as tf\ntf.config.experimental.enable_op_determinism()\n"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    needs(shutil.which("conda"), "conda on the PATH")
    eager = (CASES / "reported" / "c19.py").read_text().replace("\n\n", "\ntf.compat.v1.enable_eager_execution()\n", 1)
    folder = write(tmp_path_factory.mktemp("versions"), {"gone.py": GONE, "c19.py": eager})
    scenarios = [f"{ROOT}/scenarios/{name}/reported.py" for name in ("nested_tapes", "reinitialised_weights")] + [
        f"{folder}/*.py"
    ]
    matrix = "{env: [1.15, current], seed: [0, none], device: cpu, mode: [as_written, session, xla], threads: default}"
    write(
        folder, {"study.yaml": f"scenarios: {scenarios}\nresults: {folder}/out\nmatrix: {matrix}\ncross: [env, seed]\n"}
    )
    process = command(SNAKEMAKE, "--cores", "all", "--sdm", "conda", "--configfile", folder / "study.yaml", cwd=ROOT)
    assert process.returncode == 0, process.stderr
    return Results(folder / "out", process)


def timeline(results, variant, scenario=None):
    return {version["env"]: version["faults"] for version in results.script(variant, scenario)["timeline"]}


def test_the_old_version_really_ran(results):
    rows = results.rows("c19", env="tf-1.15", outcome="ok")
    assert (set(rows.tf_version), {version[:3] for version in rows.python}) == ({"1.15.0"}, {"3.7"})
    assert set(rows.effective_mode) == {"eager", "session"}


def test_faults_are_diagnosed_on_each_version(results):
    assert timeline(results, "reported", "nested_tapes/reported") == {
        env: {"none_gradient": ""} for env in ("tf-1.15", "current")
    }
    assert [cause for _, cause, _ in results.faults("reported", "nested_tapes/reported")] == ["weight_copy"]
    assert all("wrong_gradient" in faults for faults in timeline(results, "c19").values())


def test_the_timeline_says_between_which_versions_a_fault_changed(results):
    scenario = "reinitialised_weights/reported"
    resets = {env: faults["weights_reset"] for env, faults in timeline(results, "reported", scenario).items()}
    assert resets == {"tf-1.15": "values change", "current": "values repeat"}
    (change,) = results.script("reported", scenario)["version_changes"]
    assert "between 1.15.0 and 2." in change and "between 1.15.0 and 2." in (results.folder / "report.html").read_text()
    assert not results.findings("reported", scenario, symptom="mismatch")


def test_what_a_version_lacks_is_skipped_and_a_missing_api_is_an_error(results):
    assert set(results.rows("c19", mode="xla").reason) == {"TensorFlow 1.15 has no jit_compile"}
    assert set(results.rows("c19", determinism="on").reason) == {"TensorFlow 1.15 has no determinism switch"}
    assert all(
        "enable_op_determinism" in reason for reason in results.rows("gone", env="tf-1.15", outcome="error").reason
    )
