import tensorflow as tf

w = tf.Variable([1.0, 2.0])
for step in range(100_000):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((w - 3) ** 2)
    w.assign_sub(0.001 * tape.gradient(loss, w))
    if step == 90_000:
        with tf.GradientTape() as tape:
            size = tf.norm(w)
        print(tape.gradient(size, w))
