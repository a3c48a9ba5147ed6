import tensorflow as tf

w = tf.Variable([1.0, 2.0])
for stage in range(2):
    for step in range(100_000):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sqrt(w + 1 - 9 * stage))
        w.assign_sub(1e-6 * tape.gradient(loss, w))
