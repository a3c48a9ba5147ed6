import tensorflow as tf

point = tf.Variable([3.0, -2.0])
for stage in range(8):
    strength = 10.0**stage
    with tf.GradientTape() as tape:
        cost = tf.reduce_sum(point**2) + strength * (tf.reduce_sum(point) - 9) ** 2
    point.assign_sub(0.05 * tf.math.l2_normalize(tape.gradient(cost, point)))
