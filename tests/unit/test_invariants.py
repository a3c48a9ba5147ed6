"""Masks, examples and micro-batches, on small steps that are captured in this process."""

import inspect
import linecache

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from gradsleuth import in_process
from gradsleuth.backends.tensorflow.engine import invariants
from gradsleuth.backends.tensorflow.engine.input_roles import InputRoles
from gradsleuth.diagnosis import diagnose
from tests.unit.steps import Builder

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

RANDOM = np.random.RandomState(0)
SEQUENCES = RANDOM.normal(size=(6, 4, 3)).astype("float32")
TARGETS = RANDOM.normal(size=(6, 2)).astype("float32")
TOKENS = (RANDOM.randint(1, 9, (6, 5)) * (np.arange(5) < np.array([5, 1, 3, 2, 4, 1])[:, None])).astype("int32")
WEIGHTS = np.float32([1, 0, 2, 1, 0, 1])
GRAPH = (RANDOM.uniform(size=(6, 6)) < 0.5).astype("float32")


def variable(*shape):
    return tf.Variable(np.random.RandomState(1).normal(size=shape).astype("float32") / 2)


def outcome(symptom, program):
    """The findings, each with the text of its line, and the state in the ledger."""
    diagnosis = diagnose.look_for(symptom, in_process.subject_of(program))
    found = [(f.severity, f.cause, linecache.getline(__file__, f.site.line)) for f in diagnosis.findings]
    return found, {entry.state for entry in diagnosis.ledger}


def assert_fault(symptom, program, cause, at="# here"):
    ((severity, found, line),), states = outcome(symptom, program)
    assert (severity, found, states) == ("fault", cause, {"found"}) and at in line


def one_step(loss):
    def program():
        keras.utils.set_random_seed(0)
        with tf.GradientTape() as tape:
            target = loss()
        tape.gradient(target, tape.watched_variables())

    return program


def error_of(hidden):
    return tf.reduce_mean(tf.square(tf.tanh(hidden) @ variable(hidden.shape[-1], 2) - TARGETS))


def test_the_roles_of_a_steps_inputs():
    made = Builder()
    features, labels, weights = map(made.value, (SEQUENCES[:, 0], TARGETS, WEIGHTS[:, None]))
    kernel = made.op("ReadVariableOp", variable(3, 2).read_value())
    kernel.node.inputs = []
    prediction = made.op("Tanh", made.op("MatMul", features, kernel))
    loss = made.op("Sum", made.op("Mul", made.op("SquaredDifference", prediction, labels), weights), [0, 1])
    step = made.step(loss, kernel)
    roles = InputRoles(step)
    assert roles.features == [features] and [(m.prediction, m.label) for m in roles.meetings] == [(prediction, labels)]
    assert {symptom: (one.measured, one.evidence) for symptom, one in invariants.check(step).items()} == {
        "mask_ignored": (True, []),
        "mixed_examples": (True, []),
    }


# Examples


def through(middle):
    """A layer on each step of a sequence, `middle`, a mean over time, and a last layer."""
    return one_step(lambda: error_of(tf.reduce_mean(tf.tanh(middle(tf.tanh(SEQUENCES @ variable(3, 3)))), -2)))


def attend(queries):
    return tf.nn.softmax(tf.matmul(queries, queries, transpose_b=True)) @ queries


MIXING = [
    ("layout", lambda h: tf.transpose(tf.cumsum(tf.reshape(h, (4, 6, 3))), (1, 0, 2))),
    ("layout", lambda h: tf.reshape(tf.transpose(h, (1, 0, 2)), (6, 4, 3))),
    ("normalised", lambda h: h * tf.nn.softmax(h, axis=0)),
    ("normalised", lambda h: tf.math.l2_normalize(h)),
    ("normalised", lambda h: tf.nn.softmax(layers.BatchNormalization()(h, training=True), axis=0)),
    ("misaligned", lambda h: h + tf.reverse(h, [0])),
    ("wrong_axis", lambda h: tf.cumsum(h)),
    ("wrong_axis", lambda h: h * (tf.reduce_mean(h, 0) @ variable(3, 3))),
    ("moved_axis", lambda h: tf.transpose(layers.Conv1D(3, 2, padding="same")(tf.transpose(h, (1, 0, 2))), (1, 0, 2))),
]


@pytest.mark.parametrize(("cause", "middle"), MIXING)
def test_the_op_that_mixes_examples(cause, middle):
    assert_fault("mixed_examples", through(middle), cause, at=inspect.getsource(middle))


@pytest.mark.parametrize(
    ("state", "middle"),
    [
        ("checked", attend),
        ("checked", lambda h: layers.BatchNormalization()(h, training=True)),
        ("checked", lambda h: (h - tf.reduce_mean(h, 0)) / tf.math.reduce_std(h, 0)),
        ("checked", lambda h: tf.transpose(tf.cumsum(tf.transpose(h, (1, 0, 2))), (1, 0, 2))),
        ("checked", lambda h: tf.reshape(tf.reshape(h, (-1, 3)) @ variable(3, 3), (6, 4, 3))),
        ("not_applicable", lambda h: 0.7 * h + 0.3 * h[::-1]),
        ("not_applicable", lambda h: h + tf.gather(h, [2, 0, 1, 5, 3, 4])),
        ("not_applicable", lambda h: tf.einsum("ij,jtf->itf", GRAPH, h)),
    ],
)
def test_what_is_meant_to_mix_examples_or_does_not(state, middle):
    assert outcome("mixed_examples", through(middle)) == ([], {state})


def test_in_batch_negatives_belong_to_the_loss():
    def loss():
        embedded = SEQUENCES[:, 0] @ variable(3, 4)
        return -tf.reduce_sum(GRAPH * tf.nn.log_softmax(tf.matmul(embedded, embedded, transpose_b=True), axis=0))

    assert outcome("mixed_examples", one_step(loss)) == ([], {"not_applicable"})


def test_the_batch_axis_of_time_major_code_is_found():
    frames, labels = (np.moveaxis(array, 1, 0) for array in (SEQUENCES, SEQUENCES[..., :2]))
    program = one_step(lambda: tf.reduce_mean(tf.square(tf.cumsum(frames @ variable(3, 3)) @ variable(3, 2) - labels)))
    assert outcome("mixed_examples", program) == ([], {"checked"})


def test_a_table_of_positions_as_long_as_the_batch_is_no_batch():
    def loss():
        return error_of(
            tf.reduce_mean(tf.tanh(GRAPH[..., None] @ variable(1, 3) + np.tile(TARGETS, 9) @ variable(18, 3)), 1)
        )

    assert outcome("mixed_examples", one_step(loss)) == ([], {"checked"})


def test_the_rows_of_a_plain_matrix_may_be_one_set():
    ((severity, _, _),), _ = outcome("mixed_examples", one_step(lambda: error_of(attend(TARGETS @ variable(2, 3)))))
    assert severity == "note"


# Masks


def embedded():
    return layers.Embedding(9, 3, mask_zero=True)(tf.constant(TOKENS))


def test_an_op_that_drops_a_keras_mask():
    def loss():
        hidden = layers.Dense(3)(embedded())
        hidden = hidden * 2.0  # here
        return error_of(layers.GlobalAveragePooling1D()(hidden))

    assert_fault("mask_ignored", one_step(loss), "lost")


def test_a_layer_is_blamed_where_it_is_called():
    def loss():
        pool = layers.GlobalMaxPooling1D()
        return error_of(pool(embedded()))  # here

    assert_fault("mask_ignored", one_step(loss), "lost")


@pytest.mark.parametrize(
    "pooled",
    [
        lambda: layers.GlobalAveragePooling1D()(layers.Dense(3)(embedded())),
        lambda: layers.SimpleRNN(2, return_sequences=True)(embedded())[:, -1],
        lambda: tf.reduce_sum(layers.Masking()(np.float32(TOKENS[..., None])), 1),
    ],
)
def test_a_keras_mask_that_holds(pooled):
    assert outcome("mask_ignored", one_step(lambda: error_of(pooled()))) == ([], {"checked"})


def test_a_window_that_reaches_into_the_padding_is_a_note():
    def loss():
        hidden = layers.Conv1D(3, 3, padding="same")(embedded())
        return error_of(layers.GlobalAveragePooling1D()(hidden, mask=TOKENS != 0))

    ((severity, cause, _),), _ = outcome("mask_ignored", one_step(loss))
    assert (severity, cause) == ("note", "window")


def attention(hide, pool):
    def loss():
        tokens = tf.constant(TOKENS)
        mask, hidden = tf.cast(tokens != 0, tf.float32), tf.gather(variable(9, 3), tokens)
        scores = hide(tf.matmul(hidden, hidden, transpose_b=True), mask)
        return error_of(pool(tf.nn.softmax(scores) @ hidden, mask))

    return one_step(loss)


def hide_keys(scores, mask):
    return scores - 1e9 * (1 - mask[:, None])


def masked_sum(hidden, mask):
    return tf.reduce_sum(hidden * mask[..., None], 1)


@pytest.mark.parametrize(
    "hide",
    [
        lambda scores, mask: scores * mask[:, None],
        lambda scores, mask: scores - 1e9 * mask[:, None],
        lambda scores, mask: scores - 1e9 * (1 - mask[..., None]),
    ],
)
def test_a_mask_of_the_scripts_that_hides_nothing(hide):
    assert_fault("mask_ignored", attention(hide, masked_sum), "misapplied", at=inspect.getsource(hide))


def test_a_mask_of_the_scripts_that_is_left_out():
    program = attention(hide_keys, lambda hidden, _: tf.reduce_mean(hidden, 1))  # here
    assert_fault("mask_ignored", program, "not_applied")
    assert outcome("mask_ignored", attention(hide_keys, masked_sum)) == ([], {"checked"})


def test_padding_without_a_mask_is_ordinary_data():
    program = attention(lambda scores, _: scores, lambda hidden, _: tf.reduce_mean(hidden, 1))
    assert outcome("mask_ignored", program) == ([], {"not_applicable"})


def weighted(total):
    return one_step(lambda: total(tf.square(SEQUENCES[:, 0] @ variable(3, 1) - TARGETS[:, :1])))


@pytest.mark.parametrize(
    ("cause", "total"),
    [
        ("weights_broadcast", lambda losses: tf.reduce_mean(losses * WEIGHTS)),
        ("weights_after_mean", lambda losses: tf.reduce_sum(tf.reduce_mean(losses) * WEIGHTS)),
    ],
)
def test_weights_of_zero_that_hide_nothing(cause, total):
    assert_fault("mask_ignored", weighted(total), cause, at=inspect.getsource(total))


@pytest.mark.parametrize("passes_them_on", [True, False])
def test_the_sample_weights_of_a_train_step(passes_them_on):
    class Model(keras.Sequential):
        def train_step(self, data):
            x, y, weights = data
            with tf.GradientTape() as tape:
                loss = self.compute_loss(x, y, self(x), weights if passes_them_on else None)
            tape.gradient(loss, self.trainable_variables)

    def program():
        model = Model([keras.Input((3,)), layers.Dense(2)])
        model.compile(loss="mse")
        model.train_step(tuple(map(tf.constant, (SEQUENCES[:, 0], TARGETS, WEIGHTS))))

    found, states = outcome("mask_ignored", program)
    causes = [cause for _, cause, _ in found]
    assert (causes, states) == (([], {"checked"}) if passes_them_on else (["weights_unused"], {"found"}))


# Micro-batches


def accumulating(parts, loss, share):
    def program():
        keras.utils.set_random_seed(0)
        layer, optimizer = layers.Dense(2, kernel_regularizer="l2"), keras.optimizers.SGD(0.1)
        total = [0.0, 0.0]
        for rows in parts:
            with tf.GradientTape() as tape:
                target = loss(tf.reduce_sum(tf.square(layer(SEQUENCES[rows, 0]) - TARGETS[rows]), 1), layer, rows)
            gradients = tape.gradient(target, layer.trainable_variables)
            total = [summed + share(rows) * gradient for summed, gradient in zip(total, gradients, strict=True)]
        optimizer.apply(total, layer.trainable_variables)

    return program


UNEQUAL, EQUAL = ([0, 1, 2, 3], [4, 5]), ([0, 1, 2], [3, 4, 5])


def mean(losses, layer, rows):
    return tf.reduce_mean(losses) + sum(layer.losses)


def weighted_mean(losses, layer, rows):
    return tf.reduce_sum(losses * WEIGHTS[rows]) / WEIGHTS[rows].sum()


def share_of_all(losses, layer, rows):
    return tf.reduce_sum(losses) / 6 + sum(layer.losses)


@pytest.mark.parametrize(
    ("parts", "loss", "share", "expected"),
    [
        (UNEQUAL, mean, lambda rows: 0.5, [("fault", "unequal_parts")]),
        (UNEQUAL, mean, lambda rows: len(rows) / 6, []),
        (EQUAL, mean, lambda rows: 0.5, []),
        (EQUAL, weighted_mean, lambda rows: 0.5, [("fault", "unequal_parts")]),
        (EQUAL, share_of_all, lambda rows: 1.0, [("fault", "penalty_per_part")]),
        (EQUAL, mean, lambda rows: 1.0, [("note", "sum_of_means")]),
    ],
)
def test_micro_batches(parts, loss, share, expected):
    found, states = outcome("replica_scaling", accumulating(parts, loss, share))
    assert [one[:2] for one in found] == expected and states <= {"checked", "found"}
    assert all(line in inspect.getsource(loss) for _, _, line in found)
