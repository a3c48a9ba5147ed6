"""`check -m`, and the flags that make a gate of it."""

import pytest

from tests.support import MINIMAL, NO_CONTROL, check, write

ONCE = MINIMAL + NO_CONTROL + "repeats: 1\n"
PACKAGE = {
    "pkg/__init__.py": "",
    "pkg/layers.py": "import tensorflow as tf\ndef quantise(w):\n    return tf.round(w)\n",
    "pkg/train.py": """
        import os, sys
        import tensorflow as tf
        from .layers import quantise
        assert (__name__, __package__, sys.argv[1:], sys.path[0]) == ("__main__", "pkg", ["--fast"], os.getcwd())
        w = tf.Variable([1.0, 2.0])
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(quantise(w))
        tape.gradient(loss, w)
        """,
    "tests/test_layers.py": """
        import pytest
        import tensorflow as tf
        from pkg.layers import quantise
        def gradient(function):
            w = tf.Variable([1.0, 2.0])
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(function(w))
            return tape.gradient(loss, w)
        def test_many_steps():
            assert len([gradient(tf.square) for _ in range(60)]) == 60
        @pytest.mark.parametrize("function", [tf.exp, quantise])
        def test_layer(function):
            gradient(function)
        """,
}


def test_a_package_with_relative_imports(tmp_path):
    script = check(write(tmp_path, PACKAGE), "-m", "pkg.train", "--", "--fast", config=ONCE).script("pkg.train")
    (fault,) = script["findings"]
    assert (script["path"], script["status"]) == ("pkg/train.py", "checked")
    assert (fault["file"], fault["line"], fault["op"]) == ("pkg/layers.py", 3, "Round")


@pytest.mark.slow
def test_pytest_runs_every_test_and_the_finding_names_one(tmp_path):
    results = check(write(tmp_path, PACKAGE), "-m", "pytest", "--", "tests", config=ONCE)
    (fault,) = results.findings("pytest", severity="fault")
    assert (fault["file"], fault["line"]) == ("pkg/layers.py", 3)
    assert fault["test"] == "tests/test_layers.py::test_layer[quantise]" and fault["test"] in fault["message"]
    assert results.script("pytest")["status"] == "checked" and not (tmp_path / ".pytest_cache").exists()


@pytest.mark.slow
def test_fail_on_reuses_the_runs_and_fresh_does_not(tmp_path):
    script = """
        import tensorflow as tf
        w = tf.Variable([[1.0], [2.0], [4.0]])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(w - tf.constant([1.0, 2.0, 3.0])))
        tape.gradient(loss, w)
        """
    write(tmp_path, {"train.py": script})
    assert check(tmp_path, "train.py", config=ONCE).process.returncode == 0
    strict = check(tmp_path, "train.py", "--fail-on", "broadcast", config=ONCE)
    assert (strict.process.returncode, strict.faults("train")) == (1, [("broadcast", "outer_pairing", 4)])
    assert "reused" in strict.process.stdout
    shards = set(strict.folder.rglob("*.runs.jsonl"))
    fresh = check(tmp_path, "train.py", "--fresh", config=ONCE)
    assert "reused" not in fresh.process.stdout and shards.isdisjoint(fresh.folder.rglob("*.runs.jsonl"))
