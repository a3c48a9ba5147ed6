"""A sparse variational Gaussian process on GPflow, in minibatches. The argument is the number of steps."""

import sys

import gpflow
import numpy as np
import tensorflow as tf
import tf_keras

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20_000
POINTS, INDUCING, BATCH = 10_000, 50, 256

rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, (POINTS, 2))
y = np.sin(5 * x[:, :1]) * np.cos(3 * x[:, 1:]) + rng.normal(0, 0.1, (POINTS, 1))

kernel = gpflow.kernels.Matern52(lengthscales=[0.5, 0.5])
model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), x[:INDUCING].copy(), num_data=POINTS)
batches = iter(tf.data.Dataset.from_tensor_slices((x, y)).repeat().shuffle(POINTS).batch(BATCH))
optimizer = tf_keras.optimizers.Adam(0.02)


@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = model.training_loss(next(batches))
    optimizer.apply_gradients(
        zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables, strict=True)
    )


for _ in range(STEPS):
    step()
print("noise", model.likelihood.variance.numpy())
