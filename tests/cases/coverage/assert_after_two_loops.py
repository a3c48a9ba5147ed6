import tensorflow as tf

w, v = tf.Variable(0.0), tf.Variable(0.0)


def fit(variable, goal, steps):
    for iter in range(steps):
        with tf.GradientTape() as tape:
            loss = (variable - goal) ** 2
        variable.assign_sub(0.002 * tape.gradient(loss, variable))


fit(w, 2.0, 5000)
fit(v, w, 5000)
assert abs(v - 2) < 0.01
