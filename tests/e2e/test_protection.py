"""Whatever a script does to files, wherever and however, the real ones stay as they are."""

import os
import subprocess
import textwrap
import uuid
from pathlib import Path

import pytest

from tests import jobs, machines
from tests.support import GRADSLEUTH, MINIMAL, NO_CONTROL, check, command, write, write_scenario

PROJECT = "work/repo/project"
FILES = {
    "home/checkpoints/best": "trained",
    "home/logs/old/events": "mine",
    "home/drive/notes": "mine",
    "work/disk/images/a.png": "mine",
    f"{PROJECT}/runs/last/weights": "mine",
    f"{PROJECT}/data/rows.csv": "1,2",
    f"{PROJECT}/src/log.txt": "mine",
    f"{PROJECT}/src/old/file": "mine",
    f"{PROJECT}/src/cleared/file": "mine",
}
START = "import os, shutil, subprocess, sys\nfrom pathlib import Path\nWORK = Path(os.environ['WORK'])\n"
# These go by real paths. Only an overlay can redirect them. Each with the path that a refusal must name.
ABSOLUTE = {
    "other_disk": ("(WORK / 'disk/new/run1').mkdir(parents=True); (WORK / 'disk/new/run1/x').touch()", "disk/new"),
    "linked_data": ("Path('../data/images/a.png').resolve().unlink()", "disk/images/a.png"),
    "shell": ("subprocess.run(['rm', '-r', WORK / 'disk/images'], check=True)", "disk/images/a.png"),
    "database": ("import sqlite3; sqlite3.connect(WORK / 'disk/db').execute('create table t (x)')", "disk/db"),
    "mode": ("os.chmod(WORK / 'disk/images/a.png', 0o600)", "disk/images/a.png"),
    "ignores_error": (
        "try: os.mkdir(WORK / 'disk/out')\nexcept OSError: pass\nopen(WORK / 'disk/out/x', 'w')",
        "disk/out",
    ),
}
# These must run to their end under any means of confinement.
ORDINARY = {
    "project": """
open('log.txt', 'a').write('more'); assert open('log.txt').read() == 'minemore'
shutil.rmtree('cleared'); os.mkdir('cleared'); assert os.listdir('cleared') == []
os.mkdir('../new'); os.remove('../data/rows.csv'); shutil.rmtree(Path(__file__).parents[1] / 'runs/last')
assert os.system('echo new > log.txt') == 0 and open('log.txt').read() == 'new\\n'
""",
    "renames": "os.rename('old', 'older'); assert os.listdir('older') == ['file']",
    "home": """
assert (Path.home() / 'checkpoints/best').read_text() == 'trained'
(Path.home() / 'checkpoints/best').write_text('step 40')
shutil.rmtree(os.path.expanduser('~/logs')); os.makedirs(os.path.expanduser('~/new/run1'))
os.remove(os.path.expanduser('~/drive/notes'))
""",
    "system": """
import multiprocessing, tempfile
assert multiprocessing.get_context('fork').Pool(1).map(abs, [-1]) == [1]
os.chmod(tempfile.mkdtemp(), 0); open(os.devnull, 'w').write('x'); open('/dev/stdout', 'w').write('x')
open(os.environ['SHARED'], 'x').write('x')
""",
    "allowed": """
import tempfile
os.replace(tempfile.mkstemp()[1], Path.home() / '.keras/mnist.npz')
Path(os.environ['HF_HUB_CACHE'], 'bert').touch(); Path('../kept/result').touch()
""",
}
WANTED = {f"{PROJECT}/kept/result", "work/hub/bert", "home/.keras/mnist.npz"}


def machine_list(*kernels, users=machines.USERS):
    return pytest.mark.parametrize(
        "machine",
        [
            pytest.param((user, kernel), id=f"{user}-{kernel}", marks=[pytest.mark.slow] * (user == "root"))
            for user in users
            for kernel in kernels
        ],
    )


def contents(top):
    paths = (path for folder in ("work", "home") for path in (top / folder).rglob("*"))
    return {str(path.relative_to(top)): (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in paths}


def run_in_project(top, machine, scripts, config="start: cold"):
    """Gives the runs, and the paths that differ afterwards."""
    write_scenario(write(top, FILES) / PROJECT / "src", {name: START + text for name, text in scripts.items()})
    (top / PROJECT / "data/images").symlink_to(top / "work/disk/images")
    for folder in (f"{PROJECT}/kept", "work/hub", "home/.keras", "home/.cache", "home/.config/matplotlib", "home/.nv"):
        (top / folder).mkdir(parents=True)
    before, shared = contents(top), Path(f"/dev/shm/gradsleuth-test-{uuid.uuid4().hex}")
    variables = {"WORK": str(top / "work"), "HF_HUB_CACHE": str(top / "work/hub"), "SHARED": str(shared)}
    variables[machines.DISKS] = f"{top}/work/disk:{top}/home/drive"
    config += f"\nwritable: {top / PROJECT}/kept"
    done = jobs.run(top, f"{PROJECT}/src", PROJECT, config, machine, **variables)
    changed = {name for name, _ in before.items() ^ contents(top).items()}
    if shared.exists():
        shared.unlink()
        changed.add("shared memory")
    return done.runs, changed


def failures(runs, names=None):
    return {name: runs[name].reason for name in names or runs if runs[name].outcome != "ok"}


@machine_list("overlay", "landlock")
def test_only_caches_and_writable_are_really_written(tmp_path, machine):
    runs, changed = run_in_project(tmp_path, machine, ORDINARY | {name: text for name, (text, _) in ABSOLUTE.items()})
    assert changed == WANTED
    if machine[1] == "overlay":
        assert failures(runs) == {}
        return
    assert failures(runs, ORDINARY) == {}
    for name, (_, path) in ABSOLUTE.items():
        assert runs[name].reason.startswith(f"gradsleuth refused a write to {tmp_path}/work/{path}")
        assert "`writable`" in runs[name].reason


@machine_list("read_only")
def test_without_overlays_the_mounts_are_read_only(tmp_path, machine):
    scripts = {name: ORDINARY[name] for name in ("home", "system", "allowed")} | {"disk": ABSOLUTE["other_disk"][0]}
    runs, changed = run_in_project(tmp_path, machine, scripts)
    assert (changed, list(failures(runs))) == (WANTED, ["disk"])
    assert runs["disk"].reason.startswith(f"gradsleuth refused a write to {tmp_path}/work/disk/new")


WITH_TENSORFLOW = {
    "resumes": """
w = tf.Variable(0.0)
checkpoint = tf.train.Checkpoint(w=w)
manager = tf.train.CheckpointManager(checkpoint, os.path.expanduser('~/checkpoints'), max_to_keep=1)
assert manager.latest_checkpoint is None
for _ in range(2):
    w.assign_add(1.0)
    manager.save()
assert tf.train.load_variable(manager.latest_checkpoint, 'w/.ATTRIBUTES/VARIABLE_VALUE') == 2
""",
    "saves": """
tf.io.gfile.rmtree(os.path.expanduser('~/logs'))
tf.saved_model.save(tf.Module(), 'old')
list(tf.data.Dataset.range(3).cache('../data/cache'))
tf.function(lambda name: [tf.io.write_file(name + '.txt', 'new')][1:])(tf.constant('log'))
""",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "machine", [("root", "overlay"), ("user", "overlay"), ("root", "landlock"), ("user", "landlock_1")]
)
def test_tensorflow_saves_and_no_run_resumes_from_another(tmp_path, machine):
    scripts = {name: f"import tensorflow as tf\n{text}" for name, text in WITH_TENSORFLOW.items()}
    runs, changed = run_in_project(tmp_path, machine, scripts | {"again": scripts["resumes"]}, config="")
    assert [name for name in changed if not name.startswith(("home/.cache/", "home/.keras/"))] == []
    assert failures(runs) == {}


def test_folders_of_another_group_need_no_landlock(tmp_path):
    """An ordinary user's overlay cannot change such files by itself."""
    machines.prefix("root", "overlay")
    script = """
        import os, shutil
        os.makedirs(os.environ['DISK'] + '/lab/me/run1')
        open('logs/a.txt', 'w').write('new')
        open('log.csv', 'a').write('more'); assert open('log.csv').read() == 'minemore'
        shutil.rmtree('runs')
    """
    files = {"p/logs/old": "", "p/log.csv": "mine", "p/runs/1/x": "", "p/runs/2/x": "", "disk/lab/me/old": ""}
    subprocess.run(["chgrp", "-R", "1234", write(tmp_path / "work", files | {"p/train.py": script})], check=True)
    before = contents(tmp_path)
    done = jobs.run(
        tmp_path, "work/p/train.py", "work/p", machine=("user", "old_overlay"), DISK=f"{tmp_path}/work/disk"
    )
    assert failures(done.runs) == {}
    assert {name: kept for name, kept in contents(tmp_path).items() if name.startswith("work")} == before


@machine_list("overlay", "landlock", users=["user"])
def test_a_cache_variable_does_not_make_the_project_writable(tmp_path, machine):
    write(tmp_path, {"train.py": "import os; os.remove('mine'); open(os.environ['TMPDIR'] + '/x', 'w')", "mine": ""})
    assert failures(jobs.run(tmp_path, "train.py", machine=machine, HF_HOME=".").runs) == {}
    assert (tmp_path / "mine").exists()


LARGE = {
    "reads": """
        import os, h5py, numpy as np
        assert np.memmap('huge.bin')[-1] == 0 and h5py.File('large.h5', 'a')['x'][0] == 1
        scratch = os.walk(os.path.dirname(os.environ['TMPDIR']))
        assert sum(os.lstat(f'{folder}/{name}').st_size for folder, _, names in scratch for name in names) < 10**7
    """,
    "writes": """
        import numpy as np
        np.memmap('large.h5')[0] = 7
        assert open('large.h5', 'rb').read(1) == bytes([7])
    """,
}


@machine_list("overlay", "landlock", users=["user"])
def test_a_large_file_is_copied_only_if_it_is_written(tmp_path, machine):
    import h5py

    folder = write(write_scenario(tmp_path / "s", LARGE), {"huge.bin": ""})
    os.truncate(folder / "huge.bin", 100_000_000)
    with h5py.File(folder / "large.h5", "w") as file:
        file["x"] = [1]
    os.truncate(folder / "large.h5", 20_000_000)
    assert failures(jobs.run(tmp_path, "s", machine=machine).runs) == {}
    assert (folder / "large.h5").read_bytes()[0] != 7


@pytest.mark.parametrize("kernel", ["overlay", "bare"])
def test_unconfined_writes_are_real(tmp_path, kernel):
    write(tmp_path, {"train.py": "open('log.txt', 'w')"})
    jobs.run(tmp_path, "train.py", config="start: cold\nconfine: off", machine=("user", kernel))
    assert (tmp_path / "log.txt").exists()


def test_a_node_that_cannot_confine_starts_no_script(tmp_path):
    write(tmp_path, {"train.py": f"open('{tmp_path}/ran', 'w')"})
    run = jobs.run(tmp_path, "train.py", machine=("user", "bare")).runs["train"]
    assert (run.outcome, "--unconfined" in run.reason, (tmp_path / "ran").exists()) == ("missing", True, False)
    assert jobs.run(tmp_path, "train.py", machine=("user", "overlay")).runs["train"].outcome == "ok"


def test_where_possible_runs_on_such_a_node_and_says_what_it_left_out(tmp_path):
    scripts = {"home": ORDINARY["home"]}
    runs, changed = run_in_project(tmp_path, ("user", "bare"), scripts, "start: cold\nconfine: where_possible")
    assert (changed, failures(runs)) == (set(), {})
    assert "the protection of your files, which the machine does not allow" in runs["home"].left_out


@pytest.mark.parametrize(("kernel", "flag"), [("bare", "--unconfined"), ("only_landlock", "--network")])
def test_the_command_refuses_to_start_there(tmp_path, kernel, flag):
    write(tmp_path, {"train.py": "", "study.yaml": MINIMAL})
    prefix = machines.prefix("user" if os.geteuid() else "root", kernel)
    process = command(*prefix, GRADSLEUTH, "check", "train.py", "--config", "study.yaml", cwd=tmp_path)
    assert (process.returncode, flag in process.stderr) == (2, True), process.stderr
    assert not (tmp_path / "gradsleuth-results").exists()


def test_a_shortened_training_replaces_no_real_file(tmp_path):
    training = """
        import numpy as np
        import tensorflow as tf
        w = tf.Variable(1.0)
        for _ in range(10**7):
            with tf.GradientTape() as tape:
                loss = tf.square(w - 3.0)
            w.assign_sub(1e-6 * tape.gradient(loss, w))
    """
    saves = {
        "array": "np.save('{}/weights.npy', w.numpy())",
        "checkpoint": "tf.train.Checkpoint(w=w).write('{}/model')",
    }
    kept = write(tmp_path / "kept", dict.fromkeys(("weights.npy", "model.index"), "trained for days"))
    write_scenario(
        tmp_path / "s", {name: textwrap.dedent(training) + save.format(kept) for name, save in saves.items()}
    )
    results = check(tmp_path, "s", config=MINIMAL + NO_CONTROL + f"writable: {kept}\nmax_steps: 3\nwatch: 1\n")
    assert {file.name: file.read_text() for file in kept.iterdir()} == dict.fromkeys(
        ("weights.npy", "model.index"), "trained for days"
    )
    assert results.script("array")["status"] == "checked"  # What it was stopped before takes no gradient.
    assert "before it replaced model" in results.script("checkpoint")["reason"]
