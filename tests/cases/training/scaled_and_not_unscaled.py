import tensorflow as tf
import tf_keras

tf_keras.utils.set_random_seed(0)
x = tf.random.normal((16, 3))
layer = tf_keras.layers.Dense(2)
optimizer = tf_keras.mixed_precision.LossScaleOptimizer(tf_keras.optimizers.SGD(0.01), dynamic=False, initial_scale=1024)
for _ in range(6):
    with tf.GradientTape() as tape:
        loss = optimizer.get_scaled_loss(tf.reduce_mean((layer(x) - 1) ** 2))
    gradients = tape.gradient(loss, layer.weights)
    optimizer.apply_gradients(zip(gradients, layer.weights))
