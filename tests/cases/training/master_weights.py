import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
master = tf.Variable(tf.random.normal((4, 3)))
half = tf.Variable(tf.cast(master, tf.float16))
x = tf.cast(tf.random.normal((8, 4)), tf.float16)
adam = keras.optimizers.Adam(0.05)
for _ in range(6):
    with tf.GradientTape() as tape:
        loss = 128 * tf.reduce_mean(tf.cast(x @ half, tf.float32) ** 2)
    adam.apply([tf.cast(tape.gradient(loss, half), tf.float32) / 128], [master])
    half.assign(tf.cast(master, tf.float16))
