"""A small U-Net that learns to denoise, with an average of its weights. The argument is the number of steps."""

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

STEPS = int(sys.argv[1]) if sys.argv[1:] else 20_000
SIZE, BATCH = 16, 32


def residual(x, width):
    shortcut = layers.Conv2D(width, 1)(x)
    x = layers.Conv2D(width, 3, padding="same", activation="swish")(layers.BatchNormalization()(x))
    return layers.Add()([shortcut, layers.Conv2D(width, 3, padding="same")(x)])


def u_net():
    images, levels = keras.Input((SIZE, SIZE, 1)), keras.Input((1, 1, 1))
    embedded = layers.UpSampling2D(SIZE)(layers.Dense(8, "swish")(levels))
    top = residual(layers.Concatenate()([layers.Conv2D(8, 1)(images), embedded]), 16)
    bottom = residual(layers.AveragePooling2D(2)(top), 32)
    joined = layers.Concatenate()([layers.UpSampling2D(2)(bottom), top])
    return keras.Model([images, levels], layers.Conv2D(1, 1)(residual(joined, 16)))


class Diffusion(keras.Model):
    def __init__(self):
        super().__init__()
        self.network, self.average = u_net(), u_net()
        self.average.trainable = False
        self.tracker = keras.metrics.Mean("loss")

    def train_step(self, images):
        noise = tf.random.normal(tf.shape(images))
        angles = tf.random.uniform((tf.shape(images)[0], 1, 1, 1), 0.3, 1.55)
        noisy = tf.cos(angles) * images + tf.sin(angles) * noise
        with tf.GradientTape() as tape:
            predicted = self.network([noisy, tf.sin(angles) ** 2], training=True)
            loss = tf.reduce_mean(tf.square(noise - predicted))
        weights = self.network.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        for weight, averaged in zip(self.network.weights, self.average.weights, strict=True):
            averaged.assign(0.99 * averaged + 0.01 * weight)
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


rng = np.random.default_rng(0)
centres, grid = rng.uniform(4, 12, (5000, 2, 1, 1)), np.mgrid[:SIZE, :SIZE]
blobs = np.exp(-((grid - centres) ** 2).sum(1) / 8).astype("float32")[..., None] * 2 - 1
batches = tf.data.Dataset.from_tensor_slices(blobs).shuffle(1000).repeat().batch(BATCH).prefetch(2)

model = Diffusion()
model.compile(keras.optimizers.AdamW(2e-3))
model.fit(batches, epochs=-(-STEPS // 500), steps_per_epoch=min(STEPS, 500), verbose=0)
