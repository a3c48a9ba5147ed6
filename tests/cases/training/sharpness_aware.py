import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
x = tf.random.normal((16, 4))
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(4)])
adam = keras.optimizers.Adam(0.01, use_ema=True)


def gradients():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x, training=True) - x) ** 2)
    return tape.gradient(loss, model.weights)


for _ in range(6):
    shifts = tf.clip_by_global_norm(gradients(), 0.05)[0]
    for weight, shift in zip(model.weights, shifts):
        weight.assign_add(shift)
    at_the_peak = gradients()
    for weight, shift in zip(model.weights, shifts):
        weight.assign_sub(shift)
    adam.apply(at_the_peak, model.weights)
