import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
layer, x = keras.layers.Dense(2, "tanh"), tf.random.normal((5, 3))
layer(x)
weights = [weight.value for weight in layer.weights]


def product():
    with tf.autodiff.ForwardAccumulator(weights, [tf.ones_like(weight) for weight in weights]) as accumulator:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(layer(x) ** 2)
        gradients = tape.gradient(loss, weights)
    return accumulator.jvp(gradients)


print(product(), tf.function(product)())
