"""Pairs of programs. A line that ends in `# parts` is the one that must be named."""

import pytest

from tests.support import GRADSLEUTH, ROOT, Results, check, command, in_process, write

PAIRS = ROOT / "tests" / "cases" / "pairs"
LEAN = (
    "matrix: {seed: 0, device: cpu, mode: as_written, determinism: off, threads: default}\n"
    "thorough: off\ncold_control: off\nallow_unseeded: on\nrepeats: 1\npatches: off\n"
)
HEALTHY = {
    "keras": ["renamed", "split", "loop", "reloaded", "tf_keras_port"],
    "plain": ["reordered", "compiled", "session"],
    "resume": ["whole"],
    "state": ["made_in_another_order", "in_a_function"],
}
PARTING = {
    ("keras", "bad_port"): (1, "forward", ""),
    ("keras", "other_rate"): (1, "update", ""),
    ("plain", "minus"): (2, "forward", ""),
    ("plain", "clipped"): (2, "weights", ""),
    ("plain", "detached"): (2, "backward", ""),
    ("plain", "frozen"): (2, "forward", ""),
    ("resume", "wrong_key"): (4, "weights", "the weights"),
    ("resume", "no_slots"): (4, "update", "the optimizer's slots"),
    ("resume", "no_schedule"): (4, "update", "the learning rate schedule"),
    ("resume", "no_position"): (4, "data", "the data position"),
    ("resume", "no_generator"): (4, "draws", "the random number generator"),
    ("state", "other_momentum"): (1, "weights", ""),
    ("state", "left_out"): (1, "update", ""),
    ("state", "under_xla"): (1, "draws", ""),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    scenarios = (PAIRS / name for name in HEALTHY)
    return check(tmp_path_factory.mktemp("pairs"), *scenarios, "--only", "differs_from_reference", config=LEAN)


@pytest.mark.parametrize(("scenario", "variant"), [(name, one) for name, some in HEALTHY.items() for one in some])
def test_a_healthy_refactor_agrees_in_every_step(results, scenario, variant):
    agreement = results.script(variant, scenario)["agreement"]
    assert (agreement["verdict"], agreement["parting"], agreement["reason"]) == ("agrees", None, "")
    assert agreement["steps"] == list(range(1, {"keras": 8, "plain": 50, "resume": 6, "state": 8}[scenario] + 1))
    assert any("other weights" in remark for remark in agreement["remarks"]) or variant not in ("renamed", "session")


@pytest.mark.parametrize(("scenario", "variant"), PARTING)
def test_the_step_the_cause_and_the_line(results, scenario, variant):
    (finding,) = results.findings(variant, scenario, symptom="differs_from_reference")
    assert (finding["step"], finding["cause"], finding["facts"]["lost"]) == PARTING[scenario, variant]
    assert finding["code"].endswith("# parts") and finding["severity"] == "note"


def test_a_weight_in_another_layout_is_neither_a_pass_nor_a_parting(results):
    agreement = results.script("transposed", "state")["agreement"]
    assert agreement["verdict"] == "not_compared" and "head in another layout" in agreement["reason"]


STEP = """
import sys
import tensorflow as tf
w = tf.Variable([1.0, 2.0])
for step in range(3):
    with tf.GradientTape() as tape:
        a, b = tf.reduce_sum(w * w), tf.reduce_sum(tf.sin(w))
        loss = a + float(sys.argv[1]) * step * b
    w.assign_sub(0.1 * tape.gradient(loss, w))
"""


def test_the_command_and_its_exit_codes(tmp_path):
    """`test_secrets.py` has a pair that cannot be compared."""
    write(tmp_path, {"a b.py": STEP, "port.py": STEP.replace("a + float", "a - float")})

    def compare(new, out):
        return Results(tmp_path / out, command(GRADSLEUTH, "compare", "'a b.py' 1", new, "--out", out, cwd=tmp_path))

    parted = compare("port.py 1", "out")
    parting = parted.script("new")["agreement"]["parting"]
    assert parted.process.returncode == 1
    assert "differs from `old` at step 2, first in the forward pass" in parted.process.stdout
    assert [(parting[side]["op"], parting[side]["site"]["line"]) for side in ("old", "new")] == [
        ("AddV2", 7),
        ("Sub", 7),
    ]
    assert compare("port.py -1", "out").process.returncode == 0


def test_diff_pairs_a_renamed_script_and_explains_its_drift(tmp_path):
    write(tmp_path, {"train.py": STEP, "port.py": STEP.replace("a + float", "a - float")})
    for name in ("train", "port"):
        check(tmp_path, f"{name}.py", "--", "1", config=LEAN, out=name)
    process = in_process("diff", "train", "port", cwd=tmp_path)
    assert process.returncode == 0 and "differs from `old` at step 2, first in the forward pass" in process.stdout
    assert "first at Sub where the reference has AddV2" in process.stdout and "port.py:7" in process.stdout


BATCHES = """
import sys
import keras
import numpy as np
import tensorflow as tf
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
x = np.random.RandomState(0).normal(size=(4, 8, 4)).astype("float32")
for step in range(4):
    batch = x[step % int(sys.argv[1])]
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(batch) ** 2)
    model.layers[0].kernel.assign_sub(0.1 * tape.gradient(loss, model.layers[0].kernel))
"""


def test_another_batch_is_blamed_on_the_line_that_picks_it(tmp_path):
    write(tmp_path, {"train.py": BATCHES})
    process = command(GRADSLEUTH, "compare", "train.py 4", "train.py 2", "--out", "out", cwd=tmp_path)
    (finding,) = Results(tmp_path / "out", process).findings("new", symptom="differs_from_reference")
    assert (finding["step"], finding["cause"], finding["line"]) == (3, "data", 8)
    assert process.stdout.count("train.py:8    batch = x[step % int(sys.argv[1])]") == 2
    assert process.stdout.splitlines()[-2] == "new differs from old at step 3."
