"""A module of the user's is theirs wherever it lies."""

import pytest

from tests.support import MINIMAL, NO_CONTROL, check, write

OPS = """
import tensorflow as tf

def rounded(w):
    return tf.round(w)

def floored(w):
    return tf.floor(w)  # gradsleuth: ignore[none_gradient]

def train(w, steps, squash):
    for _ in range(steps):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(squash(w))
        tape.gradient(loss, w)
"""

SCRIPT = """
import os, sys
sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), ".."))
import tensorflow as tf
from lib import ops

w = tf.Variable([1.0, 2.0])
ops.train(w, 10**9, tf.square)
ops.train(w, 1, ops.rounded)
ops.train(w, 1, ops.floored)
"""


@pytest.mark.slow
def test_a_module_above_the_script_gives_its_line_its_ignore_and_its_loops(tmp_path):
    write(tmp_path, {"lib/ops.py": OPS, "tests/check.py": SCRIPT})
    results = check(tmp_path, "tests/check.py", "--max-steps", "3", config=MINIMAL + NO_CONTROL)
    (finding,) = results.findings("check", severity="fault")
    assert (finding["file"], finding["line"], finding["code"]) == ("../lib/ops.py", 4, "return tf.round(w)")
    script = results.script("check")
    assert ([one["op"] for one in script["ignored"]], script["status"]) == (["Floor"], "checked")
    assert set(results.rows("check").observations) == {"5"}
