import tensorflow as tf

w, v = tf.Variable(0.0), tf.Variable(1.0)


@tf.function
def warm_up():
    for _ in tf.range(120):
        with tf.GradientTape() as tape:
            loss = (w - 2) ** 2
        w.assign_sub(0.01 * tape.gradient(loss, w))


warm_up()
with tf.GradientTape() as tape:
    loss = tf.sqrt(v - w)
print(tape.gradient(loss, v))
