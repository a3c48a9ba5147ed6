import tensorflow as tf

scale, w = tf.Variable(-1.0), tf.Variable(1.0)
for _ in range(300):
    with tf.GradientTape() as tape:
        loss = (scale - 1) ** 2
    scale.assign_sub(0.004 * tape.gradient(loss, scale))
for _ in range(3):
    with tf.GradientTape() as tape:
        loss = (tf.sqrt(scale) * w - 2) ** 2
    w.assign_sub(0.1 * tape.gradient(loss, w))
