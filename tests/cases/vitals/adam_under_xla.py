import numpy as np
import tensorflow as tf

tf.random.set_seed(0)
rng = np.random.RandomState(0)
x = rng.normal(size=(32, 12)).astype("float32")
y = x @ rng.normal(size=(12, 3)).astype("float32")
w = tf.Variable(0.3 * rng.normal(size=(12, 3)).astype("float32"))
optimizer = tf.keras.optimizers.Adam(0.05)
optimizer.build([w])


@tf.function(jit_compile=True)
def train(batch, labels):
    for _ in tf.range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(batch @ w - labels))
        optimizer.apply([tape.gradient(loss, w)], [w])


for _ in range(5):
    train(x, y)
