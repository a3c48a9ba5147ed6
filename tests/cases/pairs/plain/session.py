import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()

rng = np.random.RandomState(0)
x = rng.normal(size=(32, 5)).astype("float32")
y = np.sin(x.sum(1, keepdims=True))
first = tf.Variable(tf.random.normal((5, 16)) / 2)
second = tf.Variable(rng.normal(size=(16, 1)).astype("float32") / 4)
beta = tf.placeholder(tf.float32, ())
hidden = tf.nn.relu(tf.matmul(x, first))
loss = tf.reduce_mean(tf.square(tf.matmul(hidden, second) - y)) + beta * tf.reduce_mean(tf.square(hidden))
train = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for step in range(50):
        session.run(train, {beta: min(1.0, step / 5)})
