import numpy as np
import tensorflow as tf

w, x = tf.Variable([1.0, -2.0, 0.5, 1.0, 3.0]), np.linspace(0, 1, 5, dtype="float32")
for _ in range(3):
    decay = 0.1 * np.sum(w.numpy() ** 2)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((w * x - 1) ** 2) + decay
    w.assign_sub(0.1 * tape.gradient(loss, w))
