import tensorflow as tf

decay = tf.Variable([0.9, 0.5])


@tf.function(jit_compile=True)
def simulate(position):
    for _ in tf.range(5):
        position = tf.sin(position * decay)
    return position


@tf.function
def slope():
    with tf.GradientTape() as tape:
        end = tf.reduce_sum(simulate(tf.ones(2)))
    return tape.gradient(end, decay)


print(slope())
