import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(0)
images = (np.random.rand(2048, 12, 12, 1) > 0.7).astype("float32")


class Sampling(layers.Layer):
    def call(self, inputs):
        mean, log_var = inputs
        return mean + tf.exp(0.5 * log_var) * tf.random.normal(tf.shape(mean))


given = keras.Input((12, 12, 1))
hidden = layers.Flatten()(layers.Conv2D(8, 3, strides=2, padding="same", activation="relu")(given))
mean, log_var = layers.Dense(2)(hidden), layers.Dense(2)(hidden)
encoder = keras.Model(given, [mean, log_var, Sampling()([mean, log_var])])
decoder = keras.Sequential([
    keras.Input((2,)),
    layers.Dense(6 * 6 * 8, activation="relu"),
    layers.Reshape((6, 6, 8)),
    layers.Conv2DTranspose(1, 3, strides=2, padding="same", activation="sigmoid"),
])


class VAE(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.tracker = keras.metrics.Mean(name="loss")

    def train_step(self, data):
        with tf.GradientTape() as tape:
            mean, log_var, z = self.encoder(data)
            decoded = self.decoder(z)
            error = tf.reduce_sum(keras.losses.binary_crossentropy(data, decoded), axis=(1, 2))
            kl = -0.5 * tf.reduce_sum(1 + log_var - tf.square(mean) - tf.exp(log_var), axis=1)
            loss = tf.reduce_mean(error + kl)
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


vae = VAE()
vae.compile(optimizer=keras.optimizers.Adam())
vae.fit(images, epochs=30, batch_size=32, verbose=0)
