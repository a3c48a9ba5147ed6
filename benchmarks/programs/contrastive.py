"""Contrastive pre-training of an encoder, and then fine-tuning. The argument is the number of steps of each."""

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

STEPS = int(sys.argv[1]) if sys.argv[1:] else 10_000
SIZE, BATCH = 24, 64

rng = np.random.default_rng(0)
labels = rng.integers(0, 8, 8000)
images = rng.normal(0, 0.3, (8000, SIZE, SIZE, 3)).astype("float32")
images += np.sin(np.arange(SIZE) * (0.3 + 0.3 * labels[:, None]))[:, :, None, None].astype("float32")

encoder = keras.Sequential(
    [
        keras.Input((SIZE, SIZE, 3)),
        layers.Conv2D(16, 3, 2, activation="relu"),
        layers.Conv2D(32, 3, 2, activation="relu"),
        layers.Flatten(),
        layers.Dense(64, "relu"),
    ]
)
head = keras.Sequential([keras.Input((64,)), layers.Dense(64, "relu"), layers.Dense(32)])
optimizer = keras.optimizers.Adam(1e-3)


def view(batch):
    brightness = tf.random.uniform((tf.shape(batch)[0], 1, 1, 1), 0.7, 1.3)
    return batch * brightness + tf.random.normal(tf.shape(batch), stddev=0.2)


@tf.function
def pretrain(batch):
    with tf.GradientTape() as tape:
        first = tf.math.l2_normalize(head(encoder(view(batch), training=True)), 1)
        second = tf.math.l2_normalize(head(encoder(view(batch), training=True)), 1)
        similarities = tf.matmul(first, second, transpose_b=True) / 0.2
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(BATCH), similarities))
    weights = encoder.trainable_weights + head.trainable_weights
    optimizer.apply(tape.gradient(loss, weights), weights)


for batch in tf.data.Dataset.from_tensor_slices(images).shuffle(2000).repeat().batch(BATCH).take(STEPS):
    pretrain(batch)

classifier = keras.Sequential([keras.Input((SIZE, SIZE, 3)), encoder, layers.Dense(8)])
classifier.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
classifier.fit(images, labels, BATCH, epochs=-(-STEPS // 100), steps_per_epoch=min(STEPS, 100), verbose=0)
