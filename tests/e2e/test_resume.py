"""Stored runs are reused until what they depend on changes, and survive being interrupted."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import sysconfig
import time

import pytest

from gradsleuth.aggregation import aggregate
from gradsleuth.config import schema
from gradsleuth.diagnosis import job
from gradsleuth.runner import stamps
from gradsleuth.scheduling import invalidation
from gradsleuth.scheduling.folder import ResultFolder
from gradsleuth.scheduling.study import LAUNCH_FOLDER, Study
from tests.support import (
    CASES,
    GRADSLEUTH,
    MINIMAL,
    NO_CONTROL,
    ROOT,
    SQUARE,
    Results,
    check,
    command,
    write,
    write_scenario,
)

pytestmark = pytest.mark.slow


def seeds(count):
    return MINIMAL.replace("seed: none", f"seed: {list(range(count))}")


STUDY = seeds(10) + NO_CONTROL


def test_only_what_is_stale_runs_again(tmp_path):
    """The scripts need no TensorFlow for this, which leaves each job just the worker's import."""
    scripts = {"imports": "import helper", "loads": "__import__('hid' + 'den')", "reads": "open('data.csv')"}
    write(
        write_scenario(tmp_path / "s", scripts, reads={"inputs": ["data.csv"]}),
        {"helper.py": "", "hidden.py": "", "data.csv": "1"},
    )
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
    (site,) = python.parents[1].glob("lib/*/site-packages")
    (site / "numpy").symlink_to(f"{sysconfig.get_path('purelib')}/numpy")
    shutil.copytree(ROOT / "src", tmp_path / "tool" / "src")
    for name in ("Snakefile", "workflow", "profiles", "envs"):
        (tmp_path / "tool" / name).symlink_to(ROOT / name)
    done = 0

    def new_runs(text):
        nonlocal done
        results = check(
            tmp_path,
            "s",
            "--python",
            python,
            config=text + "repeats: 1\n",
            env=os.environ | {"PYTHONPATH": str(tmp_path / "tool" / "src")},
        )
        assert set(results.runs.outcome) == {"ok"}
        done, before = results.stored_runs(), done
        return done - before

    each = 2 + 1  # Two settings, and the control.
    assert new_runs(seeds(1)) == 3 * each
    assert new_runs(seeds(1)) == 0
    assert "Nothing to be done" in (tmp_path / "out" / "gradsleuth-data" / "snakemake.log").read_text()
    write(tmp_path / "s", {"helper.py": "2", "hidden.py": "2", "data.csv": "2"})  # One for each script.
    assert new_runs(seeds(1)) == 3 * each
    write(tmp_path / "s", {"hidden.py": "3", "reads.py": "3"})
    assert new_runs(seeds(1)) == 2 * each
    assert new_runs(seeds(2)) == 3
    with (tmp_path / "tool/src/gradsleuth/report/templates/style.css").open("a") as style:
        style.write("/* edited */")
    assert new_runs(seeds(2)) == 0
    assert "/* edited */" in (tmp_path / "out" / "report.html").read_text()
    (site / "tensorflow-9.0.dist-info").mkdir()
    assert new_runs(seeds(2)) == 3 * (each + 1)


def essence(results):
    return dict(zip(results.runs.run_id, results.runs.digest, strict=True)), results.scripts


def start(folder, out):
    words = [GRADSLEUTH, "check", "s", "--config", "study.yaml", "--out", out]
    env = os.environ | {"TMPDIR": str(folder / "tmp")}
    (folder / "tmp").mkdir(exist_ok=True)
    return subprocess.Popen(
        words, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    write_scenario(folder / "s", {"fine": SQUARE, "wrong": (CASES / "reported" / "c19.py").read_text()})
    return folder, check(folder, "s", config=STUDY, out="whole")


def wait_for_runs(results, count, process):
    while results.stored_runs() < count and process.poll() is None:
        time.sleep(0.05)


def test_ctrl_c_keeps_finished_runs_and_two_commands_finish_the_rest(study):
    folder, whole = study
    results, interrupted = Results(folder / "shared"), start(folder, "shared")
    wait_for_runs(results, 10, interrupted)
    os.killpg(interrupted.pid, signal.SIGINT)
    assert (interrupted.wait(), "Traceback" in interrupted.stderr.read()) == (130, False)
    both = [start(folder, "shared") for _ in range(2)]
    assert [process.wait() for process in both] == [1, 1]
    assert essence(results) == essence(whole)
    assert results.stored_runs() == len(whole.runs)


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


def garble(file):
    file.write_bytes(file.read_bytes().replace(b"1", b"2"))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        *itertools.product(["report.html", "runs.csv", "findings.json", "*/details.json"], [cut, os.remove]),
        *itertools.product(["**/plan.json", "**/diagnosis.json", "**/*.receipt"], [cut, os.remove]),
        *itertools.product(["**/*.tensors", "**/*.revision"], [cut, os.remove]),
        *itertools.product(["**/*.runs.jsonl", "**/*.answers.jsonl", "**/reads/*/*.json"], [cut, os.remove, garble]),
    ],
)
def test_each_kind_of_damage_is_noticed_and_explained(study, tmp_path, monkeypatch, pattern, damage):
    folder, whole = study
    copy = shutil.copytree(whole.folder, tmp_path / "out")
    for name, value in {LAUNCH_FOLDER: str(folder), stamps.DIGESTS: ""}.items():
        monkeypatch.setenv(name, value)

    def prepare():
        document = schema.read_layers([copy / "gradsleuth-data" / "config.yaml"])
        return invalidation.prepare(Study(document.overlaid(schema.from_values({"results": str(copy)}, "test"))))

    assert (prepare().reused, (copy / "report.html").exists()) == (len(whole.runs), True)
    for file in copy.glob(pattern):
        damage(file)
    assert "cut or missing" in prepare().lines[0] and not (copy / "report.html").exists()


def test_a_damaged_folder_mends_itself_and_redoes_only_what_was_lost(study):
    folder, whole = study
    copy = shutil.copytree(whole.folder, folder / "damaged")
    precious = {*copy.glob("**/shards/*"), *copy.glob("**/reads/**/*")}
    for file in {*copy.rglob("*"), *copy.glob("*/.snakemake/**/*")} - precious:
        if file.is_file():
            cut(file)
    mended = check(folder, "s", config=STUDY, out="damaged")
    assert (mended.process.returncode, mended.stored_runs()) == (1, len(whole.runs)), mended.process.stderr
    assert mended.process.stdout.count("cut or missing") == 1 and essence(mended) == essence(whole)
    for shard in copy.glob("**/shards/*.jsonl"):
        cut(shard)
    mended = check(folder, "s", config=STUDY, out="damaged")
    assert mended.process.returncode == 1 and essence(mended) == essence(whole)
    assert mended.stored_runs() <= len(whole.runs) + 1  # The cut line.


def test_our_failure_on_one_script_leaves_the_others_verdict(study, tmp_path, monkeypatch):
    _, whole = study
    copy, merge = shutil.copytree(whole.folder, tmp_path / "out"), aggregate.merge
    monkeypatch.setattr(
        aggregate,
        "merge",
        lambda stored, one: 1 / 0 if one.script.variant == "fine" and one.subjects else merge(stored, one),
    )
    aggregate.write_results(ResultFolder(copy), map(job.collect, copy.glob("**/plan.json")))
    assert Results(copy).script("wrong")["findings"] == whole.script("wrong")["findings"]
    assert Results(copy).script("fine")["status"] == "not_checked"
    assert "gradsleuth's own code failed (ZeroDivisionError" in Results(copy).script("fine")["reason"]


def test_a_study_killed_at_five_random_moments_ends_the_same(study):
    folder, whole = study
    results, moments = Results(folder / "killed"), random.Random(0)
    for kill in (0, 2, 3, 5, 8):
        process = start(folder, "killed")
        # Start-up and planning first, then among the runs, then in the later stages.
        wait_for_runs(results, min(len(whole.runs), max(0, kill - 1) * 8), process)
        time.sleep(moments.uniform(0, 0.4 if 1 < kill < 7 else 3))
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if kill % 2 else os.kill)(process.pid, signal.SIGKILL)
        process.wait()
    assert start(folder, "killed").wait() == 1
    assert essence(results) == essence(whole)
    assert list((folder / "tmp").iterdir()) == []


def test_a_full_disk_loses_nothing(study):
    folder, whole = study
    disk = folder / "disk"
    disk.mkdir()
    if command("mount", "-t", "tmpfs", "-o", "size=160k", "tmpfs", disk, cwd=folder).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    try:
        full = start(folder, "disk/out")
        assert full.wait() in (2, 3)
        message = full.stderr.read()
        assert "No space left" in message and "Traceback" not in message
        assert Results(disk / "out").stored_runs() > 0
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        assert start(folder, "disk/out").wait() == 1
        assert essence(Results(disk / "out")) == essence(whole)
        assert Results(disk / "out").stored_runs() <= len(whole.runs) + 1
    finally:
        subprocess.run(["umount", disk], check=True)


def test_rewording_reruns_nothing_and_a_new_engine_reruns_no_run(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "tool" / "src")
    for name in ("Snakefile", "workflow", "profiles", "envs"):
        (tmp_path / "tool" / name).symlink_to(ROOT / name)

    def after_editing(file, old, new):
        path = tmp_path / "tool" / "src" / "gradsleuth" / file
        path.write_text(path.read_text().replace(old, new))
        env = os.environ | {"PYTHONPATH": str(tmp_path / "tool" / "src")}
        results = check(tmp_path, CASES / "reported" / "c19.py", config=MINIMAL + NO_CONTROL, env=env)
        answers = sum(len(shard.read_bytes().splitlines()) for shard in results.folder.rglob("*.answers.jsonl"))
        return (results.stored_runs(), answers), results.process.stdout

    assert after_editing("advice.yaml", "", "")[0] == (2, 1)
    for file, old, work in [
        ("advice.yaml", "Derive the backward function", (2, 1)),
        ("diagnosis/symptoms/wrong_gradient.py", "the fault lies in", (2, 1)),
        ("backends/tensorflow/engine/narrowing.py", "of its forward pass", (2, 2)),
    ]:
        done, printed = after_editing(file, old, f"{old} anew")
        assert done == work and f"{old} anew" in printed
