import numpy as np
import tensorflow as tf

rng = np.random.RandomState(0)
x = rng.normal(size=(32, 5)).astype("float32")
y = np.sin(x.sum(1, keepdims=True))
first = tf.Variable(rng.normal(size=(5, 16)).astype("float32") / 2)
second = tf.Variable(rng.normal(size=(16, 1)).astype("float32") / 4)


def train(beta):
    with tf.GradientTape() as tape:
        hidden = tf.nn.relu(x @ first)
        a = tf.reduce_mean(tf.square(hidden @ second - y))
        b = tf.reduce_mean(tf.square(hidden))
        loss = a + beta * b
    for weight, gradient in zip((first, second), tape.gradient(loss, (first, second))):
        weight.assign_sub(0.1 * gradient)
        weight.assign(tf.clip_by_value(weight, -1, 1))  # parts


for step in range(50):
    train(min(1.0, step / 5))
