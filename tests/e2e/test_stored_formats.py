"""A result folder of each released format keeps opening. Never regenerate these folders."""

import json
import shutil

from gradsleuth.catalogue import SYMPTOMS
from tests.support import CASES, GRADSLEUTH, ROOT, Results, check, command

FORMAT_1 = ROOT / "tests" / "format_1"
STABLE = ("symptom", "cause", "severity", "op", "file", "line", "cell")


def stable(results):
    (script,) = results.scripts
    return script["status"], [{key: finding[key] for key in STABLE} for finding in script["findings"]]


def test_format_1_opens_whole_and_agrees_with_a_fresh_study(tmp_path):
    old = Results(FORMAT_1)
    assert [round(float(value), 6) for value in old.gradients("c16")[0][0]] == [0.25, 0, -0.12]
    shutil.copy(CASES / "reported" / "c16.py", tmp_path)
    shutil.copytree(FORMAT_1, tmp_path / "continued")
    fresh, continued = check(tmp_path, "c16.py", out="fresh"), check(tmp_path, "c16.py", out="continued")
    assert stable(old) == stable(fresh) == stable(continued)
    assert set(old.runs.columns) <= set(fresh.runs.columns) and set(old.runs.run_id) == set(fresh.runs.run_id)
    assert json.loads((tmp_path / "continued" / "findings.json").read_text())["scripts"] == fresh.scripts
    for sides in ((FORMAT_1, "fresh"), ("fresh", FORMAT_1)):
        process = command(GRADSLEUTH, "diff", *sides, "--out", "diff.html", cwd=tmp_path)
        assert process.returncode == 0 and "0 new, 0 fixed, 1 unchanged" in process.stdout
        assert "not compared" not in process.stdout


def test_a_symptom_that_the_older_release_could_not_see_is_no_new_fault(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "new")
    findings = json.loads((FORMAT_1 / "findings.json").read_text()) | {"symptoms": list(SYMPTOMS)}
    faults = findings["scripts"][0]["findings"]
    faults.append(faults[0] | {"symptom": "backward_error"})
    (tmp_path / "new" / "findings.json").write_text(json.dumps(findings))
    process = command(GRADSLEUTH, "diff", FORMAT_1, "new", cwd=tmp_path)
    assert process.returncode == 0 and "newly checked: backward_error" in process.stdout
