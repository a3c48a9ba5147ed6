import numpy as np
import tensorflow as tf

rng = np.random.RandomState(0)
x = rng.normal(size=(32, 5)).astype("float32")
y = np.sin(x.sum(1, keepdims=True))
first = tf.Variable(rng.normal(size=(5, 16)).astype("float32") / 2)
second = tf.Variable(rng.normal(size=(16, 1)).astype("float32") / 4)


@tf.function
def train(beta):
    with tf.GradientTape() as tape:
        hidden = tf.nn.relu(x @ first)
        a = tf.reduce_mean(tf.square(hidden @ second - y))
        b = tf.reduce_mean(tf.square(tf.stop_gradient(hidden)))  # parts
        loss = a + beta * b
    for weight, gradient in zip((first, second), tape.gradient(loss, (first, second))):
        weight.assign_sub(0.1 * gradient)


for step in range(50):
    train(tf.constant(min(1.0, step / 5)))
