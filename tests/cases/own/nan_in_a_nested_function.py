import tensorflow as tf

w = tf.Variable([1.0, -2.0])


@tf.function
def residual(x):
    (slope,) = tf.gradients(x * x * w, x)
    return slope**0.5


@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(residual(x))
    return tape.gradient(loss, w)


print(step(tf.constant([1.0, 2.0])))
