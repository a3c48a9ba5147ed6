"""The search, the copies and the hunks, on real repositories. In place of a check, a word in a file tells the fault."""

import os
import sys
import venv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradsleuth.bisection import search
from gradsleuth.bisection.bisector import Bisector
from gradsleuth.bisection.commits import Commits
from gradsleuth.bisection.history import Checked
from gradsleuth.report import bisect
from gradsleuth.results.findings import Finding, ScriptResult, Unchecked
from gradsleuth.scheduling.folder import ResultFolder
from tests.histories import commit, git, state_of
from tests.support import command, in_process, write

GAP = "pass\n" * 8  # Keeps hunks apart.


def searched(parents, side_of):
    asked = []
    return search.narrow(parents, lambda point: asked.append(point) or side_of(point)), asked


@pytest.mark.parametrize("planted", range(1, 65))
def test_64_commits_take_six_checks_beside_the_ends(planted):
    left, asked = searched(search.in_a_row(65), lambda point: "new" if point >= planted else "old")
    assert (left, len(asked)) == ([planted], 6)


def test_a_stretch_of_broken_commits_is_not_walked_through():
    left, asked = searched(search.in_a_row(65), lambda n: "skipped" if 20 < n < 40 else "new" if n >= 50 else "old")
    assert left == [50] and len(asked) <= 7


@given(st.data())
def test_with_merges_and_broken_commits_the_planted_one_is_never_lost(data):
    count = data.draw(st.integers(2, 30))
    parents = [[]] + [list(data.draw(st.sets(st.integers(0, n - 1), min_size=1, max_size=2))) for n in range(1, count)]
    parents.append(list(range(count)))
    planted, broken = data.draw(st.integers(1, count)), data.draw(st.sets(st.integers(1, count - 1)))
    has_it = {planted}
    for point in range(planted, count + 1):
        has_it |= {point} if has_it & set(parents[point]) else set()
    left, asked = searched(parents, lambda n: "skipped" if n in broken else "new" if n in has_it else "old")
    assert planted in left and set(left[:-1]) <= broken and len(asked) == len(set(asked))


def by_words(setup, name):
    text = setup.script.read_text()
    faults = [
        Finding(symptom=symptom, cause="unknown", severity="fault", message=word, file="train.py", line=n, code=line)
        for n, line in enumerate(text.split("\n"), 1)
        for word, symptom in {"WRONG": "wrong_gradient", "NONE": "none_gradient", "DOUBT": "wrong_gradient"}.items()
        if word in line and (word != "DOUBT" or "scale = 2" in text)
    ]
    gaps = [Unchecked(what="runs", reason="it raised")] * ("RAISE" in text)
    status = "partly_checked" if gaps else "checked"
    result = ScriptResult(scenario="s", variant="s", path="", status=status, findings=faults, unchecked=gaps)
    return Checked(ResultFolder(Path(name)), result, {setup.script})


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "my project", {"README": ""}))
    return Path.cwd()


def answer_for(project, *texts):
    hashes = [commit(project, {"train.py": text, "README": f"{n}\n"}) for n, text in enumerate(texts)]
    commits = Commits(hashes[0], "HEAD", project / "train.py", sys.executable, project.parent / "copies")
    answer = Bisector(commits, "train.py", by_words, lambda point: None).run()
    assert bisect.headline(answer) in bisect.page(answer)
    return answer, hashes


@pytest.mark.parametrize("unusable", ["RAISE\n", "NONE\n"])
def test_a_commit_that_cannot_show_the_fault_is_not_taken_for_a_good_one(project, unusable):
    answer, hashes = answer_for(project, "a\n", unusable, "WRONG\n")
    assert (answer.first, answer.candidates) == (None, hashes[1:])


def test_a_fault_is_not_gone_because_the_script_now_fails(project):
    answer, _ = answer_for(project, "WRONG\n", "RAISE\n")
    assert answer.first is None and "cannot be judged: it raised" in answer.reason


def test_a_fault_that_goes_is_found_with_the_hunk_on_its_line(project):
    answer, hashes = answer_for(project, f"a\n{GAP}WRONG\n", f"x\ny\na\n{GAP}WRONG\n", f"b\n{GAP}ok\n", "ok\n")
    (hunk,) = answer.hunks
    assert (answer.change, answer.first, answer.before) == ("goes", hashes[2], hashes[1])
    assert "-WRONG\n+ok" in hunk.text and answer.findings[0].line == 12


def test_hunks_are_tried_where_none_holds_the_line(project):
    old = f"a = 1\n{GAP}scale = 1\n{GAP}b = 1\n{GAP}c = 1\n{GAP}DOUBT\n"
    answer, hashes = answer_for(project, old, old.replace("= 1", "= 2"))
    (hunk,) = answer.hunks
    assert answer.first == hashes[1] and "-scale = 1\n+scale = 2" in hunk.text


def test_a_fault_from_a_merged_branch_is_found_on_that_branch(project):
    old = commit(project, {"train.py": "a\n"})
    git(project, "switch", "-c", "feature")
    planted = commit(project, {"train.py": "WRONG\n"})
    git(project, "switch", "main")
    commit(project, {"other": ""})
    git(project, "merge", "--no-edit", "feature")
    commits = Commits(old, "main", project / "train.py", sys.executable, project.parent / "copies")
    assert Bisector(commits, "train.py", by_words, lambda point: None).run().first == planted


def test_a_copy_has_the_commits_code_and_todays_data_and_leaves_the_repository_alone(project, monkeypatch):
    inner = project / "vendor"
    commit(inner, {"helper.py": "old"})
    commit(project, {"src/lib.py": "AGE = 'old'", ".gitignore": "data\n"})
    git(project, "add", "vendor")
    git(project, "commit", "--amend", "--no-edit")
    old = git(project, "rev-parse", "HEAD").strip()
    commit(inner, {"helper.py": "new"})
    commit(project, {"src/lib.py": "AGE = 'new'"})
    script = "import lib; print(lib.AGE, open('data/x').read(), open('vendor/helper.py').read())"
    write(project, {"data/x": "data", "try/it.py": script, "src/lib.py": "AGE = 'edited'"})
    venv.create(project.parent / "env", symlinks=True)
    write(next(project.parent.glob("env/lib/*/site-packages")), {"editable.pth": str(project / "src")})
    python, before = project.parent / "env" / "bin" / "python", state_of(project)
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))  # As in a hook.
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git" / "index"))
    commits = Commits(old, "HEAD", project / "try" / "it.py", str(python), project / "out" / "copies")
    with commits.prepared(commits.points[0]) as setup:
        assert command(python, setup.script, cwd=setup.folder, env=setup.variables).stdout == "old data old\n"
    assert state_of(project) == before and os.listdir(project / "out") == []


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "give either --git"),
        (["--git", "HEAD"], "expected OLD..NEW"),
        (["--git", "HEAD~1...HEAD"], "with two dots"),
        (["--git", "nope..HEAD"], "no commit 'nope'"),
        (["--git", "HEAD..HEAD~1"], "does not come after"),
        (["--git", "HEAD~1..", "--out", "theirs"], "bisect.json: this is not from `bisect`"),
        (["--tensorflow", "2.15..latest"], "'latest' is not a version"),
        (["--tensorflow", "2.20..2.9"], "2.9 does not come after 2.20"),
        (["--tensorflow", "1.4..2.9"], "needs 1.15 or later"),
        (["--tensorflow", "2.15..2.16", "--requirements", "nope.txt"], "no file at 'nope.txt'"),
    ],
)
def test_usage_errors(project, words, expected):
    commit(project, {"train.py": ""})
    commit(project, {"theirs/bisect.json": "mine"})
    before = state_of(project)
    process = in_process("bisect", "train.py", *words, cwd=project)
    assert (process.returncode, expected in process.stderr, state_of(project)) == (2, True, before), process.stderr
