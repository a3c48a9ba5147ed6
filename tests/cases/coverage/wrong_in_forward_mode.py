import tensorflow as tf


@tf.custom_gradient
def soft(x):
    return tf.math.softplus(x), lambda upstream: upstream * tf.tanh(x)


x = tf.constant([0.4, -1.0, 2.0])
with tf.autodiff.ForwardAccumulator(x, tf.constant([1.0, 0.5, 0.0])) as accumulator:
    y = soft(x) * x
print(accumulator.jvp(y))
