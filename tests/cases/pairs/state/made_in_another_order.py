import numpy as np
import tensorflow as tf

batches = np.random.RandomState(0).normal(1, 1, size=(8, 16, 4)).astype("float32")
second = tf.Variable(tf.random.normal((4, 4)))
first = tf.Variable(tf.random.normal((4, 4)))
head = tf.Variable(tf.random.normal((4, 2)))
average = tf.Variable(tf.zeros(4), trainable=False)
noise = tf.random.Generator.from_seed(0)


def train(x):
    weights = [first, second, head]
    x += 0.1 * noise.normal(x.shape)
    with tf.GradientTape() as tape:
        hidden = x @ first
        average.assign(0.9 * average + 0.1 * tf.reduce_mean(hidden, 0))
        loss = tf.reduce_mean(tf.square(tf.tanh(tf.tanh(hidden) @ second) @ head - 1))
    for weight, gradient in zip(weights, tape.gradient(loss, weights)):
        weight.assign_sub(0.1 * gradient)


for batch in batches:
    train(batch)
