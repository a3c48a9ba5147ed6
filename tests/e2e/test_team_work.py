"""`bisect`, and a check as the gate of a pull request, with the real TensorFlow."""

import json
import os

import pytest

from tests.histories import commit, state_of
from tests.support import GRADSLEUTH, MINIMAL, NO_CONTROL, command, write

LEAN = MINIMAL.replace("seed: none", "seed: 0") + NO_CONTROL + "repeats: 1\n"
TRAIN = """
import tensorflow as tf
from losses import loss_of

w = tf.Variable([float(word) for word in open("weights.txt")])
with tf.GradientTape() as tape:
    loss = loss_of(w)
tape.gradient(loss, w)
"""
HEALTHY = "import tensorflow as tf\n\n\ndef loss_of(w):\n    return tf.reduce_sum(w * w)\n"
ROUNDED = HEALTHY.replace("w * w", "tf.round(w)")
XLOGY = """
import tensorflow as tf

x = tf.Variable([0.0, 0.5])
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(tf.math.xlogy(x, [2.0, 3.0]))
tape.gradient(loss, x)
"""


def project_with(folder, *losses):
    write(folder, {"study.yaml": LEAN, "project/weights.txt": "1.5\n2.5\n"})
    files = ({"train.py": TRAIN, "losses.py": text, "NEWS": f"{n}\n"} for n, text in enumerate(losses))
    return [commit(folder / "project", one, "Tune <b>the</b> loss") for one in files]


def bisect(folder, *words):
    options = "--config", folder / "study.yaml", "--out", folder / "out"
    process = command(GRADSLEUTH, "bisect", "train.py", *words, *options, cwd=folder / "project")
    assert (folder / "out" / "bisect.json").exists(), process.stderr
    return process, json.loads((folder / "out" / "bisect.json").read_text())


def test_bisect_passes_a_broken_commit_and_names_the_hunk(tmp_path, visit):
    hashes = project_with(tmp_path, HEALTHY, "import tensorflow as\n", HEALTHY, ROUNDED)
    write(tmp_path / "project", {"losses.py": "not committed yet"})
    before = state_of(tmp_path / "project")
    process, answer = bisect(tmp_path, "--git", f"{hashes[0]}..main")
    assert (process.returncode, answer["first"], answer["change"]) == (0, hashes[3], "appears"), process.stdout
    assert {point["id"]: point["side"] for point in answer["checked"]} == dict(
        zip(hashes, ("old", "skipped", "old", "new"), strict=True)
    )
    assert [(one["symptom"], one["file"], one["line"]) for one in answer["findings"]] == [
        ("none_gradient", "losses.py", 5)
    ]
    assert [hunk["file"] for hunk in answer["hunks"]] == ["losses.py"] and answer["remarks"] == []
    assert "+    return tf.reduce_sum(tf.round(w))" in process.stdout and state_of(tmp_path / "project") == before
    page = visit(tmp_path / "out" / "report.html")
    assert hashes[3][:8] in page.inner_text("h1") and page.inner_text(".title") == "Tune <b>the</b> loss"
    page.click("article a")
    assert "tf.round" in page.inner_text(".finding:target")


@pytest.mark.large
def test_bisect_checks_8_of_64_commits_to_find_where_the_gradients_part(tmp_path):
    hashes = project_with(tmp_path, *[HEALTHY] * 41, *[HEALTHY.replace("w * w", "w * w * w")] * 24)
    process, answer = bisect(tmp_path, "--git", f"{hashes[0]}..")
    assert (process.returncode, answer["first"], answer["change"]) == (0, hashes[41], "parts"), process.stdout
    assert len(answer["checked"]) == 8 and "w * w * w" in answer["hunks"][0]["text"]


@pytest.mark.large
def test_bisect_names_the_release_that_mended_xlogy(tmp_path):
    write(tmp_path, {"study.yaml": LEAN, "project/train.py": XLOGY})
    process, answer = bisect(tmp_path, "--tensorflow", "2.15..2.22")
    assert (process.returncode, answer["change"], answer["before"], answer["first"]) == (0, "goes", "2.21.0", "2.22.0")
    assert [(one["symptom"], one["op"]) for one in answer["findings"]] == [("wrong_gradient", "Xlogy")]


def test_a_baseline_lets_a_known_fault_pass_and_no_other(tmp_path):
    project_with(tmp_path, ROUNDED)
    project, variables = tmp_path / "project", os.environ | {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}

    def gate(*words):
        return command(GRADSLEUTH, "check", "train.py", "--config", "../study.yaml", *words, cwd=project, env=variables)

    written = gate("--write-baseline", "known.json", "--output-format", "json")
    assert (written.returncode, written.stdout) == (0, (project / "gradsleuth-results" / "findings.json").read_text())
    passed = gate("--baseline", "known.json")
    assert (passed.returncode, "first fault" in passed.stdout) == (0, False) and "no gradient for w" in passed.stdout
    more = "with tf.GradientTape() as tape:\n    other = tf.sqrt(w - w)\ntape.gradient(other, w)\n"
    write(project, {"losses.py": "# Its line moves.\n" + ROUNDED, "train.py": TRAIN + more})
    failed = gate("--baseline", "known.json", "--output-format", "github")
    heads = [line.partition(",title")[0] for line in failed.stdout.splitlines()]
    assert (failed.returncode, heads) == (1, ["::error file=train.py,line=9", "::notice file=losses.py,line=6"])
    assert "| accepted | losses" in (tmp_path / "summary.md").read_text()
