import numpy as np
import pytest
import tensorflow as tf

from gradsleuth.backends.tensorflow.engine import cuts, dead, non_finite, value_check
from gradsleuth.backends.tensorflow.engine.replay import Replay
from gradsleuth.backends.tensorflow.step.span import span_of
from tests.unit.steps import Builder


@pytest.fixture
def made():
    return Builder()


def checked(step):
    return next(value_check.check(span_of(step), np.random.RandomState(0)))


def test_the_oracle_agrees_with_a_right_gradient(made):
    w = made.value([0.3, -1.2])
    right = np.float32([2.0, 0.5]) / np.cosh(np.float32([0.6, -0.6])) ** 2
    result = checked(made.step(made.op("Tanh", made.op("Mul", w, [2.0, 0.5])), w, observed=right))
    assert (result.result, result.evidence) == ("agrees", [])
    assert result.autodiff == pytest.approx(result.differences, rel=1e-7)


def test_the_oracle_blames_a_wrong_custom_gradient_and_gives_the_right_value(made):
    w = made.value([1.0, 2.0])
    squared = made.custom(made.op("Square", w), w, lambda upstream: made.op("Mul", upstream, w))
    (evidence,) = checked(made.step(squared, w)).evidence
    assert (evidence.cause, evidence.site.line) == ("custom_gradient", 2)
    assert (evidence.facts["given_value"], evidence.facts["right_value"]) == ({"w": [1, 2]}, {"w": [2, 4]})


def with_gradient_times(made, factor, value):
    return made.custom(made.op("Identity", value), value, lambda upstream: made.op("Mul", upstream, factor))


@pytest.mark.parametrize("weight", [1e-5, 1e-7])
def test_a_wrong_custom_gradient_is_a_fault_though_its_term_is_too_small_for_the_whole_step(made, weight):
    w = made.value([1.0, 2.0])
    loss = made.op("AddV2", made.op("Square", w), made.op("Mul", with_gradient_times(made, 1.1, w), weight))
    result = checked(made.step(loss, w, observed=np.float32([2, 4])))
    assert result.result == "agrees"
    assert [(one.cause, one.meant) for one in result.evidence] == [("custom_gradient", False)]


@pytest.mark.parametrize("weight", [1.0, 1e-7])
def test_two_custom_gradients_that_cancel_are_meant(made, weight):
    w = made.value([1.0, 2.0])
    unscaled = with_gradient_times(made, 8.0, made.op("Square", with_gradient_times(made, 0.125, w)))
    loss = made.op("AddV2", made.op("Square", w), made.op("Mul", unscaled, weight))
    result = checked(made.step(loss, w, observed=np.float32([2, 4]) * (1 + weight)))
    assert (result.result, [one.meant for one in result.evidence]) == ("agrees", [True, True])


def test_an_error_that_no_move_of_the_weights_can_show_is_meant(made):
    """Probabilities sum to 1, so a gradient for them is free to add the same to each."""
    w = made.value([[0.0, 0.0]])
    p = made.op("Softmax", w)
    shifted = made.custom(made.op("Identity", p), p, lambda upstream: made.op("AddV2", upstream, 0.5))
    result = checked(made.step(made.op("Mul", shifted, [[1.0, 3.0]]), w, observed=np.float32([[-0.5, 0.5]])))
    assert (result.result, [one.meant for one in result.evidence]) == ("agrees", [True])


def test_the_oracle_blames_tensorflow_for_its_own_wrong_gradient(made):
    w = made.value([0.0, 1.0])
    (evidence,) = checked(made.step(made.op("Xdivy", w, [4.0, 2.0]), w)).evidence
    assert (evidence.op, evidence.facts["blame"]) == ("Xdivy", "tensorflow")
    assert evidence.facts["right_value"] == {"w": [0.25, 0.5]}


@pytest.mark.parametrize("observed", [None, np.zeros(2), np.float32([-0.6, 2.4])])
def test_the_oracle_does_not_vouch_for_another_gradient_than_the_scripts(made, observed):
    w = made.value([0.3, -1.2])
    result = checked(made.step(made.op("Square", w), w, observed=observed))
    assert result.result == "unchecked" and "that the script got" in result.reason


def test_differences_that_are_nan_are_no_kink(made):
    w = made.value([0.0, 0.0, 0.0, 0.0])
    result = checked(made.step(made.op("Pow", w, [1.5] * 4), w, observed=np.zeros(4)))
    assert result.result == "unchecked" and "do not settle" in result.reason


def test_a_kink_is_no_fault(made):
    w = made.value([0.0, 0.0])
    result = checked(made.step(made.op("Relu", w), w, observed=np.zeros(2)))
    assert (result.result, result.evidence) == ("kink", [])


def test_a_gradient_with_no_path_in_the_step_is_not_checked(made):
    w = made.value([1.0])
    assert checked(made.step(made.op("Sin", [1.0]), w, made.value([3.0]))).result == "unchecked"


@pytest.mark.parametrize(
    ("op", "more", "how", "cause"),
    [
        ("ArgMax", [0], {}, "no_op_gradient"),
        ("StopGradient", [], {}, "stop_gradient"),
        ("Sin", [], {"on_tape": False}, "outside_tape"),
        ("Cast", [], {"DstT": tf.int32}, "integer_dtype"),
    ],
)
def test_a_cut_is_found_at_its_op(made, op, more, how, cause):
    w = made.value([1.4])
    step = made.step(made.op("Identity", made.op(op, made.op("Exp", w), *more, **how)), w, None)
    cut = cuts.explain(step, step.sources[0])
    assert (cut.evidence.cause, cut.evidence.op, cut.evidence.site.line, cut.trips) == (cause, op, 2, [])


def test_a_masked_nan_is_not_blamed(made):
    w = made.value([-1.0, 4.0])
    masked = made.op("SelectV2", [False, True], made.op("Sqrt", w), [0.0, 0.0])
    gradient = made.op("Mul", masked, made.op("Log", [1.0, -2.0]))
    evidence, node = non_finite.explain(made.step(masked, w, gradient))
    assert (evidence.cause, node.op, evidence.detail) == ("domain", "Log", "Log(-2) gives NaN.")


@pytest.mark.parametrize(
    ("op", "more", "at", "cause"),
    [
        ("Sigmoid", [], [40.0, 50.0], "saturation"),
        ("Relu", [], [-3.0, -1.0], "dead_units"),
        ("Sign", [], [3.0, 1.0], "flat_op"),
        ("Mul", [[0.0, 0.0]], [3.0, 1.0], "zero_factor"),
    ],
)
def test_a_dead_signal_is_found_at_its_op(made, op, more, at, cause):
    w = made.value(at)
    step = made.step(made.op("SquaredDifference", made.op(op, w, *more), [0.5, 0.5]), w)
    evidence = dead.explain(Replay(span_of(step)), ["w"], np.random.RandomState(0))
    assert (evidence.cause, evidence.op, evidence.site.line) == (cause, op, 1)


def test_a_minimum_is_no_dead_signal(made):
    w = made.value([0.5, 0.5])
    step = made.step(made.op("AddV2", made.op("SquaredDifference", w, [0.5, 0.5]), 1.0), w)
    assert dead.explain(Replay(span_of(step)), ["w"], np.random.RandomState(0)) is None
