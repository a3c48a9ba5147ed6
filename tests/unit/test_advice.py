"""Advice and bug reports go by what was measured."""

import pytest
import tensorflow as tf

from gradsleuth.aggregation import bug_report, verdict
from gradsleuth.catalogue import SYMPTOMS
from gradsleuth.diagnosis import diagnose
from tests.unit.test_symptoms import subject_of


def only_finding(symptom, loss):
    (finding,) = verdict.merged(diagnose.look_for(symptom, subject_of(loss)).findings)
    return finding


def test_an_overflow_in_the_forward_pass_is_not_for_a_loss_scaler_nor_for_tensorflow():
    finding = only_finding("non_finite", lambda w: tf.exp(tf.cast(w * 5.85, tf.float16)))
    assert finding.cause == "overflow" and "float32" in finding.advice and "LossScale" not in finding.advice
    assert not bug_report.is_upstream(finding)
    assert bug_report.is_upstream(only_finding("wrong_gradient", lambda w: tf.math.xdivy(w - 1, 2.0)))


@pytest.mark.parametrize(
    ("dtype", "scaled", "advised"), [("float16", False, True), ("float16", True, False), ("float32", False, False)]
)
def test_a_loss_scaler_is_advised_only_in_float16_without_one(dtype, scaled, advised):
    advice = SYMPTOMS["zero_gradient"].advice_for("underflow", {"dtype": dtype, "loss_scaled": scaled})
    assert ("LossScaleOptimizer" in advice) == advised
