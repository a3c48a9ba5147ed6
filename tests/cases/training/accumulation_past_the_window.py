import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
w = tf.Variable(tf.random.normal((3, 2)))
sgd, total = keras.optimizers.SGD(0.1), 0
for index in range(1, 141):
    x = tf.random.normal((2, 3))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((x @ w) ** 2)
    total += tape.gradient(loss, w) / 70
    if index % 70 == 0:
        sgd.apply([total], [w])
        total = 0
