"""Each symptom module, on a function in this process or on runs that are written down by hand."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from gradsleuth import in_process
from gradsleuth.aggregation import coverage
from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis import diagnose
from gradsleuth.diagnosis.subject import Subject
from gradsleuth.records import Reset, Site
from gradsleuth.records.experiments import Lost
from gradsleuth.results.ledger import GRADIENTS, Ledger, status_of
from gradsleuth.results.rows import Row, settle_outcomes


def subject_of(loss, start=(1.0, 2.0)):
    def program():
        w = tf.Variable(start)
        with tf.GradientTape() as tape:
            target = tf.reduce_sum(loss(w))
        tape.gradient(target, w)

    return in_process.subject_of(program)


def diagnosis_of(name, subject):
    """A module that raises finds nothing and leaves a gap, which must not pass for either."""
    diagnosis = diagnose.look_for(name, subject)
    assert [entry.reason for entry in diagnosis.ledger if "own code failed" in entry.reason] == []
    return diagnosis


def found(name, subject):
    return [(f.symptom, f.cause, f.severity) for f in diagnosis_of(name, subject).findings]


def states(name, subject):
    return {entry.state for entry in diagnosis_of(name, subject).ledger}


@pytest.mark.parametrize(
    ("symptom", "cause", "loss"),
    [
        ("none_gradient", "numpy", lambda w: tf.constant(np.sin(w))),
        ("non_finite", "infinite_slope", lambda w: tf.sqrt(w - 1)),
        ("wrong_gradient", "op_gradient", lambda w: tf.math.xdivy(w - 1, 2.0)),
        ("zero_gradient", "clip", lambda w: (tf.clip_by_value(w, -1, 0.5) - 0.1) ** 2),
        ("broadcast", "outer_pairing", lambda w: (tf.eye(2) @ tf.stack([w], 1) - [1.0, 5.0]) ** 2),
        ("gpu_risk", "kernel", lambda w: tf.nn.bias_add(tf.ones((3, 2)), w) ** 2),
        ("precision_loss", "dtype", lambda w: ((w + 3e7) - 3e7) ** 2),
    ],
)
def test_a_symptom_shows_in_its_function_and_not_in_a_healthy_one(symptom, cause, loss):
    assert found(symptom, subject_of(loss, (1.0, 2.7))) == [(symptom, cause, SYMPTOMS[symptom].severity)]
    healthy = subject_of(tf.sin)
    assert found(symptom, healthy) == [] and "not_checked" not in states(symptom, healthy)


def with_rows(subject, *rows):
    """No experiment is answered."""
    return Subject(subject.script, [*subject.rows, *rows], subject.limits, subject.values, lambda order: Lost("gone"))


def copy_of(subject, name, mode="as_written", **changes):
    (row,) = subject.rows
    planned = dataclasses.replace(row.planned, run_id=name, setting=row.setting | {"mode": mode})
    return Row(planned, dataclasses.replace(row.run, **changes))


def test_runs_that_differ_are_a_fault_only_as_written():
    subject, other = subject_of(tf.sin), subject_of(tf.cos).rows[0].run.observations
    assert found("run_to_run", with_rows(subject, copy_of(subject, "b"))) == []
    assert found("run_to_run", with_rows(subject, copy_of(subject, "b", observations=other))) == [
        ("run_to_run", "unknown", "fault")
    ]
    ours = with_rows(subject, copy_of(subject, "b", "xla"), copy_of(subject, "c", "xla", observations=other))
    assert found("run_to_run", ours) == [("run_to_run", "imposed_mode", "note")]


def test_a_nan_in_one_of_our_modes_alone_is_a_note():
    subject, broken = subject_of(tf.sin), subject_of(lambda w: tf.sqrt(-w)).rows[0].run.observations
    both = with_rows(subject, copy_of(subject, "b", "xla", observations=broken))
    assert found("non_finite", both) == [("non_finite", "imposed_mode", "note")]


def test_modes_that_differ_with_no_values_kept_are_not_checked():
    subject, other = subject_of(tf.sin), subject_of(tf.cos).rows[0].run.observations
    assert states("mismatch", with_rows(subject, copy_of(subject, "b"), copy_of(subject, "c", "xla"))) == {"checked"}
    assert "not_checked" in states(
        "mismatch", with_rows(subject, copy_of(subject, "b"), copy_of(subject, "c", "xla", observations=other))
    )


@pytest.mark.parametrize(("then", "severity"), [("used", "fault"), ("trained", "note")])
def test_a_reset_is_a_fault_unless_training_starts_anew(then, severity):
    subject = subject_of(tf.sin)
    row = copy_of(subject, "b", resets=[Reset(Site("a.py", 3), ["w"], "trained", then, 1)])
    assert found("weights_reset", with_rows(subject, row)) == [("weights_reset", "after_training", severity)]


def test_an_experiment_that_nobody_answers_is_a_gap():
    assert states("wrong_gradient", subject_of(tf.sin)) == {"checked"}
    assert states("wrong_gradient", with_rows(subject_of(tf.sin))) == {"not_checked"}


def test_a_module_that_forgets_the_ledger_or_raises_has_checked_nothing():
    def raising(ledger):
        ledger.checked()
        yield 1 / 0

    gradients = Ledger(GRADIENTS)
    gradients.checked()
    assert (status_of([]), status_of(gradients.entries)) == ("not_checked", "checked")
    for find in (lambda ledger: [], raising):
        entries = diagnose.guarded("non_finite", subject_of(tf.sin), find).ledger
        assert status_of(gradients.entries + entries) == "partly_checked"


@pytest.mark.parametrize(("device", "outcome"), [("gpu", "ok"), ("cpu", "skipped"), ("", "skipped")])
def test_only_a_confirmed_placement_counts_as_gpu(device, outcome):
    (row,) = subject_of(tf.sin).rows
    row.setting["device"], row.run.observations[0].device = "gpu", device
    rows = [Row(row.planned, row.run)]
    settle_outcomes(rows)
    gaps = [entry.what for entry in coverage.ledger_of_runs(rows) if entry.state == "not_checked"]
    assert (row.run.outcome, "gpu" in gaps) == (outcome, outcome == "skipped")
