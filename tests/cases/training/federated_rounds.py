import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
clients = [tf.random.normal((8, 3), shift) for shift in (-1.0, 0.0, 1.0)]
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
server = model.get_weights()
for _ in range(3):
    results = []
    for data in clients:
        model.set_weights(server)
        local = keras.optimizers.SGD(0.05, momentum=0.5)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(data) - data[:, :1]) ** 2)
        local.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
        results.append(model.get_weights())
    server = [np.mean(parts, 0) for parts in zip(*results)]
