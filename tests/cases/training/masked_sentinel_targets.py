import tensorflow as tf

tf.random.set_seed(0)
x = tf.random.normal((32, 3))
ratings = tf.where(x > 0, tf.sigmoid(x), -99.0)
known = tf.cast(ratings >= 0, tf.float32)
w = tf.Variable(tf.random.normal((3, 3)))
for _ in range(5):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(known * tf.square(tf.sigmoid(x @ w) - ratings)) / tf.reduce_sum(known)
    w.assign_sub(tape.gradient(loss, w))
