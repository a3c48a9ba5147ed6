import numpy as np
import tensorflow as tf
import tf_keras

tf_keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 5)).astype("float32")
y = x[:, :1] * x[:, 1:2]
trunk = tf_keras.layers.Dense(8, "tanh")


def predict(batch):
    return tf_keras.layers.Dense(1)(trunk(batch))


adam = tf_keras.optimizers.Adam(0.05)
for _ in range(6):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((predict(x) - y) ** 2)
    adam.apply_gradients(zip(tape.gradient(loss, trunk.weights), trunk.weights))
