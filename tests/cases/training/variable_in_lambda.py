import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.normal(size=(32, 3)).astype("float32")
y = 4 * np.tanh(x)
gains = tf.Variable(tf.ones(3))
scaling = keras.layers.Lambda(lambda t: t * gains)
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "tanh"), scaling])
model.compile(keras.optimizers.SGD(0.2), "mse")
model.fit(x, y, epochs=8, verbose=0)
