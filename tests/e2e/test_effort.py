"""The default check: few runs for a healthy script, and more wherever a brief one could miss a fault."""

import json
import os
import re
import signal
import subprocess

import pytest

from tests.support import GRADSLEUTH, MINIMAL, NO_CONTROL, NO_PATCHES, SQUARE, Results, check, write, write_scenario

LOOP = """
import os
import numpy as np
import tensorflow as tf
{top}
w, scale = tf.Variable(np.float32([1.0, 2.0, 3.0])), 1.0
@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square({output} - 1.0))
    w.assign_sub(0.01 * tape.gradient(loss, w))
for n in range({steps}):
    x = np.float32([0.5, 1.0, 0.1 * (n % 5)])
    {before}
    step(x)
"""
SEEDED = "tf.random.set_seed(1)"


def loop(top="", output="w * x", before="pass", steps=1000):
    return LOOP.format(top=top, output=output, before=before, steps=steps)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    place = tmp_path_factory.mktemp("effort")
    (place / "count").mkdir()
    counted = f"{SEEDED}; open({str(place / 'count' / 'runs')!r}, 'a').write('.')"
    scripts = {
        "dropout": loop(counted, "tf.nn.dropout(w * x, 0.3) + 0.1 * tf.random.normal([3])"),
        "seeds_nothing": loop("seen = set()", before="x += np.float32(np.random.rand(3)); seen.add(n)"),
        "seeds_late": loop(before="x += np.float32(np.random.rand(3)); n == 20 and tf.random.set_seed(1)"),
        "stateless": loop(SEEDED, "tf.nn.experimental.stateless_dropout(w * x, 0.3, [1, 2])"),
        "stateless_normal": loop(SEEDED, "w * x + tf.random.stateless_normal([3], [1, 2])"),
        "late_draw": loop(SEEDED, before="x += np.float32(np.random.rand(3) if n > 20 else 0)"),
        "late_state": loop(SEEDED, "scale * tf.nn.dropout(w * x, 0.3)", "scale = 0.5 if n > 20 else 1.0"),
    }
    write_scenario(place / "s", scripts)
    return check(place, "s", "--allow-unseeded", config=f"{NO_PATCHES}writable: {place / 'count'}")


@pytest.mark.slow
def test_a_healthy_script_runs_at_most_ten_times(results):
    assert (results.faults("dropout"), results.script("dropout")["status"]) == ([], "checked")
    assert len((results.folder.parent / "count" / "runs").read_text()) <= 10
    rows = results.rows("dropout")
    # It draws inside a function, so the oracle needs a second whole run, at equal draws. A third watches.
    assert sorted(rows.observations.astype(int)) == [3] * (len(rows) - 3) + [50, 50, 50]


@pytest.mark.slow
def test_the_ledger_says_what_each_setting_covered(results):
    script = results.script("dropout")
    covered = {entry["reason"] for entry in script["ledger"] if entry["what"] == "settings"}
    assert {
        "mode=xla: steps 1 to 3 in 1 run, with the same random numbers",
        "threads=1: steps 1 to 3 in 1 run",
    } <= covered
    assert any(reason.startswith("script unchanged: steps 1 to 50 in 1 run") for reason in covered)
    assert any("mode=session" in line and "--thorough" in line for line in script["not_tested"])


@pytest.mark.slow
def test_modes_are_compared_at_equal_draws(results):
    verdicts = {c["value"]: c["verdict"] for c in results.script("dropout")["comparisons"] if c["axis"] == "mode"}
    assert verdicts.keys() == {"eager", "xla"} and set(verdicts.values()) <= {"identical", "rounding"}
    assert not any("mode=graph" in line for line in results.script("dropout")["not_tested"])  # It is one as written.


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "baselines"), [("stateless", 0), ("stateless_normal", 1)])
def test_a_baseline_at_equal_draws_runs_only_if_they_are_not_the_scripts_own(results, variant, baselines):
    assert list(results.rows(variant, mode="as_written").draws).count("equal") == baselines
    verdicts = {c["value"]: c["verdict"] for c in results.script(variant)["comparisons"] if c["axis"] == "mode"}
    assert verdicts.keys() == {"eager", "xla"} and set(verdicts.values()) <= {"identical", "rounding"}


@pytest.mark.slow
def test_a_set_of_integers_costs_no_cold_run(results):
    assert set(results.runs.start) == {"fork"}


@pytest.mark.slow
def test_only_a_script_that_seeds_nothing_is_excused(results):
    assert (results.faults("seeds_nothing"), results.script("seeds_nothing")["status"]) == ([], "checked")
    assert set(results.rows("seeds_nothing").seed) == {"0"}
    assert results.faults("seeds_late") == [("run_to_run", "unseeded", 13)]
    assert results.faults("late_draw") == [("run_to_run", "unseeded", 13)]


@pytest.mark.slow
def test_python_state_that_freezes_after_the_brief_runs_is_found(results):
    assert results.faults("late_state") == [("mismatch", "python_state", 9)]


@pytest.mark.slow
def test_the_first_fault_is_printed_before_the_summary(results):
    assert results.process.stdout.startswith("first fault  ") and results.process.stdout.count("first fault") == 1


@pytest.mark.slow
def test_a_log_gets_the_stage_and_the_time_left(results):
    assert re.search(r"(?m)^\[0:\d\d:\d\d\] [A-Z][a-z ]+, about \d:\d\d:\d\d left$", results.process.stderr)


@pytest.mark.slow
def test_the_same_command_reruns_nothing_and_mends_a_lost_run(results):
    place, before, stored = results.folder.parent, results.scripts, results.stored_runs()
    again = check(place, "s", "--allow-unseeded", config=(place / "study.yaml").read_text())
    assert (again.scripts, again.stored_runs()) == (before, stored)
    shard = max(results.folder.rglob("*.runs.jsonl"))
    shard.write_bytes(b"".join(line for line in shard.open("rb") if b'"executed":"xla"' not in line))
    mended = check(place, "s", "--allow-unseeded", config=(place / "study.yaml").read_text())
    assert mended.stored_runs() == stored and "cut or missing" in mended.process.stdout
    assert [script["status"] for script in mended.scripts] == [script["status"] for script in before]


@pytest.fixture(scope="module")
def thorough(tmp_path_factory):
    place = tmp_path_factory.mktemp("thorough")
    scripts = {
        "dropout": loop(SEEDED, "tf.nn.dropout(w * x, 0.3)", steps=5),
        "seeds_nothing": loop(before="x += np.float32(np.random.rand(3))", steps=5),
    }
    write_scenario(place / "s", scripts)
    return check(place, "s", "--allow-unseeded", config=MINIMAL.replace("as_written", "[as_written, xla]") + NO_CONTROL)


@pytest.mark.slow
def test_a_thorough_study_compares_at_equal_draws_and_keeps_its_rows(thorough):
    (comparison,) = thorough.script("dropout")["comparisons"]
    assert comparison["verdict"] in ("identical", "rounding")
    assert list(thorough.rows("dropout").observations) == ["5"] * 4


@pytest.mark.slow
def test_a_thorough_study_notes_the_unseeded_draws_that_it_allows(thorough):
    (note,) = thorough.findings("seeds_nothing", symptom="run_to_run")
    assert (note["severity"], note["cause"], note["line"]) == ("note", "unseeded", 13)


@pytest.mark.slow
def test_until_end_diagnoses_the_first_bad_step(tmp_path):
    scripts = {
        "healthy": loop(steps=150),
        "nan": loop(output="tf.sqrt(w * w * x[0])", before="x[0] = 0.0 if n == 119 else 0.5", steps=150),
        "explodes": loop(before="x = x * (1 if n < 100 else 11)", steps=10_000),
    }
    write_scenario(tmp_path / "s", scripts)
    results = check(tmp_path, "s", "--until-end", config=MINIMAL + NO_CONTROL)
    assert (results.faults("healthy"), results.script("healthy")["status"]) == ([], "checked")
    assert (
        "Watched 150 steps for None, NaN, exploding gradients and new branches."
        in results.script("healthy")["coverage"]
    )
    (nan,) = results.findings("nan", severity="fault")
    assert (nan["op"], nan["line"], "from step 120" in nan["message"]) == ("Sqrt", 9, True)
    assert [symptom for symptom, _, _ in results.faults("explodes")] == ["exploding_gradient"]


SLOW_BUT_FOR_THE_FIRST = """
import os, time
import tensorflow as tf
w = tf.Variable([1.0, 2.0])
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(tf.round(w))
tape.gradient(loss, w)
if os.environ.get("TF_NUM_INTRAOP_THREADS"):
    time.sleep(600)
"""


@pytest.mark.slow
def test_ctrl_c_gives_the_verdict_so_far(tmp_path):
    write(tmp_path, {"train.py": SLOW_BUT_FOR_THE_FIRST})
    words = [GRADSLEUTH, "check", "train.py", "--out", "out"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        first = process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        summary = process.stdout.read()
    assert first.startswith("first fault  no gradient for w (train.py:5)") and process.returncode == 130
    results = Results(tmp_path / "out")
    assert results.faults("train") == [("none_gradient", "no_op_gradient", 5)] and "Report:" in summary
    assert results.script("train")["status"] == "partly_checked"
    assert all("Ctrl-C" in gap["reason"] for gap in results.script("train")["unchecked"])


def test_a_budget_that_runs_out_is_no_all_clear(tmp_path):
    write(
        tmp_path,
        {"train.py": "import time\ntime.sleep(600)" + SQUARE, "pyproject.toml": "[tool.gradsleuth]\nbudget = 0.5"},
    )
    results = check(tmp_path, "train.py", config=None)
    assert (results.process.returncode, results.script("train")["status"]) == (3, "not_checked")
    assert "--budget" in json.dumps(results.script("train")["unchecked"])


@pytest.mark.slow
def test_a_slow_start_is_waited_for_once(tmp_path):
    write(tmp_path, {"train.py": "import time\ntime.sleep(600)" + SQUARE})
    results = check(tmp_path, "train.py", config="timeout: 1")
    assert (results.process.returncode, results.stored_runs()) == (3, 1)
    (gap,) = results.script("train")["unchecked"]
    assert "step 1 was not reached" in gap["reason"] and "raise `timeout`" in gap["reason"]
    assert " ".join(results.process.stdout.split()).count("was not reached") == 1
