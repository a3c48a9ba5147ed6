import tensorflow as tf

w, v = tf.Variable([1.0, 2.0]), tf.Variable([0.5, 0.5])
for step in range(100_000):
    if step < 120:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((w - 3) ** 2)
        w.assign_sub(0.001 * tape.gradient(loss, w))
    else:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.round(v * w))
        print(tape.gradient(loss, v))
