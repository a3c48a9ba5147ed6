import tensorflow as tf

w = tf.Variable(tf.ones((1, 2, 2, 4)))


@tf.function
def gradient(scale):
    with tf.GradientTape() as tape:
        pooled = tf.nn.max_pool2d(w * scale, (1, 1, 1, 2), (1, 1, 1, 2), "VALID")
        loss = tf.reduce_sum(pooled**2)
    return tape.gradient(loss, w)


for scale in (1.0, 2.0):
    try:
        gradient(tf.constant(scale))
    except tf.errors.OpError:
        print("skipped")
