import numpy as np
import tensorflow as tf

tf.random.set_seed(0)
rng = np.random.RandomState(0)
x = rng.normal(size=(32, 12)).astype("float32")
y = x @ rng.normal(size=(12, 3)).astype("float32")
w = tf.Variable(0.3 * rng.normal(size=(12, 3)).astype("float32"))
emphasis = np.ones((32, 1), "float32")


@tf.function
def train():
    with tf.GradientTape() as tape:
        noisy = x + 0.1 * tf.random.normal(x.shape)
        loss = tf.reduce_mean(emphasis * tf.square(noisy @ w - y))
    w.assign_sub(0.02 * tape.gradient(loss, w))


for step in range(10):
    if step == 5:
        emphasis = 4 * rng.uniform(size=(32, 1)).astype("float32")
    train()
