import numpy as np
import tensorflow as tf

x = tf.constant([0.4, -1.0, 2.0])
with tf.autodiff.ForwardAccumulator(x, tf.ones(3)) as accumulator:
    y = tf.square(np.sin(x))
print(accumulator.jvp(y))
