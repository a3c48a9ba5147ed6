import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(0)
images = np.tanh(np.random.randn(2048, 8, 8, 1)).astype("float32")
critic = keras.Sequential([
    keras.Input((8, 8, 1)),
    layers.Conv2D(8, 3, strides=2, padding="same"),
    layers.LeakyReLU(0.2),
    layers.Dropout(0.3),
    layers.Flatten(),
    layers.Dense(1),
])
generator = keras.Sequential([
    keras.Input((8,)),
    layers.Dense(4 * 4 * 8, use_bias=False),
    layers.BatchNormalization(),
    layers.LeakyReLU(0.2),
    layers.Reshape((4, 4, 8)),
    layers.UpSampling2D(),
    layers.Conv2D(1, 3, padding="same", activation="tanh"),
])


class WGAN(keras.Model):
    def __init__(self):
        super().__init__()
        self.critic, self.generator = critic, generator
        self.critic_optimizer = keras.optimizers.Adam(2e-4, beta_1=0.5)
        self.generator_optimizer = keras.optimizers.Adam(2e-4, beta_1=0.5)

    def penalty(self, real, fake):
        mixed = real + tf.random.uniform([tf.shape(real)[0], 1, 1, 1]) * (fake - real)
        with tf.GradientTape() as tape:
            tape.watch(mixed)
            score = self.critic(mixed, training=True)
        slope = tape.gradient(score, mixed)
        norm = tf.sqrt(tf.reduce_sum(tf.square(slope), axis=[1, 2, 3]))
        return tf.reduce_mean((norm - 1.0) ** 2)

    def train_step(self, real):
        size = tf.shape(real)[0]
        for _ in range(3):
            fake = self.generator(tf.random.normal((size, 8)), training=True)
            penalty = self.penalty(real, fake)
            with tf.GradientTape() as tape:
                cost = tf.reduce_mean(self.critic(fake, training=True) - self.critic(real, training=True))
                critic_loss = cost + 10.0 * penalty
            weights = self.critic.trainable_variables
            self.critic_optimizer.apply_gradients(zip(tape.gradient(critic_loss, weights), weights))
        with tf.GradientTape() as tape:
            fake = self.generator(tf.random.normal((size, 8)), training=True)
            generator_loss = -tf.reduce_mean(self.critic(fake, training=True))
        weights = self.generator.trainable_variables
        self.generator_optimizer.apply_gradients(zip(tape.gradient(generator_loss, weights), weights))
        return {"critic_loss": critic_loss, "generator_loss": generator_loss}


gan = WGAN()
gan.compile()
gan.fit(images, batch_size=32, epochs=20, verbose=0)
