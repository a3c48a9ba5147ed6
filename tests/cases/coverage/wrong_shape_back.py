import tensorflow as tf


@tf.custom_gradient
def total(x):
    return tf.reduce_sum(x, 1), lambda upstream: upstream


w = tf.Variable(tf.ones((3, 2)))
with tf.GradientTape() as tape:
    hidden = tf.ones((4, 3)) @ w
    loss = tf.reduce_sum(total(hidden) ** 2)
print(tape.gradient(loss, w))
