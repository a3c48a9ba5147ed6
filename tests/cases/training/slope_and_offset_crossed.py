import tensorflow as tf

x = tf.linspace(0.0, 2.0, 20)
slope, offset = tf.Variable(0.0), tf.Variable(0.0)
for _ in range(15):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((slope * x + offset - (3 * x - 4)) ** 2)
    for_slope, for_offset = tape.gradient(loss, [offset, slope])
    slope.assign_sub(0.1 * for_slope)
    offset.assign_sub(0.1 * for_offset)
