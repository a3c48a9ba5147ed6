"""Why a model does not learn, on small loops that run in this process. A blamed line ends in its mistake's name."""

import functools
import linecache

import keras
import numpy as np
import pytest
import tensorflow as tf

from gradsleuth import in_process
from gradsleuth.aggregation import verdict
from gradsleuth.analysis import learning
from gradsleuth.backends.tensorflow.capture import statements
from gradsleuth.backends.tensorflow.learning.reference import ReferenceLearner
from gradsleuth.diagnosis import diagnose
from gradsleuth.records.trajectory import Metric

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(320, 6)).astype("float32")
Y = np.argmax(X @ RANDOM.normal(size=(6, 3)), axis=1)
START = [0.4 * RANDOM.normal(size=shape).astype("float32") for shape in ((6, 12), (12, 3))]


def diagnosed(program, *symptoms):
    subject = in_process.subject_of(program)
    diagnosis = diagnose.joined(subject, [diagnose.look_for(name, subject) for name in symptoms])
    assert [entry.reason for entry in diagnosis.ledger if entry.state == "not_checked"] == []
    return verdict.merged(diagnosis.findings)


def line_of(finding):
    return linecache.getline(__file__, finding.site.line).strip()


def data(mistake, random):
    inputs, labels = X.copy(), Y.copy()
    if mistake == "shuffled":
        random.shuffle(inputs)  # shuffled
    if mistake == "shuffled together":
        order = random.permutation(len(inputs))
        inputs = inputs[order]
        labels = labels[order]
    if mistake == "control":
        labels = random.permutation(labels)  # control
    if mistake == "random labels":
        labels = random.randint(0, 3, len(labels))
    if mistake == "truncated":
        inputs = (inputs / 10).astype(int).astype("float32")  # truncated
    if mistake == "tiny":
        inputs = inputs / 10_000  # tiny
    return inputs, labels


def train(mistake="", rate=0.5, steps=20):
    random = np.random.RandomState(1)
    inputs, labels = data(mistake, random)
    weights = [tf.Variable(start) for start in START]
    for _ in range(steps):
        rows = random.randint(0, len(inputs), 32)
        with tf.GradientTape() as tape:
            batch = tf.constant(inputs[rows])
            if mistake == "cast":
                batch = tf.cast(tf.cast(batch / 10, tf.int32), tf.float32)  # cast
            hidden = tf.nn.relu(batch @ weights[0])
            if mistake == "mean":
                hidden = tf.tile(tf.reduce_mean(hidden, axis=0, keepdims=True), [32, 1])  # mean
            logits = hidden @ weights[1]
            targets = tf.one_hot(labels[rows], 3)
            if mistake == "smoothed":
                targets = 0 * targets + 1 / 3  # smoothed
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))
            if mistake in ("sign", "likelihood"):
                loss = -loss  # sign
            if mistake == "penalty":
                loss += 50 * tf.add_n([tf.nn.l2_loss(weight) for weight in weights])  # penalty
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            if mistake in ("ascent", "likelihood"):
                weight.assign_add(rate * gradient)  # ascent
            else:
                weight.assign_sub(rate * gradient)  # slow
            if mistake == "clipped":
                weight.assign(tf.clip_by_value(weight, -0.01, 0.01))  # clipped


@pytest.mark.parametrize(
    ("mistake", "rate", "symptom", "cause"),
    [
        ("shuffled", 0.5, "data_pipeline", "unpaired"),
        *(
            pytest.param(*row, marks=pytest.mark.slow)
            for row in [
                ("truncated", 0.5, "not_learning", "data"),
                ("cast", 0.5, "not_learning", "data"),
                ("tiny", 0.5, "not_learning", "data"),
                ("mean", 0.5, "not_learning", "model"),
                ("smoothed", 0.5, "not_learning", "loss"),
                ("sign", 0.1, "not_learning", "loss"),
                ("penalty", 0.005, "not_learning", "loss"),
                ("ascent", 0.2, "not_learning", "update"),
                ("clipped", 0.5, "not_learning", "update"),
                ("slow", 1e-6, "not_learning", "update"),
            ]
        ),
    ],
)
def test_the_stage_and_the_line_are_found_by_a_change_that_cures(mistake, rate, symptom, cause):
    (finding,) = diagnosed(functools.partial(train, mistake, rate), "zero_gradient", "not_learning")
    assert (finding.severity, finding.symptom, finding.cause) == ("fault", symptom, cause)
    assert line_of(finding).endswith(f"# {mistake}")
    assert any(curve.cures and min(curve.shares) < 0.85 for curve in finding.curves)


@pytest.mark.slow
@pytest.mark.parametrize(("mistake", "rate"), [("shuffled together", 0.001), ("likelihood", 0.02)])
def test_a_slow_start_and_a_maximised_likelihood_are_no_fault(mistake, rate):
    findings = diagnosed(functools.partial(train, mistake, rate), "not_learning")
    assert [finding.message for finding in findings if finding.severity == "fault"] == []


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "kind"), [("random labels", "no_signal"), ("control", "reordered")])
def test_labels_that_may_be_random_on_purpose_get_a_note(labels, kind):
    (finding,) = diagnosed(functools.partial(train, labels), "not_learning")
    assert (finding.severity, finding.facts["kind"]) == ("note", kind)


def classify(loss_of, batch_size, share, seed):
    """So slowly that the stages are searched. `share` of the labels are 1."""
    random = np.random.RandomState(seed)
    inputs = random.normal(size=(4000, 5)).astype("float32")
    scores = inputs @ random.normal(size=(5, 1))
    labels = (scores > np.quantile(scores, 1 - share)).astype("float32")
    weights = [tf.Variable(0.4 * random.normal(size=shape).astype("float32")) for shape in ((5, 9), (9, 1), (1,))]
    for rows in np.arange(30 * batch_size).reshape(30, -1):
        batch, own_labels = tf.constant(inputs[rows]), tf.constant(labels[rows])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(loss_of(own_labels, tf.tanh(batch @ weights[0]) @ weights[1] + weights[2]))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.02 * gradient)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss_of", "batch_size", "share", "seed", "kinds"),
    [
        (tf.nn.sigmoid_cross_entropy_with_logits, 8, 0.5, 11, []),
        (tf.nn.sigmoid_cross_entropy_with_logits, 8, 0.1, 1, []),
        (tf.nn.log_poisson_loss, 32, 0.1, 40, []),
        (lambda labels, scores: tf.square(labels - tf.reduce_mean(scores)), 8, 0.5, 4, ["constant"]),
    ],
    ids=["sure logits", "a batch of one class", "counts", "merged examples"],
)
def test_whether_a_loss_rewards_a_constant(loss_of, batch_size, share, seed, kinds):
    findings = diagnosed(functools.partial(classify, loss_of, batch_size, share, seed), "not_learning")
    assert [finding.facts["kind"] for finding in findings if finding.severity == "fault"] == kinds


def predict_counts():
    random = np.random.RandomState(0)
    inputs = random.normal(size=(180, 20)).astype("float32")
    log_rates = inputs @ random.normal(size=(20, 1)) / 8
    counts = random.poisson(np.exp(log_rates)).astype("float32")
    kernel = tf.Variable(tf.zeros((20, 1)))
    for rows in np.arange(180).reshape(30, -1):
        batch, own_counts = tf.constant(inputs[rows]), tf.constant(counts[rows])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.log_poisson_loss(own_counts, batch @ kernel))
        kernel.assign_sub(0.001 * tape.gradient(loss, kernel))


@pytest.mark.slow
def test_the_line_that_draws_noisy_labels_is_not_blamed():
    assert not any("poisson(" in line_of(finding) for finding in diagnosed(predict_counts, "not_learning"))


def test_a_model_that_learns_is_not_searched():
    executions = []
    assert diagnosed(lambda: executions.append(train()), "not_learning") == []
    assert len(executions) == 2  # The run, and the trace that the oracle needs anyway.


def test_a_short_loop_still_has_its_constant_input_followed_back():
    (finding,) = diagnosed(functools.partial(train, "cast", steps=4), "zero_gradient", "not_learning")
    assert (finding.cause, finding.op) == ("constant_input", "Cast") and line_of(finding).endswith("# cast")


def repeat_a_batch(how):
    inputs, labels, weights, start = X, Y, tf.Variable(tf.zeros((6, 3))), 0
    dataset = tf.data.Dataset.from_tensor_slices((inputs, labels)).batch(16)
    for _ in range(5):
        if how == "stuck":
            batch, own_labels = inputs[start : start + 16], labels[start : start + 16]  # stuck
        elif how == "restarted":
            batch, own_labels = next(iter(dataset))  # restarted
        else:
            batch, own_labels = inputs[:16], labels[:16]
        with tf.GradientTape() as tape:
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(own_labels, batch @ weights)
        weights.assign_sub(0.01 * tape.gradient(loss, weights))


@pytest.mark.parametrize(("how", "causes"), [("stuck", ["one_batch"]), ("restarted", ["one_batch"]), ("a test", [])])
def test_one_batch_is_a_fault_only_where_the_script_picks_it_anew(how, causes):
    findings = diagnosed(functools.partial(repeat_a_batch, how), "data_pipeline")
    assert [finding.cause for finding in findings] == causes
    assert all(line_of(finding).endswith(f"# {how}") for finding in findings)


def autoencode(decoder):
    kernel = tf.Variable(START[0])
    copies = {"tensor": tf.transpose(kernel)}  # tensor
    copies["numpy"] = kernel.numpy().T  # numpy
    for _ in range(3):
        with tf.GradientTape() as tape:
            code = X @ kernel
            if decoder == "snapshot":
                loss = tf.reduce_mean(tf.square(code - 2 * tf.matmul(X, copies["tensor"], transpose_b=True)))
            else:
                loss = tf.reduce_mean(tf.square(code @ copies.get(decoder, tf.transpose(kernel)) - X))
        kernel.assign_sub(0.1 * tape.gradient(loss, kernel))


@pytest.mark.parametrize(("decoder", "count"), [("tensor", 1), ("numpy", 1), ("tied", 0), ("snapshot", 0)])
def test_a_copy_that_stands_in_for_its_weight_is_found(decoder, count):
    findings = diagnosed(functools.partial(autoencode, decoder), "untrained_variable")
    assert [finding.cause for finding in findings] == ["stale_copy"] * count
    assert all(line_of(finding).endswith(f"# {decoder}") for finding in findings)


@pytest.mark.parametrize("updates_the_teacher", [True, False])
def test_a_teacher_that_is_updated_gets_a_note(updates_the_teacher):
    def distil():
        teacher, student = (keras.Sequential([keras.Input((6,)), keras.layers.Dense(2)]) for _ in range(2))
        weights = student.trainable_variables + (teacher.trainable_variables if updates_the_teacher else [])
        for _ in range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(teacher(X, training=False) - student(X, training=True)))
            for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
                weight.assign_sub(0.1 * gradient)

    found = [(finding.severity, finding.cause) for finding in diagnosed(distil, "inference_mode")]
    assert found == ([("note", "updated_teacher")] if updates_the_teacher else [])


@pytest.mark.parametrize("shape", [(100, 3), (100, 500), (200, 4, 4, 2)])
def test_the_reference_learner_finds_nothing_in_noise(shape):
    random = np.random.RandomState(0)
    learner = ReferenceLearner(random.normal(size=shape))
    assert not any(learner.predicts(random.randint(0, 3, shape[0])) for _ in range(50))


def test_the_reference_learner_sees_curves_tokens_and_any_scale():
    tokens = np.random.RandomState(0).randint(0, 20, (300, 5))
    assert ReferenceLearner(X * 1e-9).score(Y) > 0.5
    assert ReferenceLearner(X[:, :2]).score(X[:, 0] * X[:, 1] > 0) > 0.5
    assert ReferenceLearner(tokens).score((tokens == 7).any(axis=1)) > 0.5


def test_a_statement_does_not_read_what_it_only_measures():
    text = "labels = draw(\n    len(real), real.shape[1], other[i : i + 2]\n)\nbatch[i] = row\n"
    lines = statements.by_line(text, "train.py")
    assert lines[1] is lines[2] and lines[1].slides
    assert (lines[1].reads, lines[1].binds) == ({"draw", "len", "other", "i"}, {"labels"})
    assert lines[4].stores_into == {"batch"}


@pytest.mark.parametrize(
    ("name", "values", "improves"),
    [("accuracy", [0.3, 0.6], True), ("accuracy", [0.3, 0.35], False), ("mae", [1, 2], False)],
)
def test_only_a_metric_with_a_known_scale_counts(name, values, improves):
    assert learning.improves(Metric(name, None, values)) == improves
