import numpy as np
import tensorflow as tf


@tf.custom_gradient
def limit(x):
    return tf.identity(x), lambda upstream: tf.clip_by_norm(upstream, 0.5)


@tf.custom_gradient
def scaled_exp(x, rate):
    y = np.exp(x.numpy() * rate.numpy())
    return tf.constant(y), lambda up: (up.numpy() * y * rate.numpy(), np.sum(up.numpy() * y * x.numpy()))


w, rate = tf.Variable([0.1, -0.2, 0.3]), tf.Variable(0.5)
with tf.GradientTape() as tape:
    loss = 0.2 * tf.reduce_mean(limit(tf.sin(w)) ** 2 + tf.exp(w * rate))
print(tape.gradient(loss, [w, rate]))
