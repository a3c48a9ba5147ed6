"""A run gets its secrets, and no result holds them. All secrets here are made up."""

import base64
import gzip
import os
import re
import shutil

import pytest

from gradsleuth.scheduling.folder import ResultFolder
from tests.support import GRADSLEUTH, MINIMAL, NO_CONTROL, ROOT, Results, check, command, in_process, notebook_of, write

ARGUMENT, VARIABLE, ASSIGNED, FORMATTED = "dummy-arg-7391", "dummy-env-7392", "dummy-line-7393", "hf_" + "dummy" * 7
FAULTY = f"""
import os, sys
import tensorflow as tf

print("given", sys.argv[2], os.environ["SERVICE_TOKEN"], "hf_" + "dummy" * 7)
w = tf.Variable([1.0, 2.0])
with tf.GradientTape() as tape:
    password = "{ASSIGNED}"
    key_dim, key = 64, "image"
    loss = tf.reduce_sum(tf.round(w), name=dict(api_key="{ASSIGNED}") and "sum")
tape.gradient(loss, w)
print("got", sys.argv[2][::-1], password[::-1])
"""
ENVIRONMENT = os.environ | {"SERVICE_TOKEN": VARIABLE}


def assert_no_secret(folder, process):
    texts = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    texts["terminal"] = (process.stdout + process.stderr).encode()
    (packed,) = re.findall(rb"H4sI[\w+/=]+", texts[folder / "report.html"])
    texts["the page's runs"] = gzip.decompress(base64.b64decode(packed))
    for secret in (ARGUMENT, VARIABLE, ASSIGNED, FORMATTED):
        assert [name for name, text in texts.items() if secret.encode() in text] == []


@pytest.mark.quick
def test_check_masks_secrets_and_still_resumes(tmp_path):
    failing = notebook_of(f"!hub login --token {ARGUMENT}", "import sys\nraise ValueError(sys.argv[2])")
    write(tmp_path, {"a.py": FAULTY, "b.ipynb": failing})

    def checked(*scripts, token=ARGUMENT):
        return check(tmp_path, *scripts, "--", "--token", token, config=MINIMAL + NO_CONTROL, env=ENVIRONMENT)

    results = checked("a.py", "b.ipynb")
    assert results.faults("a") == [("none_gradient", "no_op_gradient", 9)]
    assert "ValueError: ***" in results.script("b")["reason"]
    assert_no_secret(results.folder, results.process)
    page = (results.folder / "report.html").read_text()
    assert "given *** *** ***" in page and f"got {ARGUMENT[::-1]} {ASSIGNED[::-1]}" in page
    assert "key_dim" in page and "image" in page and "gradsleuth-secret" not in page
    stored = results.stored_runs()
    assert "Stored runs reused" in checked("a.py", "b.ipynb").process.stdout and results.stored_runs() == stored


def test_compare_exits_3_on_a_broken_script_and_masks_its_title(tmp_path):
    write(tmp_path, {"a.py": "import sys\nsys.exit(sys.argv[2])", "study.yaml": "start: cold"})
    sides = f"a.py --token '{ARGUMENT}'", f"a.py --password {ASSIGNED}"
    process = command(GRADSLEUTH, "compare", *sides, "--out", "out", "--config", "study.yaml", cwd=tmp_path)
    assert process.returncode == 3 and "the script exited with '***'" in process.stdout
    assert "the script exited with '***'" in Results(tmp_path / "out", process).script("new")["reason"]
    assert "a.py --password *** against a.py --token ***" in (tmp_path / "out" / "report.html").read_text()
    assert_no_secret(tmp_path / "out", process)


@pytest.mark.quick
def test_diff_masks_what_an_earlier_release_stored(tmp_path):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "old")
    findings = tmp_path / "old" / "findings.json"
    findings.write_text(re.sub(r'("(?:code|message)": ?")', rf"\1token='{ASSIGNED}'; ", findings.read_text()))
    process = in_process("diff", "old", "old", cwd=tmp_path)
    shown = process.stdout + (tmp_path / "old" / "diff.html").read_text()
    assert "token='***'" in shown and ASSIGNED not in shown


@pytest.mark.quick
@pytest.mark.parametrize(
    ("theirs", "seen"),
    [
        ({}, []),
        ({"notes.txt": "", "survey.csv": "mine"}, ["notes.txt", "survey.csv"]),
        ({".gitignore": "*.log\n"}, [".gitignore", "report.html"]),
    ],
)
def test_git_sees_only_the_users_files_in_a_result_folder(tmp_path, monkeypatch, theirs, seen):
    monkeypatch.setenv("GRADSLEUTH_HOLDS_LOCK", "")
    folder = ResultFolder(write(tmp_path / "out", theirs))
    folder.claim()
    write(folder.root, {"report.html": "", "gradsleuth-data/details.json": ""})
    command("git", "init", cwd=tmp_path)
    untracked = command("git", "ls-files", "--others", "--exclude-standard", cwd=tmp_path).stdout.split()
    assert untracked == [f"out/{name}" for name in seen]
    assert {name: (folder.root / name).read_text() for name in theirs} == theirs
