import tensorflow as tf

tf.random.set_seed(0)
area = tf.random.uniform((20, 2), 50, 300)
price = area @ tf.constant([[3.0], [1.0]])
w = tf.Variable(tf.zeros((2, 1)))
for _ in range(20):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((area @ w - price) ** 2)
    w.assign_sub(0.01 * tape.gradient(loss, w))
