import numpy as np
import tensorflow as tf

USE_PENALTY = False
w, losses = tf.Variable([1.0, 2.0]), []
for step in range(100_000):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((w - 3) ** 2)
    w.assign_sub(0.001 * tape.gradient(loss, w))
    losses.append(float(loss))
    if USE_PENALTY:
        with tf.GradientTape() as tape:
            size = tf.norm(w)
        w.assign_sub(0.001 * tape.gradient(size, w))
print(np.gradient(losses)[5000])
