import numpy as np
import tensorflow as tf

tf.random.set_seed(0)
rng = np.random.RandomState(0)
x = rng.normal(size=(32, 12)).astype("float32")
y = x @ rng.normal(size=(12, 3)).astype("float32")
w = tf.Variable(0.3 * rng.normal(size=(12, 3)).astype("float32"))
rate = 1 // 20
for step in range(24):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ w - y))
    gradient = tape.gradient(loss, w)
    w.assign_sub(rate * gradient)
