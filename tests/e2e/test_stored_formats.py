"""A result folder of each released format keeps opening. Never regenerate these folders."""

import json
import shutil
import tarfile

import pytest

from gradsleuth.catalogue import SYMPTOMS
from tests.support import CASES, NO_CONTROL, ROOT, Results, check, in_process

FORMAT_1 = ROOT / "tests" / "format_1"
STABLE = ("symptom", "cause", "severity", "op", "file", "line", "cell")


def stable(results):
    (script,) = results.scripts
    return script["status"], [{key: finding[key] for key in STABLE} for finding in script["findings"]]


def assert_diff_finds_no_change(old, new, faults):
    for sides in ((old, new), (new, old)):
        process = in_process("diff", *sides, "--out", new / "diff.html", cwd=new)
        assert process.returncode == 0 and f"0 new, 0 fixed, {faults} unchanged" in process.stdout
        assert "identical" in process.stdout or "changed  " in process.stdout.partition("Faults:")[0]
    return process.stdout


@pytest.fixture
def training(tmp_path):
    """`train.py`, and the result folder of its default check by 4b666e6, with neutral paths and without the report."""
    with tarfile.open(ROOT / "tests" / "format_1_training.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return Results(tmp_path / "gradsleuth-results")


@pytest.mark.quick
def test_stored_runs_and_gradients_are_read_whole(training):
    assert [round(float(value), 6) for value in Results(FORMAT_1).gradients("c16")[0][0]] == [0.25, 0, -0.12]
    rows = training.stored("train").rows["train"]
    assert sorted(row.id for row in rows if row.usable) == sorted(training.rows(outcome="ok").run_id)
    assert max(len(row.observations) for row in rows) == 6
    assert all(values is not None for values in training.gradients("train"))
    assert "identical  the gradient" in assert_diff_finds_no_change(training.folder, training.folder, faults=2)


def test_check_and_diff_open_a_folder_of_8ecbf34(tmp_path):
    shutil.copy(CASES / "reported" / "c16.py", tmp_path)
    shutil.copytree(FORMAT_1, tmp_path / "out")
    old, new = Results(FORMAT_1), check(tmp_path, "c16.py")
    assert stable(old) == stable(new)
    assert set(old.runs.columns) <= set(new.runs.columns) and set(old.runs.run_id) == set(new.runs.run_id)
    assert "not compared" not in assert_diff_finds_no_change(old.folder, new.folder, faults=1)


@pytest.mark.quick
def test_check_and_diff_open_a_folder_of_4b666e6(tmp_path, training):
    shutil.copytree(training.folder, tmp_path / "out")
    new = check(tmp_path, "train.py", config=NO_CONTROL)
    assert new.process.returncode == 1 and "cut or missing" not in new.process.stdout
    assert new.script("train")["status"] == "checked"
    assert new.faults("train") == training.faults("train") and len(new.faults("train")) == 2
    assert set(training.runs.columns) <= set(new.runs.columns)
    assert_diff_finds_no_change(training.folder, new.folder, faults=2)


@pytest.mark.quick
def test_a_symptom_that_the_older_release_could_not_see_is_no_new_fault(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "new")
    findings = json.loads((FORMAT_1 / "findings.json").read_text()) | {"symptoms": list(SYMPTOMS)}
    faults = findings["scripts"][0]["findings"]
    faults.append(faults[0] | {"symptom": "backward_error"})
    (tmp_path / "new" / "findings.json").write_text(json.dumps(findings))
    process = in_process("diff", FORMAT_1, "new", cwd=tmp_path)
    assert process.returncode == 0 and "newly checked: backward_error" in process.stdout
