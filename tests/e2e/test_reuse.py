"""A stored run is reused if, and only if, all that it read is unchanged."""

import os
import shutil

import pytest

from gradsleuth.runner import stamps
from tests import jobs
from tests.support import write, write_scenario

HERE = "repo/a/s"
# For each script, the file whose change must make it stale.
READERS = {
    "opens": ("open('opened.csv').read()", f"{HERE}/opened.csv"),
    "misses": ("open('missing.csv')", f"{HERE}/missing.csv"),
    "asks": ("os.path.exists('../optional.csv')", "repo/a/optional.csv"),
    "lists": ("os.listdir('images')", f"{HERE}/images/new.png"),
    "from_home": ("open(os.path.expanduser('~/resume'))", "home/resume"),
    "in_c": ("import ctypes; ctypes.CDLL(None).fopen(b'in_c.csv', b'r')", f"{HERE}/in_c.csv"),
    "subprocess": ("os.system('cat piped.csv')", f"{HERE}/piped.csv"),
    "on_path": ("import library", "elsewhere/library.py"),
    "optional": ("__import__('plug' + 'in')", "elsewhere/plugin.py"),
    "needs_folder": ("open('logs/log.txt', 'w')", f"{HERE}/logs/other"),
}
OTHERS = {
    "variable": "os.environ.get('SECRET_RATE')",
    "unset": "'NOT_YET_SET' in os.environ",
    "writes": "import tempfile; open('log.txt', 'w').close(); open('log.txt'); open(tempfile.mkstemp()[1])",
    "downloads": "p = os.path.expanduser('~/.cache/x'); os.path.exists(p) or open(p, 'w').close(); open(p)",
}
FILES = [f"{HERE}/{name}" for name in ("opened.csv", "in_c.csv", "piped.csv", "images/a.png")]


@pytest.fixture
def project(tmp_path):
    write(tmp_path, dict.fromkeys([*FILES, "home/resume", "elsewhere/library.py"], "1"))
    scripts = {name: text for name, (text, _) in READERS.items()} | OTHERS
    write_scenario(tmp_path / HERE, {name: f"import os\n{text}" for name, text in scripts.items()})
    return tmp_path


def runner(top, kernel):
    """Each call gives the variants that ran anew."""
    keys, user = {}, "root" if os.geteuid() == 0 else "user"

    def ran(**variables):
        variables = {"SECRET_RATE": "hunter2", "PYTHONPATH": str(top / "elsewhere")} | variables
        done = jobs.run(
            top, HERE, "repo", config="start: cold\nconfine: where_possible", machine=(user, kernel), **variables
        )
        new = {name for name, run in done.runs.items() if keys.get(name) != run.key}
        keys.update({name: run.key for name, run in done.runs.items()})
        assert done.outcome.reused == len(keys) - len(new)
        return new, done.outcome.lines

    assert len(ran()[0]) == len(READERS | OTHERS)
    return ran


@pytest.mark.parametrize("kernel", ["overlay", pytest.param("landlock", marks=pytest.mark.slow)])
def test_just_the_scripts_that_read_a_thing_run_again(project, kernel):
    ran = runner(project, kernel)
    write(project, {f"{HERE}/notes.txt": "unread", f"{HERE}/opened.csv": "1", "elsewhere/unused.py": ""})
    assert ran() == (set(), ["Stored runs reused, because nothing that they read has changed: 14."])
    write(project, {file: "2" for _, file in READERS.values()})
    assert ran()[0] == set(READERS)
    new, lines = ran(SECRET_RATE="hunter3", NOT_YET_SET="")
    assert new == {"variable", "unset", "subprocess"}  # We cannot see which variables a subprocess reads.
    assert "a/s/variable.py runs again: the variable SECRET_RATE has changed." in lines
    assert not any(b"hunter" in path.read_bytes() for path in (project / "out").rglob("*") if path.is_file())


def test_where_the_kernel_hides_the_reads_any_change_to_the_project_counts(project):
    ran = runner(project, "bare")
    assert ran()[0] == set()
    write(project, {"elsewhere/library.py": "2"})
    assert ran()[0] == {"on_path"}
    write(project, {f"{HERE}/in_c.csv": "2"})
    assert "in_c" in ran()[0]


def test_an_equal_script_in_another_folder_is_another_script(tmp_path):
    script = "raise ValueError(open('data.csv').read())"
    write(
        tmp_path / "a/b", {"exp1/train.py": script, "exp1/data.csv": "1", "exp2/train.py": script, "exp2/data.csv": "2"}
    )
    reasons = [jobs.run(tmp_path, f"a/b/exp{n}/train.py", f"a/b/exp{n}").runs["train"].reason for n in (1, 2, 1)]
    assert reasons == ["ValueError: 1", "ValueError: 2", "ValueError: 1"]


def test_a_large_file_replaced_with_its_size_and_time_kept_has_changed(tmp_path):
    folder = write(
        tmp_path / "a/b/c", {"t.py": "raise ValueError(open('x').read(1))", "x": "1" * 2**21, "y": "2" * 2**21}
    )
    shutil.copystat(folder / "x", folder / "y")
    assert jobs.run(tmp_path, "a/b/c/t.py", "a/b/c").runs["t"].reason == "ValueError: 1"
    shutil.copy2(folder / "y", folder / "x")
    assert jobs.run(tmp_path, "a/b/c/t.py", "a/b/c").runs["t"].reason == "ValueError: 2"


def test_our_own_failure_is_not_the_scripts_and_is_tried_again(tmp_path):
    breaks = "import sys; sys.modules['gradsleuth_probe.runner.forks.main_module'].finish = None"
    ends = {"ours": breaks, "stopped": "import os; os.kill(os.getpid(), 15)", "theirs": "import os; os._exit(70)"}
    write_scenario(tmp_path / "a/b/s", ends)
    runs = jobs.run(tmp_path, "a/b/s", "a").runs
    assert {name: run.outcome for name, run in runs.items()} == {
        "ours": "missing",
        "stopped": "missing",
        "theirs": "error",
    }
    assert runs["ours"].reason.startswith("gradsleuth's own code failed")
    assert jobs.run(tmp_path, "a/b/s", "a").outcome.reused == 1


@pytest.mark.slow
def test_the_files_that_tensorflow_reads_count(tmp_path):
    script = """
        import tensorflow as tf
        lines = tf.data.Dataset.list_files("data/*.txt", shuffle=False).flat_map(tf.data.TextLineDataset)
        raise ValueError([int(line) for line in lines.map(lambda line: tf.strings.to_number(line))])
    """
    folder = write(tmp_path / "a/b/c", {"t.py": script})
    for files, expected in [({"data/a.txt": "1"}, [1]), ({"data/a.txt": "2"}, [2]), ({"data/b.txt": "3"}, [2, 3])]:
        write(folder, files)
        assert jobs.run(tmp_path, "a/b/c/t.py", "a/b/c", config="").runs["t"].reason == f"ValueError: {expected}"
    assert jobs.run(tmp_path, "a/b/c/t.py", "a/b/c", config="").outcome.reused == 1


def test_a_folder_too_large_to_list_again_is_judged_by_its_times(tmp_path):
    write(tmp_path, {str(number): "" for number in range(2500)})
    stamp = stamps.of_path(stamps.READ, str(tmp_path))
    assert stamps.still_holds(stamps.READ, str(tmp_path), stamp, {})
    (tmp_path / "2499").rename(tmp_path / "other")
    os.utime(tmp_path, (0, 0))  # The clock may not have moved yet.
    assert not stamps.still_holds(stamps.READ, str(tmp_path), stamp, {})


def test_the_settings_of_keras_count_though_the_worker_reads_them(tmp_path):
    write(tmp_path, {"a/b/c/t.py": "", "home/.keras/keras.json": "{}"})
    jobs.run(tmp_path, "a/b/c/t.py", "a/b/c")
    write(tmp_path, {"home/.keras/keras.json": '{"floatx": "float64"}'})
    assert jobs.run(tmp_path, "a/b/c/t.py", "a/b/c").outcome.lines[0].endswith("keras.json has changed.")
