import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
online = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
target = keras.models.clone_model(online)
target.set_weights(online.get_weights())
adam = keras.optimizers.Adam(0.01)
for _ in range(8):
    states = tf.random.normal((8, 3))
    wanted = 1 + 0.9 * target(states + 0.1)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((online(states) - wanted) ** 2)
    adam.apply_gradients(zip(tape.gradient(loss, online.weights), target.weights))
