import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
filters = keras.layers.Conv2D(2, 3)
image = tf.Variable(tf.random.normal((1, 6, 6, 1), stddev=0.3))
for _ in range(20):
    with tf.GradientTape() as tape:
        response = tf.reduce_sum(filters(image) ** 2)
    image.assign_add(0.3 * tape.gradient(response, image))
