"""The verdict in words, and its length in a terminal."""

import pytest

from gradsleuth.report import terminal
from gradsleuth.report.unified_diff import diff_lines
from gradsleuth.results import summary
from gradsleuth.results.findings import Agreement, Finding, Findings, Learning, ScriptResult, Unchecked
from gradsleuth.scheduling.folder import ResultFolder


def script(variant="train", **fields):
    return ScriptResult(
        **{"scenario": "s", "variant": variant, "path": "a.py", "status": "checked", "findings": []} | fields
    )


def note(symptom, op=None):
    return Finding(symptom=symptom, cause="unknown", severity="note", message=f"about {symptom}", op=op)


def test_a_healthy_script_takes_six_lines_however_many_routine_notes_and_loops_it_has(tmp_path, capsys):
    notes = [*(note("gpu_risk", op) for op in "ABCD"), note("rounding"), note("run_to_run"), note("broadcast")]
    loop = Learning(file="a.py", line=3, first_loss=2, last_loss=1, verdict="falls", steps=50)
    healthy = script(findings=notes, learning=[loop] * 3, scope="Checked steps 1 to 50.")
    folder = ResultFolder(tmp_path)
    folder.findings.write_text(Findings(scripts=[healthy]).model_dump_json())
    terminal.print_summary(folder, brief=False)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6 and lines[0] == "s/train  no fault found" and "falls from 2 to 1" in lines[1]
    assert [line for line in lines if "about" in line or "GPU" in line] == [
        "  note  about broadcast",
        "On a GPU, these ops may vary between runs (predicted, not measured): A, B, C, D.",
    ]


def test_a_pair_that_was_not_compared_is_no_all_clear():
    new = script("new", status="partly_checked", agreement=Agreement(reference="old", verdict="not_compared"))
    assert summary.headline([script("old"), new]) == "new could not be compared with old"


@pytest.mark.parametrize(("lines", "expected"), [((4,), "line 4"), ((4, 9), "lines 4, 9")])
def test_gaps_that_differ_in_their_line_are_said_once(lines, expected):
    gaps = [Unchecked(what="gradients", reason=f"the branch on line {line} was not reached") for line in lines]
    assert summary.gaps(script(status="partly_checked", unchecked=gaps)) == [
        f"the branch on {expected} was not reached"
    ]


def test_a_removed_line_that_looks_like_a_header_stays_in_its_patch():
    diff = "--- a/a.py\n+++ b/a.py\n@@ -3,2 +3,2 @@\n x = 1\r\n--- y\n+++ y\n\\ No newline at end of file\n"
    assert list(diff_lines(diff)) == [
        ("place", "a.py, from line 3:"),
        ("", " x = 1"),
        ("removed", "--- y"),
        ("added", "+++ y"),
    ]
