import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
tf.set_random_seed(0)
sizes = np.float32(np.linspace(1, 9, 16))[:, None]
x, y = tf.train.batch([sizes, 2 * sizes + 1], 8, enqueue_many=True)
slope, offset = tf.Variable([[0.0]]), tf.Variable([0.0])
loss = tf.reduce_mean(tf.square(x @ slope + offset - y))
train = tf.train.GradientDescentOptimizer(0.005).minimize(loss)
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    coordinator = tf.train.Coordinator()
    threads = tf.train.start_queue_runners(session, coordinator)
    for _ in range(40):
        session.run(train)
    coordinator.request_stop()
    coordinator.join(threads)
