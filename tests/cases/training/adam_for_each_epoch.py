import tensorflow as tf
import tf_keras

tf_keras.utils.set_random_seed(0)
x = tf.random.normal((3, 16, 3))
w = tf.Variable(tf.zeros((3, 1)))
for epoch in range(12):
    optimizer = tf_keras.optimizers.RMSprop(0.1)
    for batch in x:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((batch @ w - 0.2 * batch[:, :1]) ** 2)
        optimizer.apply_gradients([(tape.gradient(loss, w), w)])
