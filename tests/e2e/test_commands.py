"""Usage errors, `new`, and what `--out` may touch."""

import os
import sys

import pytest

from tests.support import ROOT, SNAKEMAKE, SQUARE, check, command, in_process, write


@pytest.mark.quick
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["check", "nope.py"], "no script or scenario folder at 'nope.py'"),
        (["check", "a.py", "--config", "nope.yaml"], "nope.yaml: No such file"),
        (["check", "a.py", "--config", "bad.yaml"], "bad.yaml:2: matrix.sed: unknown key. Did you mean 'seed'?"),
        (["check", "a.py", "--ignore", "nan"], "--ignore: ignore: 'nan' is not a symptom"),
        (["check", "a.py", "--ignore", "non_finite:domian"], "not a cause of non_finite. Did you mean 'domain'?"),
        (["check", "a.py", "--python", "/no/python"], "no Python"),
        (["check", "a.py", "--python", "./a.py"], "does not run as a Python"),
        (["check", "a.py", "--profile", "nope"], "no Snakemake profile 'nope'"),
        (["check", "a.py", "--out", "theirs"], "report.html: this is not ours"),
        (["check", "a.py", "--out", "a.py"], "cannot write results here"),
        (["check", "theirs"], "no scenario.yaml here"),
        (["check"], "name a script"),
        (["compare", "a.py", "nope.py 1"], "NEW: no script at 'nope.py'"),
        (["compare", "a.py 'x", "a.py"], "OLD: no closing quotation"),
        (["compare", "a.py", "a.py", "--config", "bad.yaml"], "bad.yaml:2: matrix.sed"),
        (["survey", "--ops", "Sin,Xdivi"], "no inputs for 'Xdivi'. Did you mean Xdivy"),
        (["survey", "--out", "theirs"], "survey.csv: this is not ours"),
        (["new", "theirs", "a.py"], "exists already"),
        (["diff", "theirs", "theirs"], "not a gradsleuth result folder"),
    ],
)
def test_usage_errors(tmp_path, words, expected):
    write(tmp_path, {"a.py": SQUARE, "bad.yaml": "matrix:\n  sed: 1\n", "theirs/report.html": "mine"})
    write(tmp_path, {"theirs/survey.csv": "mine"})
    before = sorted(tmp_path.rglob("*"))
    process = in_process(*words, cwd=tmp_path)
    assert (process.returncode, expected in process.stderr, "Traceback" in process.stderr) == (2, True, False), (
        process.stderr
    )
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.quick
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--config", "matrix={env: 2.20}"], "no environment 'tf-2.20'"),
        (["--config", "repaets=3"], "--config: repaets: unknown key. Did you mean 'repeats'?"),
        (["--configfile", "config/versions.yaml"], "add `--sdm conda`"),
    ],
)
def test_snakemake_refuses_a_bad_config_before_any_job(words, expected):
    process = command(SNAKEMAKE, "--dry-run", *words, cwd=ROOT)
    assert (process.returncode, expected in process.stderr, "Traceback" in process.stderr) == (2, True, False), (
        process.stderr
    )


def test_new_makes_a_scenario_that_checks_clean_with_the_quick_matrix(tmp_path):
    write(tmp_path, {"src/é b.py": "import helper\n" + SQUARE, "src/helper.py": "", "o {u} t/notes.txt": "mine"})
    assert in_process("new", "my bug", "src/é b.py", cwd=tmp_path).returncode == 0
    results = check(tmp_path, "my bug", "--thorough", config=None, out="o {u} t")
    assert (results.process.returncode, results.script("reported")["status"]) == (0, "checked"), results.process.stderr
    assert set(results.runs.effective_mode) == {"eager", "graph", "xla", "session"}
    assert (set(results.runs.seed), set(results.runs.effective_determinism)) == ({"0", "none"}, {"off", "on"})
    assert (results.folder / "notes.txt").read_text() == "mine"


AT_AN_IMPORT = """
import os, signal, sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == "{module}" and {trouble})
from gradsleuth.cli import main
main()
"""


@pytest.mark.quick
@pytest.mark.parametrize("module", ["typer", "rich.progress"])
@pytest.mark.parametrize(
    ("trouble", "status", "expected"),
    [("os.kill(os.getpid(), signal.SIGINT)", 130, "Interrupted."), ("1 / 0", 3, "own code failed (ZeroDivisionError")],
)
def test_an_early_ctrl_c_or_our_own_crash_is_no_fault(tmp_path, module, trouble, status, expected):
    program = AT_AN_IMPORT.format(module=module, trouble=trouble)
    process = command(
        sys.executable, "-c", program, "check", "a.py", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert (process.returncode, process.stderr.count("\n"), expected in process.stderr) == (status, 1, True)
