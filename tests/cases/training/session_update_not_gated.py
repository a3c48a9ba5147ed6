import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
rng = np.random.RandomState(2)
inputs = rng.normal(size=(30, 8, 6)).astype("float32")
targets = np.sin(inputs[..., :1] + inputs[..., 1:2])
shapes = (6, 16), (16,), (16, 1), ()
weights = [tf.Variable(np.float32(0.3 * rng.normal(size=shape)), use_resource=False) for shape in shapes]
x, y = tf.placeholder("float32", (8, 6)), tf.placeholder("float32", (8, 1))


def train_op(rate):
    kernel, bias, head, gain = weights
    loss = tf.reduce_mean(tf.square(tf.nn.relu(x @ kernel + bias) @ head * (1 + gain) - y)) + tf.constant(0.0)
    return tf.train.GradientDescentOptimizer(rate).apply_gradients(zip(tf.gradients(loss, weights), weights))


warm_up, main = train_op(0.01), train_op(0.05)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for step in range(30):
        session.run(main if step >= 5 else warm_up, {x: inputs[step], y: targets[step]})
