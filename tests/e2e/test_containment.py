"""A run that goes wrong gets its outcome and reason, and harms no other."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests import jobs
from tests.support import MINIMAL, NO_CONTROL, SQUARE, check, write, write_scenario

# None of these imports TensorFlow, so that a short time limit is no race with the import.
TROUBLES = {
    "raises": ("raise KeyError('lost')", "error", "KeyError: 'lost'"),
    "exits": ("import sys; sys.exit(3)", "error", "exited with 3"),
    "hangs": ("import time; time.sleep(1000)", "timeout", "still running after 3 s"),
    "floods": ("while True: print('x' * 1000)", "timeout", "still running"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "crashed", "SIGSEGV"),
    "killed": ("import os; os.kill(os.getpid(), 9)", "crashed", "memory"),
    "waits": ("input()", "error", "waits for input"),
    "lacks": (
        "import no_such_package.sub",
        "error",
        "'no_such_package' is not installed in the Python under test. Install it there, or point --python",
    ),
    "broken": ("print('a'", "error", "SyntaxError"),
    "litters": ("import subprocess; subprocess.Popen(['sleep', '1000'], start_new_session=True)", "ok", ""),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("containment")
    write_scenario(folder / "s", {name: text for name, (text, _, _) in TROUBLES.items()})
    config = MINIMAL + "timeout: 3\nrepeats: 1\nmax_log_bytes: 2000\n" + NO_CONTROL
    return check(folder, "s", config=config, env=os.environ | {"STARTED_BY": str(folder)})


@pytest.mark.parametrize("variant", TROUBLES)
def test_outcome_and_reason(results, variant):
    _, outcome, reason = TROUBLES[variant]
    assert all(row.outcome == outcome and reason in row.reason for row in results.rows(variant).itertuples())
    assert results.script(variant)["status"] == "not_checked"


def test_no_gradient_is_never_a_pass(results):
    assert "computed no gradient" in results.script("litters")["reason"]
    assert results.process.returncode == 3
    assert "Traceback" not in results.process.stdout + results.process.stderr


def processes_started_by(folder):
    def environment(process):
        try:
            return (process / "environ").read_bytes()
        except OSError:
            return b""

    mark = f"STARTED_BY={folder}".encode()
    return [int(process.name) for process in Path("/proc").glob("[0-9]*") if mark in environment(process)]


def test_no_process_is_left(results):
    assert processes_started_by(results.folder.parent) == []


LITTERS_AND_WAITS = """
    import os, subprocess, time
    subprocess.Popen(["sleep", "60"], start_new_session=True)
    subprocess.run("sleep 60 &", shell=True)
    open(os.path.expanduser("~/.cache/started"), "w").close()
    time.sleep(60)
"""


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
def test_no_subprocess_outlives_a_killed_worker(tmp_path, kernel):
    """The worker's processes share a group, so the kill leaves none of them to clean up."""
    write(tmp_path, {"train.py": LITTERS_AND_WAITS})
    with jobs.started(tmp_path, "train.py", machine=("user", kernel), STARTED_BY=str(tmp_path)) as (job, _, _):
        wait_until((tmp_path / "home/.cache/started").exists)
        assert len(processes_started_by(tmp_path)) >= 5
        os.killpg(job.pid, signal.SIGKILL)
    wait_until(lambda: processes_started_by(tmp_path) == [])


def test_a_flood_is_cut_and_says_so(results):
    assert any("max_log_bytes" in line for line in results.script("floods")["coverage"])
    assert sum(shard.stat().st_size for shard in results.folder.rglob("*.jsonl")) < 100_000


HANGS_ON_ITS_WAY_TO_NAN = """
    import time
    import tensorflow as tf
    w = tf.Variable([1.0, 2.0])
    for step in range(100):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(w))
        w.assign_sub(0.01 * tape.gradient(loss, w))
        time.sleep(1000 if step == 9 else 0)
"""


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unfinished")
    scripts = {"crashes": SQUARE + "import ctypes; ctypes.string_at(0)", "hangs": HANGS_ON_ITS_WAY_TO_NAN}
    write_scenario(folder / "s", scripts)
    config = MINIMAL.replace("device: cpu", "device: [cpu, gpu:none-such]") + "timeout: 6\n" + NO_CONTROL
    return check(folder, "s", config=config)


def test_what_was_seen_before_a_crash_is_kept(unfinished):
    assert set(unfinished.rows("crashes", device="cpu").outcome) == {"crashed"}
    assert unfinished.gradients("crashes")[0][0].tolist() == [2, 4]
    assert set(unfinished.rows(device="gpu:none-such").outcome) == {"skipped"}
    assert (unfinished.script("crashes")["status"], unfinished.process.returncode) == ("partly_checked", 3)
    assert "Not tested on a GPU" in (unfinished.folder / "report.html").read_text()


def test_the_steps_before_a_hang_are_searched_for_a_nan_risk(unfinished):
    assert set(unfinished.rows("hangs", device="cpu").outcome) == {"timeout"}
    (note,) = unfinished.findings("hangs", symptom="nan_risk")
    assert (note["op"], note["line"]) == ("Sqrt", 6)
