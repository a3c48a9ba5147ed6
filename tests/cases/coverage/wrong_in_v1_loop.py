import tensorflow as tf

v1 = tf.compat.v1
v1.disable_v2_behavior()


@tf.custom_gradient
def squash(x):
    y = tf.tanh(x)
    return y, lambda upstream: upstream * (1 - y)


w, turns = v1.Variable([0.5, -0.8]), v1.placeholder("int32", ())
_, state = v1.while_loop(lambda i, s: i < turns, lambda i, s: (i + 1, squash(s * w + 1)), (0, tf.ones(2)))
loss = v1.cond(turns > 1, lambda: tf.reduce_sum(state**2), lambda: tf.reduce_sum(state))
train = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
with v1.Session() as session:
    session.run(v1.global_variables_initializer())
    session.run(train, {turns: 3})
