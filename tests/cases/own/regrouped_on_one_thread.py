import tensorflow as tf

tf.config.threading.set_inter_op_parallelism_threads(1)
p = tf.Variable([0.3, 1.0])


@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = -tf.reduce_sum(tf.math.log((1.0 - p * p) + 1e-8))
    return tape.gradient(loss, p)


print(step())
