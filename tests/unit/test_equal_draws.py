import numpy as np
import pytest
import tensorflow as tf

from gradsleuth.backends.tensorflow.hooks import equal_draws, functions
from gradsleuth.backends.tensorflow.hooks.patching import Hooks

SIZE = [20_000]


def draws():
    return {
        "uniform": tf.random.uniform(SIZE),
        "again": tf.random.uniform(SIZE),
        "half": tf.random.uniform(SIZE, dtype=tf.float16),
        "normal": tf.random.normal(SIZE, dtype=tf.float64),
        "truncated": tf.random.truncated_normal(SIZE),
        "integers": tf.random.uniform(SIZE, 3, 9, tf.int64),
        "stateless": tf.random.stateless_normal(SIZE, [1, 2]),
        "same_seed": tf.random.stateless_normal(SIZE, [1, 2]),
        "other_seed": tf.random.stateless_normal(SIZE, [1, 3]),
        "generator": GENERATOR.uniform(SIZE),
    }


GENERATOR = tf.random.Generator.from_seed(1)


def second_call(mode):
    GENERATOR.reset_from_seed(1)
    with Hooks() as hooks:
        functions.install(hooks)
        equal_draws.install(hooks, replace=True)
        if mode == "eager":
            functions.run_functions_eagerly(hooks)
        function = tf.function(draws, jit_compile=mode == "xla")
        return {name: value.numpy() for name, value in [function(), function()][1].items()}


@pytest.mark.parametrize("mode", ["graph", "xla"])
def test_every_mode_draws_the_same_bits(mode):
    np.testing.assert_equal(second_call(mode), second_call("eager"))


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("seed", [np.int32([7, -3]), np.int64([2**40, 5])])
def test_a_stateless_dropout_keeps_the_masks_that_it_has_without_xla(seed, xla):
    def dropout():
        return tf.nn.experimental.stateless_dropout(tf.ones(101), 0.3, seed)

    own = tf.function(dropout)().numpy()
    with Hooks() as hooks:
        functions.install(hooks)
        equal_draws.install(hooks, replace=True)
        np.testing.assert_equal(tf.function(dropout, jit_compile=xla)().numpy() > 0, own > 0)


def test_the_numbers_keep_their_distributions():
    drawn = second_call("eager")
    assert abs(drawn["uniform"].mean() - 0.5) < 0.01 and drawn["half"].max() < 1
    assert abs(drawn["normal"].mean()) < 0.03 and abs(drawn["normal"].std() - 1) < 0.02
    assert np.abs(drawn["truncated"]).max() <= 2 and set(drawn["integers"]) == set(range(3, 9))
    assert (drawn["stateless"] == drawn["same_seed"]).all()
    for one, other in (("uniform", "again"), ("stateless", "other_seed")):
        assert abs(np.corrcoef(drawn[one][:-4], drawn[other][:-4])[0, 1]) < 0.03
        assert abs(np.corrcoef(drawn[one][4:], drawn[other][:-4])[0, 1]) < 0.03
