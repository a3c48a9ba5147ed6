import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
v1.disable_eager_execution()
w, scale = v1.Variable(np.ones((1, 2, 2, 4), "float32")), v1.placeholder("float32", ())
pooled = tf.nn.max_pool2d(w * scale, (1, 1, 1, 2), (1, 1, 1, 2), "VALID")
size = tf.reduce_sum(pooled**2)
train = v1.train.GradientDescentOptimizer(0.1).minimize(size)
with v1.Session() as session:
    session.run(v1.global_variables_initializer())
    session.run(train, {scale: 2.0})
