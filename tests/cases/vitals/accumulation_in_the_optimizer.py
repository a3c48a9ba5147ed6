import numpy as np
import tensorflow as tf

tf.random.set_seed(0)
rng = np.random.RandomState(0)
x = rng.normal(size=(32, 12)).astype("float32")
y = x @ rng.normal(size=(12, 3)).astype("float32")
w = tf.Variable(0.3 * rng.normal(size=(12, 3)).astype("float32"))
optimizer = tf.keras.optimizers.AdamW(0.05, weight_decay=0.1, gradient_accumulation_steps=64)
for step in range(200):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ w - y))
    gradient = tape.gradient(loss, w)
    optimizer.apply([gradient], [w])
