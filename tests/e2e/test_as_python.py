"""A script starts and ends as under Python, and a notebook as under Jupyter."""

import sys

import pytest

from tests import jobs
from tests.support import MINIMAL, NO_CONTROL, SQUARE, check, command, notebook_of, write, write_scenario

SCRIPTS = {
    "globals": "print(sorted(globals()), __file__, __spec__, __package__, type(__loader__).__name__)",
    "path": "import os, sys; print(sys.path[0], sys.argv, os.getcwd())",
    "ends": """
        import atexit, threading, time
        from concurrent.futures import ThreadPoolExecutor
        atexit.register(print, "exit handler")
        ThreadPoolExecutor(1).submit(lambda: (time.sleep(0.1), print("executor")))
        threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
        raise SystemExit
    """,
    "spawns": """
        import multiprocessing
        def square(x): return x * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(square, [2, 3]))
    """,
    "linked": "",
    "resource": "NAME = 'not the standard one'",
    "hides": "import resource; print(resource.NAME)",
}


def test_scripts_print_what_they_print_under_python(tmp_path):
    folder = write_scenario(tmp_path / "a/b/s", SCRIPTS)
    write(tmp_path / "a/b/real", {"main.py": "import helper; print(helper.__file__, __file__)", "helper.py": ""})
    (folder / "linked.py").unlink()
    (folder / "linked.py").symlink_to("../real/main.py")
    runs = jobs.run(tmp_path, "a/b/s", "a/b/s", machine=("user", "overlay")).runs
    plain = {name: ("ok", command(sys.executable, folder / f"{name}.py", cwd=folder).stdout) for name in SCRIPTS}
    assert {name: (run.outcome, run.output) for name, run in runs.items()} == plain


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
def test_a_script_works_in_the_folder_of_the_command(tmp_path, kernel):
    script = """
        import os, shutil, sys
        import helper
        shutil.rmtree("logs")
        print(open(sys.argv[1]).read(), os.path.relpath(__file__), helper.NAME)
    """
    files = {"p/config.json": "outer", "p/src/config.json": "inner", "p/logs/old": "", "p/src/logs/old": ""}
    write(tmp_path, files | {"p/src/train.py": script, "p/src/helper.py": "NAME = 'beside'", "p/helper.py": ""})

    def output(workdir):
        config = f"start: cold\nargs: config.json\n{workdir}"
        return jobs.run(tmp_path, "p/src/train.py", "p", config, ("user", kernel)).runs["train"].output

    assert output("") == "outer src/train.py beside\n"
    assert output("workdir: script") == "inner train.py beside\n"
    assert (tmp_path / "p/logs/old").exists()


def test_a_notebooks_shell_does_nothing(tmp_path):
    marker = tmp_path / "home" / ".cache" / "ran"  # A write there would be real.
    cells = [
        f"files = !touch {marker}",
        f"get_ipython().system('touch {marker}')",
        "display(files, '__file__' in dir(), open('beside.txt').read())",
    ]
    write(tmp_path, {"a/b/c/n.ipynb": notebook_of(*cells, "import asyncio\nprint(await asyncio.sleep(0, 'awaited'))")})
    write(tmp_path, {"a/b/c/beside.txt": "own folder"})
    run = jobs.run(tmp_path, "a/b/c/n.ipynb", "a").runs["n"]
    assert (run.outcome, run.output, marker.exists()) == ("ok", "[]\nFalse\nown folder\nawaited\n", False)


LATE = """
import atexit, time
from concurrent.futures import ThreadPoolExecutor
def late():
    time.sleep(0.2)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.round(w))
    tape.gradient(loss, w)
"""


@pytest.mark.slow
def test_late_gradients_are_seen_and_an_odd_error_blocks_no_report(tmp_path):
    scripts = {
        "executor": SQUARE + LATE + "ThreadPoolExecutor(1).submit(late)",
        "at_exit": SQUARE + LATE + "atexit.register(late)",
        "latin": SQUARE + "import os\nraise ValueError('cannot read ' + os.fsdecode(b'caf\\xe9.png'))",
    }
    write_scenario(tmp_path / "s", scripts)
    results = check(tmp_path, "s", config=MINIMAL + NO_CONTROL)
    for variant in ("executor", "at_exit"):
        assert results.faults(variant) == [("none_gradient", "no_op_gradient", 13)]
    assert "cannot read caf?.png" in results.script("latin")["reason"]
