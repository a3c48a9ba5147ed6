import numpy as np
import tensorflow as tf

w = tf.Variable([0.5, 1.5, -1.0])


@tf.function
def gradient():
    with tf.GradientTape() as tape:
        rough = tf.numpy_function(lambda a: np.sum(np.diff(a) ** 2), [w], tf.float32)
        loss = tf.reduce_sum((w - 1) ** 2) + rough
    return tape.gradient(loss, w)


print(gradient())
