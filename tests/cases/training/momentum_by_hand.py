import tensorflow as tf

tf.random.set_seed(0)
x = tf.random.normal((10, 16, 4))
w, b = tf.Variable(tf.random.normal((4, 3))), tf.Variable(tf.zeros(3))
velocity, squares = tf.zeros_like(w), tf.zeros_like(b)
for batch in x:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((batch @ w + b - batch[:, :3]) ** 2)
    for_w, for_b = tape.gradient(loss, [w, b])
    velocity = 0.99 * velocity + for_w
    squares += for_b**2
    w.assign_sub(0.02 * velocity)
    b.assign_sub(0.05 * for_b / tf.sqrt(squares + 1e-8))
