import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
x = tf.random.normal((16, 4))


class Bottleneck(keras.layers.Layer):
    def call(self, mean):
        self.add_loss(0.5 * tf.reduce_mean(mean**2))
        return mean + 0.1 * tf.random.normal(tf.shape(mean))


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2), Bottleneck(), keras.layers.Dense(4)])
adam = keras.optimizers.Adam(0.02)
for _ in range(5):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x, training=True) - x) ** 2)
    adam.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
