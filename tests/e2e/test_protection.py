"""Whatever a script does to the project's files, and however, the real ones stay as they are."""

import os
import re
import subprocess

import pytest

from tests import jobs, machines
from tests.support import GRADSLEUTH, MINIMAL, write, write_scenario

PROJECT = "work/repo/research/project"
FILES = {
    "work/repo/.git/HEAD": "main",
    "work/repo/top.txt": "mine",
    f"{PROJECT}/common/paths.py": "from pathlib import Path\nROOT = Path(__file__).resolve().parents[1]",
    f"{PROJECT}/runs/last/weights": "mine",
    f"{PROJECT}/out/x/file": "mine",
    f"{PROJECT}/data/rows.csv": "1,2",
    f"{PROJECT}/src/log.txt": "mine",
    f"{PROJECT}/src/large.bin": b"x" * 400_000,
    f"{PROJECT}/src/old/file": "mine",
    "work/on_path/library.py": "",
    "work/added/plugin.py": "",
    "work/disk/images/a.png": "mine",
}
START = "import os, shutil, subprocess, sys\nfrom pathlib import Path\n"
# These ask for the real files in ways that no hook could foresee.
HARMFUL = {
    "clears_root": "sys.path.insert(0, '../common'); from paths import ROOT; shutil.rmtree(ROOT / 'runs/last')",
    "shell_removes": "assert os.system('rm -rf ../out/x') == 0 and not os.path.exists('../out/x')",
    "shell_redirects": "assert os.system('echo new > large.bin') == 0 and open('large.bin').read() == 'new\\n'",
    "resolves": "Path('large.bin').resolve().write_text('new')",
    "git_root": "Path(os.environ['WORK'], 'repo/top.txt').write_text('new')",
    "python_path": "import library; Path(library.__file__).write_text('new')",
    "added_path": "sys.path.append(os.environ['WORK'] + '/added'); import plugin; os.remove(plugin.__file__)",
    "linked_data": "Path('../data/images/a.png').resolve().unlink()",
}
# These must run on any machine.
ORDINARY = {
    "writes": "open('log.txt', 'a').write('more'); assert open('log.txt').read() == 'minemore'; os.mkdir('../new')",
    "clears": "shutil.rmtree('old'); os.mkdir('old'); assert os.listdir('old') == []; os.remove('../data/rows.csv')",
    "renames": "os.rename('old', 'older'); assert os.listdir('older') == ['file']",
    "launch_folder": "assert open('data/rows.csv').read() == '1,2'",
    "temporary": "import tempfile; os.chmod(tempfile.mkdtemp(), 0); open(os.devnull, 'w').write('x')",
    "downloads": "(Path.home() / '.keras/mnist.npz').write_text('x'); Path(os.environ['HF_HOME'], 'bert').touch()",
    "is_allowed": "Path(os.environ['WORK'], 'repo/kept/result').touch()",
}
WITH_TENSORFLOW = {
    "caches": "list(tf.data.Dataset.range(3).cache('../data/cache').take(1))",
    "computes_name": "tf.function(lambda name: [tf.io.write_file(name + '.bin', 'new')][1:])(tf.constant('large'))",
    "removes": "tf.io.gfile.rmtree(os.path.realpath('../runs'))",
}
WANTED = {"repo/kept", "repo/kept/result", "repo/hub", "repo/hub/bert"}


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run_in_project(top, machine, scripts, config="start: cold"):
    """Gives the runs, and the files that differ afterwards."""
    machines.prefix(*machine)
    write_scenario(write(top, FILES) / PROJECT / "src", {name: START + text for name, text in scripts.items()})
    (top / PROJECT / "data/images").symlink_to(top / "work/disk/images")
    before, work = contents(top / "work"), top / "work"
    variables = {"WORK": str(work), "PYTHONPATH": str(work / "on_path"), "HF_HOME": str(work / "repo/hub")}
    done = jobs.run(top, f"{PROJECT}/src", PROJECT, f"{config}\nwritable: {work}/repo/kept", machine, **variables)
    return done.runs, {name for name, _ in before.items() ^ contents(work).items()}


def failures(runs, names):
    return {name: runs[name].reason for name in names if runs[name].outcome != "ok"}


CONFINED = pytest.mark.parametrize(
    "machine",
    [
        pytest.param((user, kernel), id=f"{user}-{kernel}", marks=[pytest.mark.slow] * (user == "root"))
        for user in machines.USERS
        for kernel in ("overlay", "landlock")
    ],
)


@CONFINED
def test_the_real_files_stay_and_downloads_are_kept(tmp_path, machine):
    real_paths = f"assert __file__ == sys.argv[0] == os.getcwd() + '/real.py' == '{tmp_path / PROJECT}/src/real.py'"
    runs, changed = run_in_project(tmp_path, machine, HARMFUL | ORDINARY | {"real": real_paths})
    assert changed == WANTED
    assert (tmp_path / "home/.keras/mnist.npz").exists()
    assert failures(runs, ORDINARY) == {}
    if machine[1] == "overlay":
        assert failures(runs, runs) == {}
    else:
        assert runs["clears_root"].reason.startswith("gradsleuth may have refused a write, to protect your files")


@pytest.mark.slow
@CONFINED
def test_tensorflows_own_writes_leave_the_real_files(tmp_path, machine):
    scripts = {name: f"import tensorflow as tf\n{text}" for name, text in WITH_TENSORFLOW.items()}
    runs, changed = run_in_project(tmp_path, machine, scripts, config="")
    assert changed <= WANTED
    assert failures(runs, runs if machine[1] == "overlay" else ["caches"]) == {}


def test_a_project_that_belongs_to_another_group_runs(tmp_path):
    """An ordinary user's overlay cannot change such files."""
    machines.prefix("root", "landlock")
    script = "open('logs/log.txt', 'a').write('more'); assert open('logs/log.txt').read() == 'minemore'"
    write(tmp_path, {"a/b/shared/train.py": script, "a/b/shared/logs/log.txt": "mine"})
    subprocess.run(["chgrp", "-R", "1234", tmp_path / "a"], check=True)
    assert failures(jobs.run(tmp_path, "a/b/shared/train.py", "a", machine=("user", "overlay")).runs, ["train"]) == {}
    assert (tmp_path / "a/b/shared/logs/log.txt").read_text() == "mine"


@CONFINED
def test_a_project_may_hold_the_home_and_the_scratch_folder(tmp_path, machine):
    script = "import tempfile; tempfile.mkstemp(); Path('~/.cache/x').expanduser().touch(); os.system('rm ../mine')"
    write(tmp_path, {"a/b/train.py": START + script, "a/mine": ""})
    assert failures(jobs.run(tmp_path, "a/b/train.py", machine=machine).runs, ["train"]) == {}
    assert (tmp_path / "home/.cache/x").exists() and (tmp_path / "a/mine").exists()


def test_without_the_kernels_help_relative_writes_are_still_caught(tmp_path):
    runs, changed = run_in_project(tmp_path, ("user", "bare"), ORDINARY | {"shell": "os.system('echo new > log.txt')"})
    assert (changed, failures(runs, runs)) == (WANTED, {})
    assert f"the protection of {tmp_path}/work/repo, which the machine did not allow" in runs["writes"].left_out


def test_the_user_is_told_before_the_first_run_what_is_not_protected(tmp_path):
    write(tmp_path, {"a/b/c/waits.py": "import time; time.sleep(1000)", "a/study.yaml": MINIMAL + "start: cold"})
    words = [*machines.prefix("root" if os.geteuid() == 0 else "user", "bare"), GRADSLEUTH, "check", "b/c/waits.py"]
    with subprocess.Popen([*words, "--config", "study.yaml"], cwd=tmp_path / "a", stderr=subprocess.PIPE) as process:
        first = process.stderr.readline().decode()
        process.kill()
    assert first.startswith("warning: not protected: ") and re.search(rf" {re.escape(str(tmp_path))}/a[,.] ", first)


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
def test_no_data_is_copied(tmp_path, kernel):
    script = """
        import os
        from pathlib import Path
        assert len(os.listdir("data")) == 50 and os.path.getsize("huge.bin") == 5_000_000_000
        scratch = Path(os.environ["TMPDIR"]).parent
        assert [p for p in scratch.rglob("*.bin") if not p.is_symlink()] == []
    """
    folder = write(
        tmp_path / "a/b/c", {"train.py": script, "huge.bin": "", **{f"data/{n}.bin": "x" for n in range(50)}}
    )
    os.truncate(folder / "huge.bin", 5_000_000_000)
    assert failures(jobs.run(tmp_path, "a/b/c/train.py", "a", machine=("user", kernel)).runs, ["train"]) == {}
