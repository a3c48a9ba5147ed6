"""The symptoms of training, on loops that run in this process."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from gradsleuth import in_process
from gradsleuth.aggregation import verdict
from gradsleuth.diagnosis import diagnose
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records.experiments import Lost

X = np.random.RandomState(0).normal(size=(8, 3)).astype("float32")
START = np.random.RandomState(1).normal(size=(2, 3, 3)).astype("float32")
SYMPTOMS = ("untrained_variable", "misapplied_gradient", "optimizer_reset", "exploding_gradient", "loss_mismatch")


def diagnosed(program, *symptoms):
    subject = in_process.subject_of(program)
    diagnosis = diagnose.joined(subject, [diagnose.look_for(name, subject) for name in symptoms])
    assert [entry.reason for entry in diagnosis.ledger if entry.state == "not_checked"] == []
    return verdict.merged(diagnosis.findings)


def train(mistake="", rate=0.02, steps=5):
    class Net(tf.Module):
        def __init__(self):
            self.first, self.second = tf.Variable(START[0], name="first"), tf.Variable(START[1], name="second")
            self.gain = keras.Variable(np.ones(3, "float32"), trainable=mistake == "unlisted")

    net, optimizer, totals = Net(), keras.optimizers.SGD(rate, momentum=0.5), [0, 0]
    for _ in range(steps):
        with tf.GradientTape() as tape:
            scores = X @ net.first @ net.second * net.gain.value
            if mistake == "softmax":
                loss = tf.nn.sparse_softmax_cross_entropy_with_logits(X.argmax(1), tf.nn.softmax(scores))
            else:
                loss = tf.square((tf.sigmoid(scores) if mistake == "sigmoid" else scores) - X)
            loss = tf.reduce_mean(loss)
        weights = net.trainable_variables
        gradients = tape.gradient(loss, weights)
        totals = [total + gradient for total, gradient in zip(totals, gradients, strict=True)]
        if mistake == "reset":
            optimizer = keras.optimizers.SGD(rate, momentum=0.5)
        if mistake != "forgotten":
            optimizer.apply({"crossed": gradients[::-1], "sum": totals}.get(mistake, gradients), weights)


@pytest.mark.parametrize(
    ("mistake", "symptom", "cause", "cured"),
    [
        ("unlisted", "untrained_variable", "unlisted", True),
        ("crossed", "misapplied_gradient", "other_variable", False),
        ("forgotten", "misapplied_gradient", "never_applied", False),
        ("sum", "misapplied_gradient", "never_cleared", False),
        ("reset", "optimizer_reset", "every_step", True),
        ("softmax", "loss_mismatch", "probabilities_as_logits", True),
        ("sigmoid", "loss_mismatch", "unreachable_targets", False),
    ],
)
def test_a_mistake_gets_its_cause(mistake, symptom, cause, cured):
    (finding,) = diagnosed(functools.partial(train, mistake), symptom)
    assert (finding.cause, finding.severity) == (cause, "fault")
    assert ["the loss ends at" in cure.result for cure in finding.cures] == [True] * cured


def test_a_healthy_loop_is_checked_and_has_no_finding():
    assert diagnosed(train, *SYMPTOMS, "inference_mode") == []


def test_an_explosion_is_cured_and_has_its_nan_beneath_it():
    (finding,) = diagnosed(functools.partial(train, rate=3.0, steps=8), "exploding_gradient", "non_finite")
    assert (finding.symptom, finding.severity) == ("exploding_gradient", "fault")
    assert any(cure.worked for cure in finding.cures)
    assert [consequence[:10] for consequence in finding.consequences] == ["NaN or Inf"]


@pytest.mark.parametrize(("training", "expected"), [(False, ["note"]), (True, [])])
def test_normalisation_in_inference_mode_is_a_note(training, expected):
    def program():
        layer = keras.layers.BatchNormalization()
        for _ in range(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((layer(X, training=training) - 1) ** 2)
            layer.beta.assign_sub(0.1 * tape.gradient(loss, layer.beta))

    assert [finding.severity for finding in diagnosed(program, "inference_mode")] == expected


@pytest.mark.parametrize("symptom", SYMPTOMS)
def test_a_lost_run_is_no_all_clear(symptom):
    plain = in_process.subject_of(functools.partial(train, steps=2))
    plain.rows[0].run.inventory = None
    subject = Subject(plain.script, plain.rows, plain.limits, plain.values, lambda order: Lost("gone"))
    assert "not_checked" in {entry.state for entry in diagnose.look_for(symptom, subject).ledger}
