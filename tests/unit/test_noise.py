"""What counts as rounding. TF32 is simulated here, by cutting each factor of a product to ten bits."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from gradsleuth import in_process
from gradsleuth.backends.tensorflow.engine import noise
from gradsleuth.diagnosis.tracer import Tracer
from gradsleuth.records.evidence import Noise
from gradsleuth.records.experiments import MeasureNoise
from gradsleuth.results.distance import relative

SIGN_FLIP = relative([np.ones(3)], [-np.ones(3)])
SIZES = st.floats(min_value=0, allow_nan=False)


@given(SIZES, st.none() | SIZES)
def test_no_noise_excuses_a_sign_flip(last_bits, from_float64):
    assert not Noise(last_bits, from_float64).explains(SIGN_FLIP)


@given(st.integers(1, 10**12), st.sampled_from([2.0**-7, 2.0**-10, 2.0**-23, 2.0**-52]))
def test_no_size_of_a_tensor_excuses_a_few_percent(terms, last_bit):
    assert not Noise(noise.of_a_sum(terms, last_bit), None).explains(0.03)


def small_net(seed):
    random = np.random.RandomState(seed)
    shapes = (16, 10), (16, 1), (10, 32), (32, 32), (32, 1)
    x, y, *weights = (random.standard_normal(shape).astype(np.float32) for shape in shapes)
    return x, y, [np.float32(w / np.sqrt(len(w))) for w in weights]


def gradients(x, y, weights, product):
    inputs = [x]
    for w in weights[:-1]:
        inputs.append(np.maximum(product(inputs[-1], w), 0))
    back, found = 2 * (product(inputs[-1], weights[-1]) - y) / len(y), []
    for given_to, w in zip(reversed(inputs), reversed(weights), strict=True):
        found.insert(0, product(given_to.T, back))
        back = product(back, w.T) * (given_to > 0)
    return found


def in_tf32(first, second):
    return np.matmul(*((np.float32(part).view(np.uint32) & 0xFFFFE000).view(np.float32) for part in (first, second)))


def noise_of(x, y, weights, tf32, dtype=tf.float32):
    def program():
        variables = [tf.Variable(w) for w in weights]
        with tf.GradientTape() as tape:
            hidden = tf.cast(x, dtype)
            for w in variables[:-1]:
                hidden = tf.nn.relu(hidden @ tf.cast(w, dtype))
            loss = tf.reduce_mean(tf.square(hidden @ tf.cast(variables[-1], dtype) - tf.cast(y, dtype)))
        tape.gradient(loss, variables)

    subject = in_process.subject_of(program)
    (row,) = subject.rows
    return Tracer(subject, row).one(MeasureNoise(tf32), next(iter(row.observations)))


def test_simulated_tf32_is_rounding_even_where_it_flips_a_unit():
    nets = [small_net(seed) for seed in range(120)]
    gaps = [relative(gradients(*net, np.matmul), gradients(*net, in_tf32)) for net in nets]
    flipped = [(gap, net) for gap, net in zip(gaps, nets, strict=True) if gap > 3 * np.median(gaps)]
    assert len(flipped) >= 2
    for gap, net in flipped:
        assert noise_of(*net, tf32=True).explains(gap) and not noise_of(*net, tf32=False).explains(gap)


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_a_sign_flip_is_a_mismatch_in_every_precision(dtype, tf32):
    measured = noise_of(*small_net(0), tf32, dtype)
    assert measured.can_tell and not measured.explains(SIGN_FLIP)
