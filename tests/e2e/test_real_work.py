"""Training scripts and notebooks as people write them, beside files that must not change."""

import hashlib
import json

import pytest

from tests.support import MINIMAL, NO_CONTROL, check, write, write_scenario

pytestmark = pytest.mark.slow

LARGE = b"x" * 400_000
PROJECT = {
    "my project/train.py": """
        import argparse, os, pathlib, shutil, sys
        import h5py
        import keras
        import matplotlib.pyplot as plt
        import numpy as np
        import tensorflow as tf
        from net.losses import hard_loss

        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--data", required=True)
            rows = np.loadtxt(parser.parse_args().data, delimiter=",", dtype="float32")
            assert open("../above.txt").read() == "above"
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
            model.compile("sgd", "mse")
            saving = [keras.callbacks.ModelCheckpoint("ckpt/best.weights.h5", save_weights_only=True)]
            saving.append(keras.callbacks.CSVLogger("log.csv", append=True))
            batches = tf.data.Dataset.from_tensor_slices((rows[:, :1], rows[:, 1:])).batch(2)
            model.fit(batches, callbacks=saving, verbose=0)
            tf.train.Checkpoint(model=model).save(".hidden/state")
            open("large.bin", "ab").write(b"more")
            assert os.path.getsize("large.bin") == 400_004
            tf.io.write_file("op.bin", "changed")
            tf.io.gfile.GFile("gfile.bin", "w").write("changed")
            tf.io.TFRecordWriter("records.bin").close()
            h5py.File("store.h5", "w").close()
            pathlib.Path(__file__).with_name("beside.bin").write_text("changed")
            open("../above.txt", "w").write("changed")
            os.remove(".hidden/keep.txt")
            shutil.rmtree(".cache")
            tf.io.gfile.rmtree(".logs")
            os.rename("moved", "elsewhere")
            open("elsewhere/large.bin", "w").close()
            os.chdir(".entered")
            open("file.txt", "w").close()
            plt.plot([1, 2]), plt.savefig("plot.png"), plt.show()
            with tf.GradientTape() as tape:
                loss = hard_loss(model(rows[:, :1]))
            tape.gradient(loss, model.trainable_variables)
            sys.exit(0)

        if __name__ == "__main__":
            main()
    """,
    "my project/net/__init__.py": "",
    "my project/net/losses.py": (
        "\ufeff# Précision\r\nimport tensorflow as tf\r\ndef hard_loss(y):\r\n    return tf.reduce_sum(tf.round(y))\r\n"
    ).encode(),
    "my project/data/rows.csv": "1,2\n2,4\n3,6\n4,8\n",
    "my project/log.csv": "old\n",
    "my project/.hidden/keep.txt": "keep",
    "my project/.cache/inner/file.txt": "keep",
    "my project/.logs/inner/file.txt": "keep",
    "my project/.entered/file.txt": "keep",
    "my project/moved/large.bin": LARGE,
    "above.txt": "above",
    **{
        f"my project/{n}": LARGE
        for n in ("large.bin", "op.bin", "gfile.bin", "records.bin", "store.h5", "beside.bin", "ckpt/best.weights.h5")
    },
}
CELLS = [
    ("markdown", "# A bug report"),
    ("code", "!touch ran_the_shell\n%matplotlib inline\nimport tensorflow as tf"),
    (
        "code",
        "w = tf.Variable(2.0)\nwith tf.GradientTape() as tape:\n    loss = tf.constant(w.numpy() ** 2)\n"
        "display(tape.gradient(loss, w))",
    ),
]


def contents(folder):
    files = (path for path in folder.rglob("*") if "out" not in path.parts and path.name != "study.yaml")
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("real"), PROJECT)
    cells = [{"cell_type": kind, "source": source, "metadata": {}} for kind, source in CELLS]
    write(folder, {"issue.ipynb": json.dumps({"nbformat": 4, "nbformat_minor": 0, "metadata": {}, "cells": cells})})
    before = contents(folder)
    words = "my project/train.py", "issue.ipynb", "--", "--data", "data/rows.csv"
    return check(folder, *words, config=MINIMAL + NO_CONTROL + "workdir: script"), before


def test_a_finding_may_point_into_a_package(project):
    results, _ = project
    assert set(results.rows("train").outcome) == {"ok"}, set(results.rows("train").reason)
    (finding,) = results.findings("train", severity="fault")
    assert (finding["op"], finding["file"], finding["line"]) == ("Round", "net/losses.py", 4)
    assert results.process.returncode == 1
    assert results.process.stdout.rstrip().endswith("out/report.html")


def test_the_users_files_are_unchanged(project):
    results, before = project
    assert contents(results.folder.parent) == before


def test_a_notebook_finding_gives_its_cell_and_line(project):
    results, _ = project
    (finding,) = results.findings("issue", severity="fault")
    assert (finding["cause"], finding["file"], finding["cell"], finding["line"]) == ("numpy", "issue.ipynb", 3, 3)
    assert "Skipped in the notebook, cell 2, line 1: !touch ran_the_shell" in results.script("issue")["coverage"]


LONG = {
    "endless": """
        import tensorflow as tf
        from absl import app, flags

        LIMIT = flags.DEFINE_integer("limit", None, "")

        def main(_):
            w = tf.Variable(1.0)
            for step in range(1, 10**9):
                try:
                    with tf.GradientTape() as tape:
                        loss = tf.sqrt(w * float(LIMIT.value - step))
                    tape.gradient(loss, w)
                except BaseException:
                    pass

        app.run(main)
    """,
    "two_tapes_in_threads": """
        import threading
        import tensorflow as tf

        def train(start):
            generator, critic = tf.Variable(start), tf.Variable(0.5)
            for _ in range(502):
                with tf.GradientTape() as first, tf.GradientTape() as second:
                    score = tf.sigmoid(critic * generator)
                    losses = -tf.math.log(score), -tf.math.log(1 - score)
                first.gradient(losses[0], generator)
                second.gradient(losses[1], critic)

        for start in (1.0, 2.0):
            threading.Thread(target=train, args=(start,)).start()
    """,
    "deliberate": """
        import tensorflow as tf

        @tf.custom_gradient  # gradsleuth: ignore[wrong_gradient]
        def reverse(x):
            return x, lambda upstream: -upstream

        w, idle, whole = tf.Variable(1.0), tf.Variable(1.0), tf.Variable(1)
        for _ in range(500):
            with tf.GradientTape() as tape:
                loss = reverse(w) ** 2
            tape.gradient(loss, [w, idle, whole])
    """,
}


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    folder = tmp_path_factory.mktemp("late")
    write_scenario(
        folder / "s", LONG, endless={"args": ["--limit=500"]}, deliberate={"ignore": ["none_gradient:unused"]}
    )
    config = MINIMAL + "first_step: 498\nmax_steps: 5\nmax_tensor_bytes: 20\n" + NO_CONTROL
    return check(folder, "s", "--ignore", "none_gradient:integer_dtype", config=config)


def test_a_late_window_finds_a_late_nan_and_then_stops(late):
    (finding,) = late.findings("endless", severity="fault")
    assert (finding["symptom"], finding["op"], finding["line"]) == ("non_finite", "Sqrt", 11)
    assert "from step 500" in finding["message"]
    assert set(late.rows("endless").outcome) == {"ok"}
    assert "Checked steps 498 to 502, then stopped the script (`max_steps`)." in late.script("endless")["coverage"]


def test_threads_and_several_tapes_repeat(late):
    rows = late.rows("two_tapes_in_threads")
    assert (set(rows.observations), len(set(rows.digest))) == ({"20"}, 1)
    assert (late.faults("two_tapes_in_threads"), late.script("two_tapes_in_threads")["status"]) == ([], "checked")
    assert any("max_tensor_bytes" in line for line in late.script("two_tapes_in_threads")["coverage"])


def test_three_ways_to_ignore(late):
    assert late.faults("deliberate") == []
    assert {finding["cause"] for finding in late.script("deliberate")["ignored"]} == {
        "custom_gradient",
        "unused",
        "integer_dtype",
    }
