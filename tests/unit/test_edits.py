"""The first edit that is proposed for a finding. Whether an edit holds is for tests/e2e/test_patches.py."""

import textwrap

import pytest

from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis.patches import edits, syntax
from gradsleuth.diagnosis.patches.edits.context import Context
from gradsleuth.diagnosis.wording import Diagnosed
from gradsleuth.records import Gradient, Observation, Script, Site
from gradsleuth.records.evidence import Link

IMPORTS = "import keras\nimport numpy as np\nimport tensorflow as tf\n"


def proposed(kind, code, imports=IMPORTS, **fields):
    """The line at fault ends in `#!`."""
    text = imports + textwrap.dedent(code).lstrip("\n")
    blamed, asking = (
        next((Site("a.py", n) for n, line in enumerate(text.split("\n"), 1) if mark in line), None)
        for mark in ("#!", ".gradient(")
    )
    symptom, _, cause = kind.partition(":")
    finding = Diagnosed(symptom=symptom, cause=cause, severity="fault", message="", site=blamed, **fields)
    seen = Observation("call", 1, asking, "tape", "eager", [Gradient("w", [], "float32", None)])
    script = Script("a", "a.py", "a.py", [], "", [], {"a.py": text})
    found = edits.candidates_in(Context(finding, script, seen))
    return [one.files["a.py"].removeprefix(imports).replace("  #!", "").rstrip("\n") for one in found]


@pytest.mark.parametrize(
    ("kind", "op", "before", "after"),
    [
        ("non_finite:infinite_slope", "Sqrt", "d = 1 / tf.sqrt(a - b)", "d = 1 / tf.sqrt(tf.maximum(a - b, 1e-12))"),
        (
            "non_finite:infinite_slope",
            "Sqrt",
            "d = tf.norm(v, axis=1)",
            "d = tf.sqrt(tf.maximum(tf.reduce_sum(tf.square(v), axis=1), 1e-12))",
        ),
        ("non_finite:domain", "RealDiv", "m = -(a + b) / n", "m = tf.math.divide_no_nan(-(a + b), n)"),
        ("non_finite:domain", "Log", "e = tf.math.log(1 - tf.sigmoid(a + b))", "e = tf.math.log_sigmoid(-(a + b))"),
        ("non_finite:overflow", "Exp", "y = tf.math.log(1 + tf.exp(x))", "y = tf.nn.softplus(x)"),
        ("non_finite:overflow", "Exp", "y = tf.math.log(tf.reduce_sum(tf.exp(x), 1))", "y = tf.reduce_logsumexp(x, 1)"),
        (
            "non_finite:domain",
            "Softmax",
            "p = tf.nn.softmax(tf.where(m, s, -np.inf))",
            "p = tf.nn.softmax(tf.where(m, s, -1e9))",
        ),
        (
            "non_finite:masked_branch",
            "Log",
            "y = tf.where(x > 0, tf.math.log(x), 0.0)",
            "y = tf.where(x > 0, tf.math.log(tf.where(x > 0, x, tf.ones_like(x))), 0.0)",
        ),
        (
            "none_gradient:numpy",
            None,
            "y = 2 * np.sum((p.numpy() - t) ** 2, axis=1) / np.sqrt(2)",
            "y = 2 * tf.reduce_sum((p - t) ** 2, axis=1) / np.sqrt(2)",
        ),
        ("none_gradient:numpy", None, "y = float(a - b) * 2", "y = (a - b) * 2"),
        ("none_gradient:stop_gradient", None, "y = 'é' * tf.stop_gradient(a + b)", "y = 'é' * (a + b)"),
        ("none_gradient:rebound", None, "w = tf.Variable(start) * 0.1", "w = tf.Variable(start * 0.1)"),
        (
            "loss_mismatch:logits_as_probabilities",
            None,
            "m.compile('sgd', 'binary_crossentropy')",
            "m.compile('sgd', keras.losses.BinaryCrossentropy(from_logits=True))",
        ),
        (
            "loss_mismatch:unreachable_targets",
            None,
            "m.add(Dense(1, activation='relu', name='y'))",
            "m.add(Dense(1, name='y'))",
        ),
        (
            "exploding_gradient:rate",
            None,
            "o = keras.optimizers.SGD()",
            "o = keras.optimizers.SGD(learning_rate=0.001)",
        ),
        (
            "data_pipeline:unpaired",
            None,
            "d = tf.data.Dataset.zip((x.shuffle(9), y)).batch(2)",
            "d = tf.data.Dataset.zip((x, y)).shuffle(9).batch(2)",
        ),
        ("run_to_run:hash_order", None, "names = list(set(words))", "names = sorted(set(words))"),
    ],
)
def test_an_edit_within_a_line(kind, op, before, after):
    assert proposed(kind, f"{before}  #!", op=op)[0] == after


def test_an_input_far_outside_the_domain_gets_no_clamp():
    line = "y = tf.math.log(x)  #!"
    assert proposed("non_finite:domain", line, op="Log", facts={"inputs": ["-0.7"]}) == []
    assert proposed("non_finite:domain", line, op="Log", facts={"inputs": ["0"]})


@pytest.mark.parametrize(("shape", "count"), [("(8, 1)", 1), ("(8, 3)", 0), ("(8, 11)", 0)])
def test_only_a_softmax_of_one_entry_becomes_a_sigmoid(shape, count):
    path = [Link("Softmax", None, shape, blamed=True)]
    assert len(proposed("zero_gradient:constant", "p = tf.nn.softmax(z)  #!", path=path)) == count


@pytest.mark.parametrize(
    ("loss", "count"), [("y * tf.math.log(p) + (1 - y) * tf.math.log(1 - p)", 1), ("p - y * tf.math.log(p)", 0)]
)
def test_only_a_probability_gets_a_sigmoid(loss, count):
    code = f"p = keras.layers.Dense(1)(x)\nloss = {loss}  #!"
    assert len(proposed("non_finite:domain", code, op="Log", facts={"inputs": ["-0.7"]})) == count


def test_a_model_is_not_run_twice_for_its_logits():
    code = "p = tf.nn.softmax(model(x))\nloss = -y * tf.math.log(p)  #!"
    assert (
        proposed("nan_risk:unguarded", code, op="Log")[0]
        == "logits = model(x)\np = tf.nn.softmax(logits)\nloss = -y * tf.nn.log_softmax(logits)"
    )


def test_work_moves_into_the_tape_with_its_comments_and_without_the_data():
    code = """
    def step():
    \tx = draw()
    \th = net(x)  # hidden
    \tcost = f(h,  #!
    \t         x)
    \twith tf.GradientTape() as tape:
    \t\tloss = 2 * cost
    \treturn tape.gradient(loss, net.trainable_variables)
    """
    moved = (
        "\tx = draw()\n\twith tf.GradientTape() as tape:\n\t\th = net(x)  # hidden\n\t\tcost = f(h,\n\t\t         x)\n"
    )
    assert moved in proposed("none_gradient:outside_tape", code)[0]


def test_a_loss_after_the_tape_is_indented():
    code = "with tf.GradientTape() as tape:\n  y = net(x)\n# why\nloss = f(y)  #!\ng = tape.gradient(loss, w)"
    assert proposed("none_gradient:outside_tape", code) == [
        code.replace("# why\nloss = f(y)  #!", "# why\n  loss = f(y)")
    ]


def test_an_optimizer_whose_rate_changes_stays_in_its_loop():
    loop = "for epoch in range(9):\n    o = keras.optimizers.Adam({})  #!\n    train(o)"
    assert proposed("optimizer_reset:in_a_loop", loop.format("0.1 / epoch")) == []
    assert proposed("optimizer_reset:in_a_loop", loop.format("0.1"))[0].startswith(
        "o = keras.optimizers.Adam(0.1)\nfor"
    )


def test_arrays_are_reordered_by_one_permutation():
    (text,) = proposed("data_pipeline:unpaired", "x = x[rng.permutation(n)]  #!\ny = y[rng.permutation(n)]")
    assert text == "order = rng.permutation(n)\nx = x[order]\ny = y[order]"
    (text,) = proposed("data_pipeline:unpaired", "np.random.shuffle(x)  #!\nnp.random.shuffle(y)")
    assert text == "order = np.random.permutation(len(x))\nx[:] = x[order]\ny[:] = y[order]"


def test_a_missing_import_is_added():
    (text,) = proposed("non_finite:domain", "import keras\ny = a / b  #!", imports="", op="RealDiv")
    assert text == "import keras\nimport tensorflow as tf\ny = tf.math.divide_no_nan(a, b)"


@pytest.mark.parametrize(
    "call", ["f()", "f(a)", "f(a,)", "f((a))", "f(x for x in a)", "f(a, b=(1, 2))", "f(\n  a,  # why\n)"]
)
def test_a_keyword_joins_any_call_or_none(call):
    file = syntax.File("a.py", call)
    splice = syntax.append_argument(file.tree.body[0].value, "k=1")
    if "for" in call:
        with pytest.raises(SyntaxError):
            syntax.edited([splice])
    else:
        assert syntax.File("a.py", syntax.edited([splice])["a.py"]).tree.body[0].value.keywords[-1].arg == "k"


def test_each_edit_is_for_a_cause_that_exists():
    for kind in {kind for module in edits._MODULES for kinds, _ in module.EDITS for kind in kinds}:
        symptom, _, cause = kind.partition(":")
        assert cause in ("", *SYMPTOMS[symptom].causes), kind
