import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(3)
x = np.random.randn(256, 6).astype("float32")
y = (x[:, :1] * 2 - x[:, 1:2] + 0.5).astype("float32")
labels = np.argmax(x[:, :3], axis=1)
L = keras.layers

first, last, opt = L.Dense(8), L.Dense(1), keras.optimizers.SGD(0.05)
def forward(v):
    hidden = L.LayerNormalization()(first(v))
    return last(tf.nn.relu(hidden))
for _ in range(30):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((forward(x) - y) ** 2)
    weights = first.trainable_weights + last.trainable_weights
    opt.apply_gradients(zip(tape.gradient(loss, weights), weights))
