import tempfile

import tensorflow as tf


@tf.custom_gradient
def swish(x):
    return x * tf.sigmoid(x), lambda upstream: upstream * tf.sigmoid(x)


module = tf.Module()
module.w = tf.Variable([0.5, -1.0])
module.apply = tf.function(lambda x: swish(x * module.w), input_signature=[tf.TensorSpec((2,))])
with tempfile.TemporaryDirectory() as folder:
    tf.saved_model.save(module, folder)
    loaded = tf.saved_model.load(folder)
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(loaded.apply(tf.constant([1.0, 2.0])) ** 2)
print(tape.gradient(loss, loaded.w))
