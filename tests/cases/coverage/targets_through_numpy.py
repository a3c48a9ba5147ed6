import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(2)])
optimizer = keras.optimizers.SGD(0.05)
here, there = tf.random.normal((8, 3)), tf.random.normal((8, 3))
for _ in range(2):
    soft = tf.nn.softmax(net(here)).numpy()
    with tf.GradientTape() as tape:
        aim = 1 + 0.9 * net(there).numpy().max(1)
        errors = (net(here)[:, 0] - aim) ** 2
        focus = np.sqrt(errors.numpy())
        bonus = tf.numpy_function(lambda q: q.min(1), [net(there)], tf.float32)
        agreement = keras.losses.kl_divergence(soft, tf.nn.softmax(net(here + 0.1)))
        loss = tf.reduce_mean(errors * focus + agreement + tf.abs(net(here)[:, 1] - bonus))
    optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_variables), net.trainable_variables))
