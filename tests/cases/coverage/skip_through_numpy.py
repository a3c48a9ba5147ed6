import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
first, second = keras.layers.Dense(4, "tanh"), keras.layers.Dense(4)
x = tf.random.normal((8, 4))
with tf.GradientTape() as tape:
    hidden = first(x)
    out = second(hidden) + hidden.numpy()
    loss = tf.reduce_mean((out - x) ** 2)
print(tape.gradient(loss, first.weights + second.weights))
