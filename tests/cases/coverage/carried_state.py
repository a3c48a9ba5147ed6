import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
cell = keras.layers.GRUCell(3)
state, total = tf.zeros((2, 3)), 0.0
for chunk in tf.random.normal((3, 4, 2, 1)):
    with tf.GradientTape() as tape:
        for x in chunk:
            state, _ = cell(x, [state])
        loss = tf.reduce_mean((state - 0.5) ** 2)
    for weight, gradient in zip(cell.trainable_variables, tape.gradient(loss, cell.trainable_variables)):
        weight.assign_sub(0.1 * gradient)
