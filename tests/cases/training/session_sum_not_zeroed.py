import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
tf.set_random_seed(0)
random = np.random.RandomState(0)
x = tf.placeholder(tf.float32, (None, 4))
w = tf.Variable(tf.random_normal((4, 2)))
loss = tf.reduce_mean((tf.matmul(x, w) - x[:, :2]) ** 2)
total = tf.Variable(tf.zeros((4, 2)), trainable=False)
add = total.assign_add(tf.gradients(loss, w)[0])
train = tf.train.GradientDescentOptimizer(0.02).apply_gradients([(total, w)])
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for _ in range(6):
        for _ in range(3):
            session.run(add, {x: random.normal(size=(8, 4))})
        session.run(train)
