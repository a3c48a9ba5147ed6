import tensorflow.compat.v1 as tf
import numpy as np

tf.disable_eager_execution()
tf.set_random_seed(0)
points = np.random.RandomState(0).normal(size=(40, 2)).astype("float32")
x = tf.placeholder(tf.float32, (None, 2))
labels = tf.cast(x[:, :1] > 0, tf.float32)
w = tf.Variable(tf.random_normal((2, 1)))
guess = tf.sigmoid(tf.matmul(x, w))
loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=guess))
train = tf.train.AdamOptimizer(0.3).minimize(loss)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(12):
        session.run(train, {x: points})
