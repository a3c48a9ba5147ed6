import tensorflow as tf


@tf.custom_gradient
def cube(x):
    return x**3, lambda upstream: 2 * x**2 * upstream


def repeat(x):
    for _ in tf.range(2):
        x = tf.sin(cube(x))
    return {"out": x}


concrete = tf.function(repeat).get_concrete_function(tf.TensorSpec((2,)))
w = tf.Variable([0.9, 1.1])
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(concrete(2 * w)["out"] ** 2)
print(tape.gradient(loss, w))
